"""Training one booster on each fold, all in the same rounds."""

from collections.abc import Sequence
from enum import Enum, auto
from typing import Any, Generic, Protocol, Self, TypeVar

import numpy as np

from waveboost.callback import Callback
from waveboost.dataset import Dataset
from waveboost.errors import InputError
from waveboost.parameters import Config
from waveboost.structs.evaluation import EvalResult
from waveboost.training import custom
from waveboost.training.folds import Fold, average_folds, out_of_fold
from waveboost.training.rounds import Outcome, expect_rounds, finish_rounds, run_rounds
from waveboost.training.session import Session


class TrainingBooster(Protocol):
    """A `Booster` that is training, as the layers below it see it."""

    best_iteration: int

    @property
    def _session(self) -> Session: ...

    def set_train_data_name(self, name: str) -> Self: ...

    def add_valid(self, data: Dataset, name: str) -> Self: ...

    def eval_train(self, feval: custom.Functions = None) -> list[EvalResult]: ...

    def eval_valid(self, feval: custom.Functions = None) -> list[EvalResult]: ...

    def _end_training(self, keeps_sets: bool) -> None: ...

    def _abort(self, cause: BaseException) -> None: ...


Member = TypeVar("Member", bound=TrainingBooster)


class Keep(Enum):
    """What the boosters hold once their training has ended."""

    NOTHING = auto()
    """They are of no further use, which spares putting their trees in the model's form."""
    MODELS = auto()
    MODELS_AND_SETS = auto()


class SideBySide(Generic[Member]):
    """The boosters of some folds, which stop together by the mean of their metrics.

    On a GPU each has a stream and runs ahead of the host, so their kernels overlap. Use it in a `with`
    block, which ends their training however it is left. `boosters` is the list to fill, and `config` gives
    the rounds.
    """

    def __init__(self, boosters: list[Member], config: Config, keep: Keep = Keep.MODELS) -> None:
        self._boosters, self._config, self._keep = boosters, config, keep
        self._test_rows: list[np.ndarray] = []
        self._best_iteration = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None:
            return self._abort(error)
        try:
            for booster in self._boosters:
                if self._keep is Keep.NOTHING:
                    booster._session.close()
                else:
                    booster._end_training(keeps_sets=self._keep is Keep.MODELS_AND_SETS)
        except BaseException as late_error:
            self._abort(late_error)
            raise

    def _abort(self, cause: BaseException) -> None:
        for booster in self._boosters:
            booster._abort(cause)

    def add(self, booster: Member, fold: Fold, measured: set[int] | None) -> None:
        """Take over a booster that has just been started on the fold's `fit_set`.

        With `measured`, as in `expect_rounds`, its first rounds run while the next fold is set up.
        """
        self._boosters.append(booster)
        self._test_rows.append(fold.test_rows)
        booster.set_train_data_name("train").add_valid(fold.test_set, "valid")
        expect_rounds(booster._session, self._config.num_iterations, measured)
        if self._keep is Keep.NOTHING:
            booster._session.run.trainer.postpone_export()

    def boost(
        self,
        model: Any,
        params: dict[str, Any],
        callbacks: list[Callback],
        metrics: Sequence[custom.Function] = (),
        measures_training: bool = False,
    ) -> Outcome:
        """Run the rounds. `model` is the `CVBooster` of these boosters, which the callbacks get."""
        boosters, config = self._boosters, self._config
        if not boosters:
            raise InputError("folds holds no pair of training and test rows.")

        def evaluate() -> list[EvalResult]:
            return average_folds(
                (booster.eval_train(metrics) if measures_training else []) + booster.eval_valid(metrics)
                for booster in boosters
            )

        outcome = run_rounds(
            model, params, range(config.num_iterations), callbacks, evaluate, config.verbosity
        )
        finish_rounds([booster._session for booster in boosters])
        if outcome.best_iteration:
            model.best_iteration = self._best_iteration = outcome.best_iteration
            for booster in boosters:
                booster.best_iteration = booster._session.first_round + outcome.best_iteration
        return outcome

    def predictions(self, count: int) -> np.ndarray:
        """Out of fold, for a table of `count` rows, at the best iteration if a callback found one."""
        rounds = self._best_iteration or None
        by_fold = [booster._session.predictions_after(1, rounds) for booster in self._boosters]
        return out_of_fold(count, self._test_rows, by_fold)
