"""The boosting modes: what a round fits, and how its trees join the model and the scores.

A mode touches no device. It writes changes into the history, which every set's scores then follow.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property, lru_cache

import numpy as np

from waveboost.backends.interface.growth_records import Update
from waveboost.boosting.ensemble import Ensemble
from waveboost.boosting.history import RoundRecord, ScoreChange
from waveboost.boosting.scores import Scores
from waveboost.errors import InputError
from waveboost.parameters import Config
from waveboost.structs.arrays import Array
from waveboost.utils.randomness import Purpose, stream_key, uniforms


class BoostingMode(ABC):
    """The hooks that a `Trainer` calls around each round.

    `start` holds the constant scores from which the first round starts, one for each output.
    """

    adds_as_grown: bool
    """Whether the grower adds each new tree to the training scores itself, at `shrinkage`."""
    fits_last_scores: bool
    """Whether a round fits exactly the scores that the last one left."""
    changes_old_trees: bool
    """Whether a round may rescale the trees of earlier ones."""
    averages = False
    """Whether the model is the mean of its rounds, and not their sum."""

    def __init__(self, ensemble: Ensemble, training: Scores, start: np.ndarray) -> None:
        self._ensemble, self._training, self._start = ensemble, training, start

    @abstractmethod
    def begin_round(self, config: Config) -> None:
        """Prepare the scores that the round will fit."""

    @abstractmethod
    def scores_to_fit(self) -> list[Array]:
        """Each rank's scores, from which the round's gradients come."""

    def shrinkage(self, config: Config) -> float:
        """The factor on the round's new trees."""
        return config.learning_rate

    @abstractmethod
    def restart_from(self, constants: np.ndarray) -> None:
        """Called when the first round finds no split, and `start` was not these best constants."""

    @abstractmethod
    def add_round(self, config: Config, first_tree: int) -> None:
        """Put the trees that were just grown into the model and the scores."""

    @abstractmethod
    def cancel_round(self) -> None:
        """End a round that was begun, with no new trees."""

    @abstractmethod
    def remove_last_round(self) -> None:
        """Take the last round out of the model and the scores."""


@lru_cache(maxsize=64, typed=True)
def _adding(shrinkage: float) -> Update:
    """One for many rounds: each object that a round leaves brings the next full garbage collection nearer."""
    return Update(1, 0, shrinkage)


class GradientBoosting(BoostingMode):
    """`gbdt`: each round fits what the earlier ones left, and is added to them."""

    adds_as_grown = True
    fits_last_scores = True
    changes_old_trees = False

    @cached_property
    def _no_offsets(self) -> np.ndarray:
        return self._start * 0

    def begin_round(self, config: Config) -> None:
        if not self._ensemble.history.rounds:
            self._ensemble.history.add_constants(self._start)

    def scores_to_fit(self) -> list[Array]:
        return self._training.current(self._ensemble)

    def restart_from(self, constants: np.ndarray) -> None:
        if constants is not self._start:
            self._start = constants
            self._ensemble.history.add_constants(constants)
            self._training.follow(self._ensemble.history)

    def add_round(self, config: Config, first_tree: int) -> None:
        history, shrinkage, trees = self._ensemble.history, self.shrinkage(config), config.trees_per_round
        # The first round's trees hold the start in the model, but the scores have it already.
        offsets = self._no_offsets if history.rounds else self._start
        history.rounds.append(RoundRecord(first_tree, trees, shrinkage, offsets))
        update = _adding(shrinkage)
        history.changes += [ScoreChange(first_tree + at, at, update) for at in range(trees)]
        self._training.applied = len(history.changes)

    def cancel_round(self) -> None:
        return None

    def remove_last_round(self) -> None:
        self._ensemble.history.add_multiple(self._ensemble.pop_round(), -1)


class Dart(GradientBoosting):
    """`dart`: a round is fitted without some earlier ones, and then shares their weight.

    The start score is no part of that: without it, a round would have to learn the labels' level anew.
    """

    fits_last_scores = False
    changes_old_trees = True
    _dropped: Sequence[int] = ()
    """The rounds that are out of the scores at present."""

    def begin_round(self, config: Config) -> None:
        history = self._ensemble.history
        self._dropped = _draw_drops(config, [record.shrinkage for record in history.rounds], history.attempts)
        for number in self._dropped:
            history.drop_round(history.rounds[number])
        super().begin_round(config)

    def _total_weight(self, config: Config) -> float:
        """Of the dropped rounds, at 1 each, and of the new one."""
        drops = len(self._dropped)
        return drops + (config.learning_rate if config.xgboost_dart_mode and drops else 1)

    def shrinkage(self, config: Config) -> float:
        return config.learning_rate / self._total_weight(config)

    def add_round(self, config: Config, first_tree: int) -> None:
        super().add_round(config, first_tree)
        self._restore_dropped(len(self._dropped) / self._total_weight(config))

    def cancel_round(self) -> None:
        self._restore_dropped(1)

    def _restore_dropped(self, factor: float) -> None:
        history, dropped, self._dropped = self._ensemble.history, self._dropped, ()
        for number in dropped:
            self._ensemble.rescale_round(number, factor)
            history.restore_round(history.rounds[number], factor)


class RandomForest(BoostingMode):
    """`rf`: every round fits the constant start, and the scores are the mean of the rounds."""

    adds_as_grown = False
    fits_last_scores = False
    changes_old_trees = False
    averages = True

    def __init__(self, ensemble: Ensemble, training: Scores, start: np.ndarray) -> None:
        if training.has_start:
            raise InputError(
                "boosting='rf' averages its trees, so it cannot start from init_model or init_score."
            )
        super().__init__(ensemble, training, start)
        self._constant_scores = training.constant(start)

    def begin_round(self, config: Config) -> None:
        return None

    def scores_to_fit(self) -> list[Array]:
        return self._constant_scores

    def restart_from(self, constants: np.ndarray) -> None:
        """Every tree holds the start, so it cannot change."""

    def add_round(self, config: Config, first_tree: int) -> None:
        history, earlier = self._ensemble.history, len(self._ensemble.history.rounds)
        history.rounds.append(RoundRecord(first_tree, config.trees_per_round, 1, self._start))
        history.add_multiple(history.rounds[-1], 1 / (earlier + 1), keep=earlier / (earlier + 1))

    def cancel_round(self) -> None:
        return None

    def remove_last_round(self) -> None:
        history, last = self._ensemble.history, self._ensemble.pop_round()
        left = len(history.rounds)
        history.add_multiple(last, -1 / left if left else 0, keep=(left + 1) / left if left else 0)


MODES: dict[str, type[BoostingMode]] = {"gbdt": GradientBoosting, "dart": Dart, "rf": RandomForest}
"""By the value of the parameter `boosting`."""


def _draw_drops(config: Config, weights: list[float], round_number: int) -> list[int]:
    """The rounds that DART leaves out. `weights` are their shrinkages as they now stand."""
    draws = uniforms(stream_key(Purpose.DART, config.drop_seed, round_number), np.arange(len(weights) + 1))
    if not weights or draws[0] < config.skip_drop:
        return []
    rounds: list[int] = np.flatnonzero(draws[1:] < _drop_probabilities(config, np.array(weights))).tolist()
    return rounds[: config.max_drop] if config.max_drop > 0 else rounds


def _drop_probabilities(config: Config, weights: np.ndarray) -> np.ndarray:
    limit = config.max_drop if config.max_drop > 0 else np.inf
    if config.uniform_drop:
        return np.full(len(weights), min(config.drop_rate, limit / len(weights)))
    total = np.cumsum(weights)[-1]  # In order, unlike a sum, whose order depends on the processor.
    per_weight = len(weights) / total
    return np.asarray(min(config.drop_rate, limit * per_weight / total) * weights * per_weight)
