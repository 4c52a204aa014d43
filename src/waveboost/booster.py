"""`Booster`: a model, and while it has a training set, the run that extends it."""

import os
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import numpy as np

from waveboost.compat.real_lightgbm import import_real_lightgbm
from waveboost.dataset import Dataset
from waveboost.errors import ClusterError, DeviceError, InputError, InputTypeError
from waveboost.model import dump
from waveboost.model.model import Model
from waveboost.model.objective_line import warn_of_raw_scores_in_lightgbm
from waveboost.model.writing import warn_of_levels_that_lightgbm_misreads
from waveboost.parameters import Config, canonicalize, resolve
from waveboost.parameters.resolution import overridden
from waveboost.prediction.device_model import OutputKind
from waveboost.prediction.model_files import model_text, parse_model, read_model
from waveboost.prediction.predictor import Predictor
from waveboost.ranks import cluster
from waveboost.ranks.machines import enter_network, leave_network
from waveboost.structs.evaluation import EvalResult
from waveboost.tables.parts import joined
from waveboost.training import custom
from waveboost.training import shown_params as shown
from waveboost.training.parameters import warn_of_idle_depth, with_feature_numbers, with_target_count
from waveboost.training.refitting import refitted
from waveboost.training.session import Session, training_config
from waveboost.utils.atomic_files import write_atomically

if TYPE_CHECKING:
    from waveboost.ranks.run import Run

_PICKLE_FORMAT = 1


class Booster:
    """A boosted model: an empty one to train on `train_set`, or one read from a file or a string.

    Where a method takes `num_iteration`, None means up to `best_iteration`, and 0 or less means all rounds.

    After early stopping, `best_iteration` is the best round, counted from 1, and `best_score[set][metric]`
    holds its metrics. For a model that is read, `params` say where it predicts: `device_type`, `num_threads`.
    """

    def __init__(
        self,
        params: dict[str, Any] | None = None,
        train_set: Dataset | None = None,
        model_file: str | os.PathLike[str] | None = None,
        model_str: str | None = None,
    ) -> None:
        if sum(source is not None for source in (train_set, model_file, model_str)) != 1:
            raise TypeError("Booster needs exactly one of train_set, model_file and model_str.")
        if train_set is not None:
            self._start(params or {}, train_set, None)
        elif model_file is not None:
            self._hold(read_model(model_file), params)
        elif model_str is not None:
            self._hold(parse_model(model_str), params)

    def _reset(self, source: Model | Session, params: dict[str, Any], predictor: Predictor) -> None:
        self._source = source
        self._predictor = predictor
        self.params = shown.without_function(params)
        self.best_iteration = -1
        """The best round that early stopping found, counted from 1; not positive without one."""
        self.best_score: dict[str, dict[str, float]] = {}
        self.name_valid_sets: list[str] = []
        self._train_data_name = "training"
        self._objective: custom.Function | None = None
        self._past_sets: list[Dataset] = []

    def _start(self, params: dict[str, Any], train_set: Dataset, start_model: Model | None) -> None:
        config = with_feature_numbers(training_config(params, train_set), train_set)
        if config.preset != "none":
            raise InputError(
                f"preset={config.preset!r} makes many fits, so only train and the estimators take it."
            )
        config = with_target_count(config, train_set)
        given = overridden(train_set.get_params(), params)  # Once it is binned, a Dataset lists defaults too.
        session = Session(config, train_set, start_model)
        try:
            self._reset(session, shown.after_start(given, train_set.schema), Predictor(config, session.gpu))
            warn_of_idle_depth(config, params)
        except BaseException as error:
            session.abort(error)
            raise
        objective = canonicalize(params).get("objective")
        self._objective = objective if callable(objective) else None

    def _go_on_with(self, session: Session) -> Session:
        self._source, self._predictor = session, Predictor(self._predictor.config, session.gpu)
        return session

    def _adopt(self, model: Model, params: dict[str, Any], config: Config) -> None:
        """Hold a model that several fits have made, of which this booster's was one."""
        self._reset(
            model, shown.after_start(params, model.schema), Predictor(config, self._predictor.training_gpu)
        )

    def _hold(self, model: Model, params: dict[str, Any] | None) -> None:
        merged = overridden(shown.of_file(model), params or {})
        self._reset(model, merged, Predictor(resolve(merged) if params else Config()))

    @property
    def _model(self) -> Model:
        return self._source if isinstance(self._source, Model) else self._source.model

    @property
    def _session(self) -> Session:
        if isinstance(self._source, Model):
            raise InputError(
                "This Booster has no training set. Pass keep_training_booster=True to train, "
                "or continue from it with init_model."
            )
        return self._source

    @property
    def train_set(self) -> Dataset:
        """Like `valid_sets`, it is there while the booster can train, and after `refit` or `cv`."""
        return self._sets("train_set")[0]

    @property
    def valid_sets(self) -> list[Dataset]:
        """The validation sets, in the order of `name_valid_sets`."""
        return self._sets("valid_sets")[1:]

    def _sets(self, attribute: str) -> list[Dataset]:
        if isinstance(self._source, Session):
            return self._source.sets
        if not self._past_sets:
            raise AttributeError(f"This Booster is not training, so it has no {attribute}.")
        return self._past_sets

    @property
    def _run(self) -> "Run":
        return self._session.run

    def _abort(self, cause: BaseException) -> None:
        """Close a failed run. A callback may hold this booster, so it keeps the trees where it can."""
        if isinstance(session := self._source, Session):
            self._source = session.last_model
            try:
                if not isinstance(cause, ClusterError | DeviceError):  # A lost rank or GPU may never answer.
                    with suppress(Exception):
                        self._source = session.model
            finally:
                session.abort(cause)

    def _predict_with(self, params: dict[str, Any]) -> None:
        """Take over those of the parameters that say where and how to predict."""
        merged = overridden(self.params, shown.for_machine(params))
        config = resolve(shown.for_machine(merged))
        self.params, self._predictor = merged, Predictor(config, self._predictor.training_gpu)

    def _end_training(self, keeps_sets: bool) -> None:
        """Sets that are kept leave the GPU."""
        sets = self._session.sets if keeps_sets else []
        for store in filter(None, (dataset._contents.store for dataset in sets)):
            store.leave_gpu()
        self.free_dataset()._past_sets = sets

    def _keep_best_rounds(self) -> None:
        self._source = self.free_dataset()._rounds(0, None)

    def __getstate__(self) -> dict[str, Any]:
        return {
            "format": _PICKLE_FORMAT,
            "model": model_text(self._model),
            "params": self.params,
            "best_iteration": self.best_iteration,
            "best_score": dict(self.best_score),  # skops cannot store a defaultdict of dictionaries.
            "name_valid_sets": self.name_valid_sets,
            "attributes": {name: value for name, value in vars(self).items() if name not in _OWN_ATTRIBUTES},
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        if isinstance(text := state.get("_handle", state.get("handle")), str):  # LightGBM's, under the alias.
            state = {"name_valid_sets": [], **state, "model": text, "attributes": {}}
        elif state.get("format") != _PICKLE_FORMAT:
            raise InputError(
                "This Booster was pickled by LightGBM or a newer waveboost. Move it over with save_model."
            )
        predictor = Predictor(resolve(shown.for_machine(state["params"])))
        self._reset(parse_model(state["model"]), state["params"], predictor)
        self.best_iteration = state["best_iteration"]
        self.best_score = defaultdict(dict, state["best_score"])
        self.name_valid_sets = list(state["name_valid_sets"])
        vars(self).update(state["attributes"])

    # Training, and changing the model.

    def model_from_string(self, model_str: str) -> Self:
        """Replace the model, and end any training."""
        model = parse_model(model_str)
        self.free_dataset()
        self._source, self.params = model, overridden(self.params, shown.of_file(model))
        return self

    def free_dataset(self) -> Self:
        """End training, and give back its memory. The model stays."""
        self._past_sets = []
        if isinstance(self._source, Session):
            session, self._source = self._source, self._source.model
            self._objective = None
            session.close()
        return self

    def set_network(
        self, machines: Any, local_listen_port: int = 12400, listen_time_out: int = 120, num_machines: int = 1
    ) -> Self:
        """Make this thread one rank of `num_machines` until `free_network`, as the parameter `machines` does.

        If this booster is training, it goes on with the rows of all. `listen_time_out` is in minutes.
        """
        params = {"machines": machines, "local_listen_port": local_listen_port, "num_machines": num_machines}
        if enter_network(params | {"time_out": listen_time_out}) and isinstance(self._source, Session):
            try:
                with cluster.abort_on_error():
                    self._go_on_with(self._source.restarted(self.train_set, self._source.config))
            except BaseException:
                self.free_network()
                raise
        return self

    def free_network(self) -> Self:
        """Close the connections that `set_network` or this booster's parameters opened."""
        leave_network(self._source.cluster if isinstance(self._source, Session) else None)
        return self

    def set_train_data_name(self, name: str) -> Self:
        """Name the training set in the results of `eval_train`."""
        self._train_data_name = name
        return self

    def add_valid(self, data: Dataset, name: str) -> Self:
        """Add a validation set, which `eval_valid` measures under `name`."""
        self._session.add_validation(data)
        self.name_valid_sets.append(name)
        return self

    def reset_parameter(self, params: dict[str, Any]) -> Self:
        """Use other parameters from the next round on. The objective, metrics, bins and devices are fixed."""
        merged = shown.without_function(overridden(self.params, params))
        if isinstance(self._source, Session):
            # A new `seed` would move the seed of the bins, which are made, as are the categories.
            made = {
                name: getattr(self._source.config, name)
                for name in ("data_random_seed", "categorical_feature", "num_target")
            }
            config = resolve(overridden(overridden(made, shown.without_categories(merged)), params))
            config = with_feature_numbers(config, self.train_set)
            self._source.reconfigure(config)
        else:
            config = resolve(merged)
        self.params, self._predictor = merged, Predictor(config, self._predictor.training_gpu)
        return self

    def update(self, train_set: Dataset | None = None, fobj: custom.Function | None = None) -> bool:
        """Boost one round, on another training set if one is given, and return whether no tree could split.

        `fobj(raw scores, training set)` returns gradients and hessians, and replaces the objective for good.
        """
        session = self._session
        if train_set is not None and train_set is not session.sets[0]:
            if not isinstance(train_set, Dataset):
                raise InputTypeError(f"train_set must be a Dataset, not {type(train_set).__name__}.")
            session = self._go_on_with(session.restarted(train_set, session.config))
        if fobj is not None and session.config.objective != "custom":
            session = self._go_on_with(session.without_objective())
            self.params = overridden(
                self.params, {"objective": "none", "metric": list(session.config.metric) or "none"}
            )
        return session.update(self._objective if fobj is None else fobj)

    def rollback_one_iter(self) -> Self:
        """Take back the last round."""
        if isinstance(self._source, Session):
            self._source.rollback()
        else:
            self._source = self._source.with_trees(self._source.trees[: -self._source.trees_per_round])
        return self

    def current_iteration(self) -> int:
        """The rounds in the model."""
        return self._source.round_count if isinstance(self._source, Model) else self._source.round_count()

    def eval(self, data: Dataset, name: str, feval: custom.Functions = None) -> list[EvalResult]:
        """The metrics of any set. A new one stays as a validation set.

        `feval(predictions, data)` returns `(name, value, is_higher_better)` or a list of those.
        """
        sets = self._session.sets
        if data not in sets:
            self.add_valid(data, name)
        return self._evaluate(sets.index(data), name, custom.as_functions(feval))

    def eval_train(self, feval: custom.Functions = None) -> list[EvalResult]:
        """The metrics of the training set. `feval` is as in `eval`."""
        return self._evaluate(0, self._train_data_name, custom.as_functions(feval))

    def eval_valid(self, feval: custom.Functions = None) -> list[EvalResult]:
        """The metrics of every validation set. `feval` is as in `eval`."""
        metrics = custom.as_functions(feval)
        sets = enumerate(self.name_valid_sets, start=1)
        return [result for number, name in sets for result in self._evaluate(number, name, metrics)]

    def _evaluate(self, set_number: int, name: str, metrics: list[custom.Function]) -> list[EvalResult]:
        return [EvalResult(name, *measurement) for measurement in self._session.evaluate(set_number, metrics)]

    def set_leaf_output(self, tree_id: int, leaf_id: int, value: float) -> Self:
        """Change a leaf. As in LightGBM, the scores that training continues from do not follow."""
        if isinstance(self._source, Session):
            self._source.set_leaf(tree_id, leaf_id, value)
        else:
            self._source = self._source.with_leaf_output(tree_id, leaf_id, value)
        return self

    def shuffle_models(self, start_iteration: int = 0, end_iteration: int = -1) -> Self:
        """Put a range of rounds in random order."""
        if isinstance(self._source, Session):
            raise InputError("shuffle_models needs training to be over: call free_dataset first.")
        self._source = self._source.shuffled(start_iteration, end_iteration)
        return self

    def refit(
        self,
        data: Any,
        label: Any,
        decay_rate: float | None = None,
        reference: Dataset | None = None,
        weight: Any = None,
        group: Any = None,
        init_score: Any = None,
        feature_name: Any = "auto",
        categorical_feature: Any = "auto",
        dataset_params: dict[str, Any] | None = None,
        free_raw_data: bool = True,
        validate_features: bool = False,
        *,
        label_lower_bound: Any = None,
        label_upper_bound: Any = None,
        **kwargs: Any,
    ) -> "Booster":
        """A new booster with the same splits, and leaves fitted to new data.

        A leaf keeps `decay_rate` of its old value, by default `refit_decay_rate`. `kwargs` go to `predict`.
        """
        with cluster.abort_on_error():
            params = overridden(self.params, canonicalize({"refit_decay_rate": decay_rate}))
            data = joined(data)
            dataset = Dataset(
                data, label, reference, weight, group, init_score, feature_name, categorical_feature,
                dataset_params, free_raw_data, label_lower_bound=label_lower_bound,
                label_upper_bound=label_upper_bound,
            )  # fmt: skip
            leaves = self.predict(
                data, num_iteration=-1, pred_leaf=True, validate_features=validate_features, **kwargs
            )
            fit_params = overridden(shown.without_categories(params), dataset_params or {})
            model = refitted(self._model, leaves, dataset, fit_params)
        booster = Booster.__new__(Booster)
        booster._reset(model, params, self._predictor)
        booster._past_sets = [dataset]
        return booster

    # Predicting, inspecting and saving, which need only the model.

    def _rounds(self, start_iteration: int, num_iteration: int | None) -> Model:
        if num_iteration is None:
            num_iteration = self.best_iteration if start_iteration <= 0 else -1
        return self._model.rounds(start_iteration, num_iteration)

    def predict(
        self,
        data: Any,
        start_iteration: int = 0,
        num_iteration: int | None = None,
        raw_score: bool = False,
        pred_leaf: bool = False,
        pred_contrib: bool = False,
        data_has_header: bool = False,
        validate_features: bool = False,
        **kwargs: Any,
    ) -> Any:
        """Predict for a table, a data file, a dict or a list of dicts. A GPU array in gives a GPU array out.

        The result has a value for each row, or a column for each of several classes or outputs. A binary
        model gives the probability of its second class. Any number of threads may call it at once.

        `raw_score` gives the sums of leaves, `pred_leaf` each tree's leaf, and `pred_contrib` each feature's
        SHAP value and then the expected value. Named columns are matched by name. If no name matches, they
        go by position with a warning, or with `validate_features` are refused. `kwargs` choose the device:
        `device_type`, `gpu_device_id`, `num_threads`.
        """
        model = self._rounds(start_iteration, num_iteration)
        output: OutputKind = (
            "contribution" if pred_contrib else "leaf" if pred_leaf else "raw" if raw_score else "value"
        )
        return self._predictor.predict(model, data, output, data_has_header, validate_features, kwargs)

    def num_model_per_iteration(self) -> int:
        """The trees in a round: one for each class, target or quantile."""
        return self._model.trees_per_round

    def num_trees(self) -> int:
        """The trees in all rounds together."""
        return len(self._model.trees)

    def num_feature(self) -> int:
        """How many features the model reads."""
        return self._model.feature_count

    def feature_name(self) -> list[str]:
        """The features' names, in the order of an array's columns."""
        return list(self._model.schema.names)

    def class_names(self) -> list[str | int | float] | None:
        """The sorted classes of a model from `waveboost train`. An estimator has `classes_` instead."""
        return None if self._model.classes is None else list(self._model.classes)

    @property
    def pandas_categorical(self) -> list[list[Any]] | None:
        """The levels of each categorical column of the training table, or None if that was an array."""
        schema = self._model.schema
        return schema.pandas_categorical or (None if schema.columns is None else [])

    def lower_bound(self) -> float:
        """No raw score is below this."""
        return self._model.bounds()[0]

    def upper_bound(self) -> float:
        """No raw score is above this."""
        return self._model.bounds()[1]

    def get_leaf_output(self, tree_id: int, leaf_id: int) -> float:
        """What a leaf adds to the raw score. Trees and leaves count from 0."""
        return self._model.leaf_output(tree_id, leaf_id)

    def feature_importance(self, importance_type: str = "split", iteration: int | None = None) -> np.ndarray:
        """How often each feature splits, or with `"gain"` how much, in the first `iteration` rounds."""
        return self._rounds(0, iteration).importances(importance_type)

    def get_split_value_histogram(
        self, feature: int | str, bins: int | str | None = None, xgboost_style: bool = False
    ) -> Any:
        """`numpy.histogram` of a feature's thresholds, by default with a bin for each distinct one.

        `xgboost_style` gives a table of the upper edges and counts of the bins that are not empty.
        """
        values = self._rounds(0, None).split_values(feature)
        distinct = max(len(np.unique(values)), 1)
        if bins is None or (xgboost_style and isinstance(bins, int)):
            bins = distinct if bins is None else min(max(int(bins), 1), distinct)
        counts, edges = np.histogram(values, bins)
        if not xgboost_style:
            return counts, edges
        import pandas as pd

        return pd.DataFrame(np.column_stack((edges[1:], counts))[counts > 0], columns=["SplitValue", "Count"])

    def trees_to_dataframe(self) -> Any:
        """A pandas table with one row for each node."""
        return dump.trees_to_dataframe(self._rounds(0, None))

    def dump_model(
        self,
        num_iteration: int | None = None,
        start_iteration: int = 0,
        importance_type: str = "split",
        object_hook: Callable[[dict[str, Any]], dict[str, Any]] | None = None,
    ) -> dict[str, Any]:
        """The model as nested dictionaries, each passed through `object_hook`."""
        return dump.dump_model(self._saved(start_iteration, num_iteration), importance_type, object_hook)

    def model_to_string(
        self,
        num_iteration: int | None = None,
        start_iteration: int = 0,
        importance_type: str = "split",
        *,
        for_lightgbm: bool = False,
    ) -> str:
        """The model in LightGBM's text format.

        LightGBM refuses the compact form of target statistics. `for_lightgbm` writes them out at length.
        """
        model = self._saved(start_iteration, num_iteration)
        return model_text(model.with_bit_sets() if for_lightgbm else model, importance_type)

    def _saved(self, start_iteration: int, num_iteration: int | None) -> Model:
        return self._rounds(start_iteration, self.best_iteration if num_iteration is None else num_iteration)

    def save_model(
        self,
        filename: str | os.PathLike[str],
        num_iteration: int | None = None,
        start_iteration: int = 0,
        importance_type: str = "split",
        *,
        for_lightgbm: bool = False,
    ) -> Self:
        """Write `model_to_string` to a file, atomically, and return the booster."""
        if for_lightgbm or not self._model.statistics:
            warn_of_levels_that_lightgbm_misreads(self._model)
        text = self.model_to_string(
            num_iteration, start_iteration, importance_type, for_lightgbm=for_lightgbm
        )
        write_atomically(filename, text.encode())
        return self

    def to_lightgbm(self) -> Any:
        """The model as a `lightgbm.Booster`, for tools that accept no other class."""
        warn_of_levels_that_lightgbm_misreads(self._model)
        warn_of_raw_scores_in_lightgbm(self._model.objective)
        booster = import_real_lightgbm().Booster(model_str=self.model_to_string(for_lightgbm=True))
        booster.best_iteration, booster.best_score = self.best_iteration, deepcopy(self.best_score)
        return booster


InitModel: TypeAlias = Booster | str | os.PathLike[str] | None


def started(params: dict[str, Any], train_set: Dataset, init_model: InitModel) -> Booster:
    """A booster that is ready to train, after the rounds of a booster or a model file if one is given."""
    booster = Booster.__new__(Booster)
    booster._start(params, train_set, None if init_model is None else _start_model(init_model))
    return booster


def _start_model(init_model: Any) -> Model:
    if isinstance(init_model, Booster):
        return init_model._model
    if isinstance(init_model, str | os.PathLike):
        return read_model(init_model)
    if type(init_model).__module__ == "lightgbm.basic" and hasattr(init_model, "model_to_string"):
        return parse_model(init_model.model_to_string(num_iteration=-1))
    raise InputError(f"init_model must be a Booster or a path, not {type(init_model).__name__}.")


_OWN_ATTRIBUTES = {
    "_source", "_predictor", "_objective", "_train_data_name", "_past_sets",
    "params", "best_iteration", "best_score", "name_valid_sets",
}  # fmt: skip
