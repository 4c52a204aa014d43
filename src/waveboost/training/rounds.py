"""The loop over rounds that `train` and `cv` share."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

from waveboost.backends import kept_turn
from waveboost.callback import Callback, CallbackEnv, EarlyStopException, early_stopping, log_evaluation
from waveboost.dataset import Dataset
from waveboost.parameters import Config, canonicalize
from waveboost.parameters.resolution import has_preset
from waveboost.ranks import cluster
from waveboost.structs.evaluation import EvalResult
from waveboost.training.session import Session
from waveboost.utils.progress import ProgressBar


class _DefaultRounds(int):
    """A number of rounds that the caller did not choose, so that a preset may."""


DEFAULT_ROUNDS = _DefaultRounds(Config.num_iterations)


class Outcome(NamedTuple):
    """How a run's rounds ended."""

    best_iteration: int
    """Counts from 1, and is 0 unless a callback stopped the run."""
    results: list[EvalResult]


def with_arguments(
    params: dict[str, Any], num_boost_round: int, fobj: Callable[..., Any] | None
) -> dict[str, Any]:
    """A copy of the parameters, with the arguments that stand for parameters."""
    arguments: dict[str, Any] = {} if fobj is None else {"objective": fobj}
    given = canonicalize(params)
    rounds = given.get("num_iterations", num_boost_round)
    if not isinstance(rounds, _DefaultRounds):
        arguments["num_iterations"] = rounds
    elif not has_preset(given):
        arguments["num_iterations"] = int(rounds)
    return {**(params or {}), **arguments}


def name_features(train_set: Dataset, feature_name: Any, categorical_feature: Any) -> None:
    if not (isinstance(feature_name, str) and feature_name == "auto"):
        train_set.set_feature_name(feature_name)
    if not (isinstance(categorical_feature, str) and categorical_feature == "auto"):
        train_set.set_categorical_feature(categorical_feature)


def gather_callbacks(
    callbacks: list[Callback],
    config: Config,
    early_stopping_rounds: int | None,
    verbose_eval: bool | int | None,
    show_stdv: bool = True,
) -> list[Callback]:
    """The user's callbacks and those that parameters ask for, in the order of their calls."""
    gathered = list(callbacks)
    if patience := config.early_stopping_round or early_stopping_rounds:
        verbose = config.verbosity > 0 if verbose_eval is None else bool(verbose_eval)
        gathered.append(
            early_stopping(patience, config.first_metric_only, verbose, config.early_stopping_min_delta)
        )
    if verbose_eval:
        gathered.append(log_evaluation(int(verbose_eval), show_stdv))
    return sorted(gathered, key=lambda callback: getattr(callback, "order", -1))


def may_keep_model(callback: Callback) -> bool:
    """Whether it could hold on to `env.model`, as the user's often do to get at the boosters of `cv`."""
    return type(callback).__module__ != "waveboost.callback"


def measured_sets(
    numbers: Iterable[int], metrics: Sequence[object], callbacks: list[Callback]
) -> set[int] | None:
    """The numbers of the sets that a loop evaluates, if nothing else in it can need the device."""
    return None if _runs_user_code(metrics, callbacks) else set(numbers)


def _runs_user_code(metrics: Sequence[object], callbacks: list[Callback]) -> bool:
    """Between rounds. A callback that comes before a round calls the user's schedule."""
    return bool(metrics) or any(
        may_keep_model(each) or getattr(each, "before_iteration", False) for each in callbacks
    )


def keeping_turn(
    config: Config, metrics: Sequence[object], callbacks: list[Callback]
) -> AbstractContextManager[None]:
    """`kept_turn` for a whole fit, unless code of the user's could hold up other threads."""
    may_be_slow = config.objective == "custom" or _runs_user_code(metrics, callbacks)
    return nullcontext() if may_be_slow else kept_turn()


def expect_rounds(session: Session, count: int, measured: set[int] | None = None) -> None:
    """Before a loop with a known end: the device may run ahead up to it, and the review waits for it."""
    session.monitor.postpone()
    session.run.expect_rounds(count, None if session.config.objective == "custom" else measured)


def run_rounds(
    model: Any,
    params: dict[str, Any],
    rounds: range,
    callbacks: list[Callback],
    evaluate: Callable[[], list[EvalResult]],
    verbosity: int,
    done: int = 0,
) -> Outcome:
    """Update a `Booster` or a `CVBooster` for all but the first `done` of the rounds."""
    before = [callback for callback in callbacks if getattr(callback, "before_iteration", False)]
    after = [callback for callback in callbacks if not getattr(callback, "before_iteration", False)]
    remaining = rounds[done:]
    results = [] if remaining else evaluate()
    with ProgressBar(len(remaining), verbosity if cluster.rank() == 0 else -1) as progress:
        try:
            for iteration in remaining:
                for callback in before:
                    callback(CallbackEnv(model, params, iteration, rounds.start, rounds.stop, None))
                model.update()
                results = evaluate()
                for callback in after:
                    callback(CallbackEnv(model, params, iteration, rounds.start, rounds.stop, results))
                progress.advance(results)
        except EarlyStopException as stop:
            return Outcome(stop.best_iteration + 1, stop.best_score)
    return Outcome(0, results)


def finish_rounds(sessions: list[Session]) -> None:
    """End the rounds on every rank, with one warning for all the sessions if any fit has failed."""
    for session in sessions:
        session.run.finish()  # A rank that has left the rounds early is named here.
        if not any(each.monitor.has_warned for each in sessions):
            session.monitor.conclude(session.config)
            session.run.finish()  # The review may have been a further exchange between the ranks.
