"""Training in one call: `train` for one model, and `cv` for one on each fold."""

import json
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from waveboost.booster import Booster, InitModel, started
from waveboost.callback import Callback, History, record_evaluation, reset_parameter
from waveboost.compat.borrowed_names import lookup_for
from waveboost.dataset import Dataset
from waveboost.errors import InputError, MissingInputError
from waveboost.model.writing import warn_of_levels_that_lightgbm_misreads
from waveboost.parameters.resolution import overridden
from waveboost.presets.accurate import AccurateFit
from waveboost.ranks import machines
from waveboost.structs.evaluation import EvalResult, by_set
from waveboost.training import custom
from waveboost.training.folds import Preprocessor, make_folds, split_folds
from waveboost.training.rounds import (
    DEFAULT_ROUNDS,
    expect_rounds,
    finish_rounds,
    gather_callbacks,
    keeping_turn,
    may_keep_model,
    measured_sets,
    name_features,
    run_rounds,
    with_arguments,
)
from waveboost.training.session import training_config
from waveboost.training.side_by_side import Keep, SideBySide
from waveboost.utils.atomic_files import write_atomically

__all__ = ["CVBooster", "cv", "train"]


def train(
    params: dict[str, Any],
    train_set: Dataset,
    num_boost_round: int = DEFAULT_ROUNDS,
    valid_sets: Dataset | Sequence[Dataset] | None = None,
    valid_names: str | Sequence[str] | None = None,
    feval: custom.Functions = None,
    init_model: InitModel = None,
    keep_training_booster: bool = False,
    callbacks: Iterable[Callback] | None = None,
    *,
    fobj: custom.Function | None = None,
    feature_name: Any = "auto",
    categorical_feature: Any = "auto",
    early_stopping_rounds: int | None = None,
    evals_result: History | None = None,
    verbose_eval: bool | int | None = None,
    learning_rates: Any = None,
) -> Booster:
    """Boost `num_boost_round` rounds, after those of `init_model`, and return the model.

    After each round, the sets in `valid_sets` are measured by the metrics in `params` and by `feval`, and the
    results go to the callbacks. `params["objective"]` may be a function, like `fobj` in `Booster.update`.

    The run's memory is given back at the end, and after early stopping only the best rounds are kept. With
    `keep_training_booster` neither happens, and the booster can go on with `update`.

    With `preset="accurate"` in `params`, the result is the mean of several fits that choose their own
    parameters. `num_boost_round`, if it is given, limits each of them.

    The keyword-only arguments are those of LightGBM 3, with the meaning that they had there.
    """
    with machines.joined(params):
        params = with_arguments(params, num_boost_round, fobj)
        config = training_config(params, train_set)
        metrics = custom.as_functions(feval)
        callbacks = custom.as_functions(callbacks, "callbacks")
        if evals_result is not None:
            callbacks.append(record_evaluation(evals_result))
        if learning_rates is not None:
            callbacks.append(reset_parameter(learning_rate=learning_rates))
        callbacks = gather_callbacks(callbacks, config, early_stopping_rounds, verbose_eval)
        named_sets = _named_sets(valid_sets, valid_names, train_set)
        name_features(train_set, feature_name, categorical_feature)
        if config.preset != "none":
            if keep_training_booster:
                raise InputError(
                    f"preset={config.preset!r} averages finished fits: leave out keep_training_booster."
                )
            return AccurateFit(params, config, train_set, named_sets, metrics, callbacks, init_model).run()

        with keeping_turn(config, metrics, callbacks):
            booster = started(params, train_set, init_model)
            try:
                _boost(booster, params, named_sets, metrics, callbacks)
                if not keep_training_booster:
                    booster._keep_best_rounds()
            except BaseException as error:
                booster._abort(error)
                raise
        return booster


def _named_sets(valid_sets: Any, valid_names: Any, train_set: Dataset) -> list[tuple[str, Dataset]]:
    sets = [valid_sets] if isinstance(valid_sets, Dataset) else list(valid_sets or ())
    if not all(isinstance(dataset, Dataset) for dataset in sets):
        raise TypeError("valid_sets must be a Dataset or a list of Datasets.")
    names = [valid_names] if isinstance(valid_names, str) else list(valid_names or ())
    defaults = [
        "training" if dataset is train_set else f"valid_{place}" for place, dataset in enumerate(sets)
    ]
    names = [*names[: len(sets)], *defaults[len(names) :]]
    named = list(dict.fromkeys(zip(names, sets, strict=True)))
    if len(set(names)) < len(named):
        raise InputError(f"valid_names must all differ, but they are {names}.")
    return named


def _boost(
    booster: Booster,
    params: dict[str, Any],
    named_sets: list[tuple[str, Dataset]],
    metrics: list[custom.Function],
    callbacks: list[Callback],
) -> None:
    session = booster._session
    measures_training = False
    for name, dataset in named_sets:
        if dataset is session.sets[0]:
            measures_training = True
            booster.set_train_data_name(name)
        else:
            booster.add_valid(dataset, name)
    if not measures_training and "training" in booster.name_valid_sets:
        booster.set_train_data_name("")  # Early stopping knows the training set by its name.

    def evaluate() -> list[EvalResult]:
        if not named_sets:
            return []
        return (booster.eval_train(metrics) if measures_training else []) + booster.eval_valid(metrics)

    first, count = booster.current_iteration(), session.config.num_iterations
    resuming = [callback for callback in callbacks if hasattr(callback, "resume")]
    done = max((callback.resume(session.run, callbacks, count) for callback in resuming), default=0)
    session.forget_model()
    booster.best_iteration = 0
    rounds = range(first, first + count)
    numbers = range(0 if measures_training else 1, len(session.sets))
    expect_rounds(session, count - done, measured_sets(numbers, metrics, callbacks))
    outcome = run_rounds(booster, params, rounds, callbacks, evaluate, session.config.verbosity, done)
    finish_rounds([booster._session])
    booster.best_iteration, booster.best_score = outcome.best_iteration, by_set(outcome.results)


class CVBooster:
    """The boosters of the folds. Calling a `Booster` method on it gives the list of their results."""

    _train_data_name = "train"

    def __init__(self, model_file: str | os.PathLike[str] | None = None) -> None:
        self.boosters: list[Booster] = []
        self.best_iteration = -1
        if model_file is not None:
            try:
                self._load(Path(model_file).read_bytes())
            except OSError as error:
                kind = MissingInputError if isinstance(error, FileNotFoundError) else InputError
                raise kind(f"Cannot read the model file {model_file}: {error.strerror}.") from None

    def __getattr__(self, name: str) -> Callable[..., list[Any]]:
        if name.startswith("_") or not callable(getattr(Booster, name, None)):
            raise AttributeError(f"'CVBooster' object has no attribute {name!r}")
        return lambda *args, **kwargs: [getattr(booster, name)(*args, **kwargs) for booster in self.boosters]

    def model_from_string(self, model_str: str) -> Self:
        """Replace the folds' models with those that `model_to_string` wrote."""
        self._load(model_str)
        return self

    def _load(self, text: str | bytes) -> None:
        try:
            content = json.loads(text)
            models, best_iteration = (
                [str(model) for model in content["boosters"]],
                int(content["best_iteration"]),
            )
        except (ValueError, TypeError, KeyError, OverflowError, RecursionError) as error:
            raise InputError(f"This is not the JSON of a whole CVBooster model: {error!r}") from None
        self.boosters = [Booster(model_str=model) for model in models]
        self.best_iteration = best_iteration

    def model_to_string(
        self, num_iteration: int | None = None, start_iteration: int = 0, importance_type: str = "split"
    ) -> str:
        """LightGBM's JSON of the folds' models."""
        models = [
            booster.model_to_string(num_iteration, start_iteration, importance_type)
            for booster in self.boosters
        ]
        return json.dumps({"boosters": models, "best_iteration": self.best_iteration})

    def save_model(
        self,
        filename: str | os.PathLike[str],
        num_iteration: int | None = None,
        start_iteration: int = 0,
        importance_type: str = "split",
    ) -> Self:
        """Write `model_to_string` to a file, for `CVBooster(model_file)`."""
        for booster in self.boosters[:1]:  # The folds share their categories.
            warn_of_levels_that_lightgbm_misreads(booster._model)
        write_atomically(
            filename, self.model_to_string(num_iteration, start_iteration, importance_type).encode()
        )
        return self


def cv(
    params: dict[str, Any],
    train_set: Dataset,
    num_boost_round: int = 100,
    folds: Any = None,
    nfold: int = 5,
    stratified: bool = True,
    shuffle: bool = True,
    metrics: str | list[str] | None = None,
    feval: custom.Functions = None,
    init_model: InitModel = None,
    fpreproc: Preprocessor | None = None,
    seed: int = 0,
    callbacks: Iterable[Callback] | None = None,
    eval_train_metric: bool = False,
    return_cvbooster: bool = False,
    *,
    fobj: custom.Function | None = None,
    feature_name: Any = "auto",
    categorical_feature: Any = "auto",
    early_stopping_rounds: int | None = None,
    verbose_eval: bool | int | None = None,
    show_stdv: bool = True,
    return_predictions: bool = False,
) -> dict[str, Any]:
    """Cross-validate, and return each round's mean and deviation under keys such as `valid auc-mean`.

    `folds` is a scikit-learn splitter, or pairs of training and test rows. Without it there are `nfold`
    folds: of whole queries for ranking, and otherwise by class if `stratified` and the labels are whole
    numbers. `fpreproc(training set, test set, params)` may replace all three for a fold. `metrics` overrides
    the metrics in `params`. The other arguments are as in `train`.

    `return_cvbooster` adds the models, under `cvbooster`. `return_predictions` adds `predictions`: for each
    row, what the fold that tests it predicts at the best iteration, starting from any `init_score`. A row
    that several folds test gets their mean, and one that none tests gets NaN.
    """
    with machines.joined(params):
        params = with_arguments(params, num_boost_round, fobj)
        if metrics:
            params = overridden(params, {"metric": metrics})
        config = training_config(params, train_set)
        functions = custom.as_functions(feval)
        history: History = {}
        callbacks = [record_evaluation(history), *custom.as_functions(callbacks, "callbacks")]
        callbacks = gather_callbacks(callbacks, config, early_stopping_rounds, verbose_eval, show_stdv)
        if any(hasattr(callback, "resume") for callback in callbacks):
            raise InputError("A checkpoint holds one run, so it cannot be a callback of cv.")
        name_features(train_set, feature_name, categorical_feature)
        train_set.row_count(config)  # Reads a data file under these parameters.
        splits = split_folds(train_set, config, folds, nfold, stratified, shuffle, seed)

        result = CVBooster()
        keep = Keep.MODELS if any(map(may_keep_model, callbacks)) else Keep.NOTHING
        measured = measured_sets((0, 1) if eval_train_metric else (1,), functions, callbacks)
        with SideBySide(result.boosters, config, Keep.MODELS_AND_SETS if return_cvbooster else keep) as group:
            for fold in make_folds(train_set, splits, params, fpreproc):
                if return_predictions:
                    fold.check_test_rows()
                group.add(started(fold.params, fold.fit_set, init_model), fold, measured)
            outcome = group.boost(result, params, callbacks, functions, eval_train_metric)
            extras = {"predictions": group.predictions(train_set.num_data())} if return_predictions else {}
    series: dict[str, Any] = {
        f"{set_name} {key}": values[: outcome.best_iteration or None]
        for set_name, by_metric in history.items()
        for key, values in by_metric.items()
    }
    return series | extras | ({"cvbooster": result} if return_cvbooster else {})


if not TYPE_CHECKING:
    __getattr__ = lookup_for(__name__)
