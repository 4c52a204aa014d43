"""`Booster`: a model, and while it has a training set, the run that extends it."""

import os
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NoReturn, Self, TypeAlias

from waveboost.dataset import Dataset
from waveboost.errors import ClusterError, DeviceError, InputError
from waveboost.model.model import Model
from waveboost.model.reading import parse_model, read_model
from waveboost.model.writing import model_text
from waveboost.parameters import PARAMETERS, Config, canonical_name, canonicalize, resolve
from waveboost.parameters.config import MACHINE_NAMES
from waveboost.prediction.predictor import Predictor
from waveboost.ranks import cluster
from waveboost.structs.evaluation import EvalResult
from waveboost.training import custom
from waveboost.training.refitting import refitted
from waveboost.training.session import Session, training_config

if TYPE_CHECKING:
    from waveboost.ranks.run import Run

_PICKLE_FORMAT = 1


class Booster(Predictor):
    """A boosted model: an empty one to train on `train_set`, or one read from a file or a string."""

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

    def _reset(self, source: Model | Session, params: dict[str, Any]) -> None:
        self._source = source
        self.params = _without_function(params)
        self.best_iteration = -1
        self.best_score: dict[str, dict[str, float]] = {}
        self.name_valid_sets: list[str] = []
        self._train_data_name = "training"
        self._objective: custom.Function | None = None

    def _start(self, params: dict[str, Any], train_set: Dataset, start_model: Model | None) -> None:
        self._machine = training_config(params, train_set)
        given = _merged(train_set.get_params(), params)  # Once it is binned, a Dataset lists defaults too.
        self._reset(Session(self._machine, train_set, start_model), given)
        objective = canonicalize(params).get("objective")
        self._objective = objective if callable(objective) else None

    def _hold(self, model: Model, params: dict[str, Any] | None) -> None:
        self._reset(model, _merged(model.parameters, params or {}))
        self._machine = resolve(_merged(model.parameters, params)) if params else Config()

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
        """Like `valid_sets`, it is there only while the booster can train."""
        return self._sets("train_set")[0]

    @property
    def valid_sets(self) -> list[Dataset]:
        return self._sets("valid_sets")[1:]

    def _sets(self, attribute: str) -> list[Dataset]:
        if isinstance(self._source, Model):
            raise AttributeError(f"This Booster is not training, so it has no {attribute}.")
        return self._source.sets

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
        merged = _merged(self.params, _machine_params(params))
        self._machine, self.params = resolve(_machine_params(merged)), merged

    def _keep_best_rounds(self) -> None:
        self._source = self.free_dataset()._rounds(0, None)

    def __getstate__(self) -> dict[str, Any]:
        return {
            "format": _PICKLE_FORMAT,
            "model": model_text(self._model),
            "params": self.params,
            "best_iteration": self.best_iteration,
            "best_score": self.best_score,
            "name_valid_sets": self.name_valid_sets,
            "attributes": {name: value for name, value in vars(self).items() if name not in _OWN_ATTRIBUTES},
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state.get("format") != _PICKLE_FORMAT:
            raise InputError(
                "This Booster was pickled by LightGBM or a newer waveboost. Move it over with save_model."
            )
        self._reset(parse_model(state["model"]), state["params"])
        self._machine = resolve(_machine_params(self.params))
        self.best_iteration = state["best_iteration"]
        self.best_score = state["best_score"]
        self.name_valid_sets = list(state["name_valid_sets"])
        vars(self).update(state["attributes"])

    def model_from_string(self, model_str: str) -> Self:
        """Replace the model, and end any training."""
        model = parse_model(model_str)
        self.free_dataset()
        self._source, self.params = model, _merged(self.params, model.parameters)
        return self

    def free_dataset(self) -> Self:
        """End training, and give back its memory. The model stays."""
        if isinstance(self._source, Session):
            session, self._source = self._source, self._source.model
            self._objective = None
            session.run.close()
        return self

    def set_network(
        self, machines: Any, local_listen_port: int = 12400, listen_time_out: int = 120, num_machines: int = 1
    ) -> NoReturn:
        raise InputError(f"waveboost does not support set_network. {PARAMETERS['machines'].description}")

    def free_network(self) -> Self:
        """Nothing is left to free: a run's connections end with it."""
        return self

    def set_train_data_name(self, name: str) -> Self:
        self._train_data_name = name
        return self

    def add_valid(self, data: Dataset, name: str) -> Self:
        self._session.add_validation(data)
        self.name_valid_sets.append(name)
        return self

    def reset_parameter(self, params: dict[str, Any]) -> Self:
        """Use other parameters from the next round on. The objective, metrics, bins and devices are fixed."""
        merged = _without_function(_merged(self.params, params))
        if isinstance(self._source, Session):
            # A new `seed` would move the seed of the bins, which are made.
            config = resolve(_merged({"data_random_seed": self._source.config.data_random_seed}, merged))
            self._source.reconfigure(config)
        else:
            config = resolve(merged)
        self.params, self._machine = merged, config
        return self

    def update(self, train_set: Dataset | None = None, fobj: custom.Function | None = None) -> bool:
        """Boost one round, on another training set if one is given, and return whether no tree could split.

        `fobj(raw scores, training set)` returns gradients and hessians, and replaces the objective for good.
        """
        session = self._session
        if train_set is not None and train_set is not session.sets[0]:
            session = self._source = session.restarted(train_set, session.config)
        if fobj is not None and session.config.objective != "custom":
            session = self._source = session.without_objective()
            self.params = _merged(
                self.params, {"objective": "custom", "metric": session.config.metric or "none"}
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
        return self._evaluate(0, self._train_data_name, custom.as_functions(feval))

    def eval_valid(self, feval: custom.Functions = None) -> list[EvalResult]:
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
        **kwargs: Any,
    ) -> "Booster":
        """A new booster with the same splits, and leaves fitted to new data.

        A leaf keeps `decay_rate` of its old value, by default `refit_decay_rate`. `kwargs` go to `predict`.
        """
        with cluster.abort_on_error():
            params = _merged(self.params, canonicalize({"refit_decay_rate": decay_rate}))
            dataset = Dataset(
                data, label, reference, weight, group, init_score, feature_name, categorical_feature,
                dataset_params, free_raw_data,
            )  # fmt: skip
            leaves = self.predict(data, num_iteration=-1, pred_leaf=True, **kwargs)
            model = refitted(self._model, leaves, dataset, _merged(params, dataset_params or {}))
        booster = Booster.__new__(Booster)
        booster._reset(model, params)
        booster._machine = self._machine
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
    "_source", "_machine", "_objective", "_train_data_name",
    "params", "best_iteration", "best_score", "name_valid_sets",
}  # fmt: skip


def _merged(params: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """Both dictionaries in their own spellings, without the entries that the second replaces."""
    replaced = canonicalize(overrides)
    kept = {name: value for name, value in params.items() if canonical_name(name) not in replaced}
    return {**overrides, **kept}


def _without_function(params: dict[str, Any]) -> dict[str, Any]:
    """Parameters must pickle, and mean the same to LightGBM."""
    return {name: "custom" if callable(value) else value for name, value in params.items()}


def _machine_params(params: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in params.items() if canonical_name(name) in MACHINE_NAMES}
