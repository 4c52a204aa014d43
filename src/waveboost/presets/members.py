"""Training the members of an ensemble side by side, each until it stops by itself."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from waveboost.booster import Booster
from waveboost.callback import Callback, CallbackEnv, EarlyStopException
from waveboost.model.model import Model
from waveboost.structs.evaluation import EvalResult
from waveboost.training import custom
from waveboost.training.rounds import expect_rounds, run_rounds


class Stopping(NamedTuple):
    """When a member has stopped improving on the validation set of this name."""

    set_name: str
    patience: int
    min_delta: float


@dataclass(eq=False)
class Member:
    """A booster that has been started, and given its validation sets."""

    booster: Booster
    most_rounds: int
    metrics: list[custom.Function]
    measures_training: bool
    stopping: Stopping | None
    """Without it, all the rounds are kept."""
    first_round: int
    """The rounds of `init_model`."""
    rounds: int = 0
    """The best number so far."""
    loss: float = math.inf
    """After those."""
    deciding: EvalResult = field(init=False)
    """The result that the loss comes from."""
    results: list[EvalResult] = field(default_factory=list)

    def measure(self, done: int) -> bool:
        """Evaluate the latest round, and return whether it is the last."""
        booster = self.booster
        validation = booster.eval_valid(self.metrics)
        self.results = booster.eval_train(self.metrics) + validation if self.measures_training else validation
        if self.stopping is None:
            self.rounds = done
            return done >= self.most_rounds
        self.deciding = _deciding([each for each in validation if each[0] == self.stopping.set_name])
        loss = _as_loss(self.deciding)
        if loss < self.loss - self.stopping.min_delta or done == 1:
            self.rounds, self.loss = done, loss
        return done >= min(self.most_rounds, self.rounds + self.stopping.patience)

    def keep(self) -> None:
        """End the run, and hold on to its best rounds."""
        self.booster._session.run.finish()
        self.booster.best_iteration = self.first_round + self.rounds
        self.booster._keep_best_rounds()

    def discard(self) -> None:
        """End the run without the work of putting its trees in a model."""
        self.booster._session.run.finish()
        self.booster._session.close()

    @property
    def is_cut_short(self) -> bool:
        """Whether it lacks rounds that were planned for it."""
        return self.stopping is None and self.rounds < self.most_rounds

    @property
    def model(self) -> Model:
        return self.booster._model

    @property
    def leaves(self) -> int:
        """In the rounds that it has added, once it is kept."""
        return sum(
            tree.num_leaves for tree in self.model.trees[self.first_round * self.model.trees_per_round :]
        )


def _deciding(results: list[EvalResult]) -> EvalResult:
    """A set's first metric, as a mean over its positions if it has any."""
    set_name, metric_name, _, maximize = results[0]
    if "@" not in metric_name:
        return results[0]
    name = metric_name.partition("@")[0]
    values = [each[2] for each in results if each[1].startswith(f"{name}@")]
    return EvalResult(set_name, name, math.fsum(values) / len(values), maximize)


def _as_loss(result: EvalResult) -> float:
    _, _, value, maximize = result
    return math.inf if math.isnan(value) else -value if maximize else value


class Members:
    """What callbacks get as their model. They see the members' mean results, as in `cv`.

    On a GPU each member has a stream and runs ahead of the host, so their kernels overlap.
    """

    def __init__(self, members: Sequence[Member]) -> None:
        self.boosters = [member.booster for member in members]
        self._members, self._running, self._done = members, list(members), 0

    def boost(self, params: dict[str, Any], rounds: range, callbacks: list[Callback], verbosity: int) -> None:
        for member in self._running:
            expect_rounds(member.booster._session, member.most_rounds)
        run_rounds(self, params, rounds, [*callbacks, self._stop_after_last], self._evaluate, verbosity)

    def update(self) -> None:
        self._done += 1
        for member in self._running:
            member.booster.update()

    def reset_parameter(self, params: dict[str, Any]) -> None:
        for member in self._running:
            member.booster.reset_parameter(params)

    def _evaluate(self) -> list[EvalResult]:
        self._running = [member for member in self._running if not member.measure(self._done)]
        return [
            EvalResult(alike[0][0], alike[0][1], sum(each[2] for each in alike) / len(alike), alike[0][3])
            for alike in zip(*(member.results for member in self._members), strict=True)
        ]

    def _stop_after_last(self, env: CallbackEnv) -> None:
        if not self._running:
            raise EarlyStopException(env.iteration, env.evaluation_result_list)
