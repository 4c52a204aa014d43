"""Fitting one round's trees."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from waveboost.backends import Backend
from waveboost.backends.interface.growth import Steps
from waveboost.backends.interface.growth_records import Batch, GrowthSpec
from waveboost.boosting.ensemble import Ensemble
from waveboost.boosting.history import History
from waveboost.boosting.modes import BoostingMode
from waveboost.boosting.sampling import create_sampler
from waveboost.boosting.scores import Scores
from waveboost.collectives.group import Rank, RankGroup
from waveboost.data.ordering import arrange
from waveboost.growth.grower import Grower
from waveboost.growth.leaves import LeafFitter, NewtonLeaves, RenewedLeaves
from waveboost.growth.linear import LinearLeafFitter
from waveboost.growth.spec import make_growth_spec
from waveboost.growth.vectors import VectorLeafFitter
from waveboost.objectives import create_objective
from waveboost.parameters import Config
from waveboost.structs.arrays import Array
from waveboost.structs.rows import Shard
from waveboost.tables.arrays import to_host


class _Round(NamedTuple):
    """What the batches of a round share. The lists are by rank."""

    config: Config
    number: int
    shrinkage: float
    fitted: list[Array]
    scores: Sequence[Array | None]
    """Those to which the grower adds the trees."""
    needs_gradients: bool
    is_counted: bool
    meanwhile: Steps


class RankLearner:
    """One rank's objective, row sampler and grower.

    `fits_last_scores` is the boosting mode's.
    """

    def __init__(
        self, config: Config, shard: Shard, features: np.ndarray, rank: Rank, fits_last_scores: bool
    ) -> None:
        backend, over_rows = rank.backend, rank.collective.over(shard)
        self.rank, self._rows = rank, slice(shard.first_row, shard.first_row + shard.rows.count)
        self._binned = shard.rows
        self.gradients = backend.empty((config.outputs, shard.rows.count, 2), np.float32)
        self.objective = create_objective(config, shard, backend, over_rows)
        self._sampler = create_sampler(config, shard, backend, over_rows)
        spec = make_growth_spec(config, shard, features, backend, rank.collective)
        self._leaf_fitter = leaf_fitter = self._create_leaf_fitter(config, spec, shard)
        next_gradients = self.objective.writer if fits_last_scores and self._sampler.takes_all else None
        self.grower = Grower(spec, shard.rows, backend, rank.collective, leaf_fitter, next_gradients)
        self.in_bag: Array | None = None
        self.split_gradients = self.gradients

    def _create_leaf_fitter(self, config: Config, spec: GrowthSpec, shard: Shard) -> LeafFitter:
        backend, over_rows = self.rank.backend, self.rank.collective.over(shard)
        renewals = self.objective.renewals
        if config.has_vector_leaves:
            return VectorLeafFitter(config, spec, shard, backend, over_rows, self.gradients, renewals)
        if config.linear_tree:
            return LinearLeafFitter(config, spec, shard, backend, over_rows)
        return RenewedLeaves(backend, shard.rows.count, renewals) if renewals else NewtonLeaves()

    def take_gradients(self, gradients: Array, hessians: Array) -> None:
        """From a custom objective's arrays of every rank's rows."""
        backend, rows = self.rank.backend, self._rows
        self.take_own_gradients(_local(gradients[:, rows], backend), _local(hessians[:, rows], backend))

    def take_own_gradients(self, gradients: Array, hessians: Array) -> None:
        self.rank.backend.scoring.interleave(gradients, hessians, self.gradients)
        arrange(self.gradients.view(np.uint64)[..., 0], self._binned, self.rank.backend)

    def prepare(self, config: Config, number: int, scores: Array | None) -> None:
        """Draw a round's features and rows. Without `scores`, its gradients are written already."""
        self.grower.choose_features(config.feature_fraction_seed, number)
        if scores is not None:
            self.objective.write_gradients(scores, self.gradients, number)
        self.in_bag = self._sampler.draw(self.gradients, number)
        self.split_gradients = self._leaf_fitter.split_gradients(self.gradients, number)


def _local(values: Array, backend: Backend) -> Array:
    """A host array as it is, or a GPU's in this back end's memory."""
    if type(values) is np.ndarray:
        return values
    own = backend.empty(values.shape, values.dtype)
    for target, source in zip(own, values, strict=True):
        backend.copy(target, source)
    return own


class Learner:
    """The `RankLearner` of each of a process's ranks: all that must be built anew when parameters change."""

    def __init__(
        self,
        config: Config,
        shards: list[Shard],
        features: np.ndarray,
        group: RankGroup,
        fits_last_scores: bool,
    ) -> None:
        self._group, self._numbers = group, range(len(shards))
        self._ranks = group.each(
            lambda at: RankLearner(config, shards[at], features, group.ranks[at], fits_last_scores),
            self._numbers,
        )
        self.grower = self._ranks[0].grower
        """The one from which the host takes the trees, which are the same on every rank."""
        self._is_led = self.grower.lead([rank.grower for rank in self._ranks[1:]])
        self._biases = [bias for rank in self._ranks if (bias := rank.objective.position_bias)]
        self._written_for: tuple[int, int] | None = None
        """The history's `version` for which the growers have written the gradients ahead."""

    @property
    def learns_biases(self) -> bool:
        """Then the host takes a step after every round."""
        return bool(self._biases)

    def start_scores(self) -> np.ndarray:
        return self._group.each(lambda rank: rank.objective.start_scores(), self._ranks)[0]

    def fit_round(
        self,
        config: Config,
        mode: BoostingMode,
        ensemble: Ensemble,
        training: Scores,
        custom_gradients: tuple[Array, Array] | None,
    ) -> bool:
        """Grow a round's trees, and return whether any has a split. They are not yet in the model."""
        is_written = self._written_for == ensemble.history.version and custom_gradients is None
        self._written_for = None
        # With no device to wait for, trees are exported sooner all in a row, while that code is in the cache.
        exports = self.grower.builder.is_asynchronous and not mode.changes_old_trees
        this_round = _Round(
            config,
            ensemble.history.attempts,
            mode.shrinkage(config),
            mode.scores_to_fit(),
            training.values if mode.adds_as_grown else [None] * len(self._ranks),
            needs_gradients=not is_written and custom_gradients is None,
            is_counted=is_written,
            meanwhile=ensemble.export_and_receive if exports else ensemble.receive,
        )
        if custom_gradients is not None:
            self._take_gradients(*custom_gradients)
        if self._biases:
            self._group.queue(lambda bias: bias.set(ensemble.history.position_biases), self._biases)
        on_ranks, any_split = self._group.queue if self._is_led else self._group.each, False
        for first in range(0, config.trees_per_round, self.grower.spec.batch):
            any_split |= on_ranks(partial(self._grow, this_round, first), self._numbers)[0]
            ensemble.expect_batch(self.grower)
        return any_split

    def _take_gradients(self, gradients: Array, hessians: Array) -> None:
        first = self._ranks[0]
        if len(self._ranks) == 1:
            first.take_own_gradients(gradients, hessians)
            return
        if not first.rank.collective.has_device_links:
            gradients, hessians = to_host(gradients), to_host(hessians)
        self._group.queue(lambda rank: rank.take_gradients(gradients, hessians), self._ranks)

    def _grow(self, this: _Round, first_tree: int, at: int) -> bool:
        rank, fitted = self._ranks[at], this.fitted[at]
        if first_tree == 0:
            rank.prepare(this.config, this.number, fitted if this.needs_gradients else None)
        batch = Batch(
            rank.split_gradients,
            rank.in_bag,
            this.scores[at],
            this.shrinkage,
            this.number,
            first_tree,
            this.is_counted,
        )
        if at and self._is_led:
            rank.grower.follow(batch)
            return False
        return rank.grower.grow(batch, fitted, _do_nothing if at else this.meanwhile)

    def hand_over(self, history: History) -> tuple[RankLearner, bool]:
        """The only rank, to queue rounds on, and whether the next round's gradients are written."""
        is_written, self._written_for = self._written_for == history.version, None
        return self._ranks[0], is_written

    def note_added(self, config: Config, history: History) -> None:
        """Call once the round's trees have joined the scores, which a look-ahead took for granted."""
        if self._biases:
            history.rounds[-1].position_biases = self._biases[0].stepped(config.learning_rate)
        self._written_for = history.version if self.grower.looks_ahead else None


def _do_nothing() -> None:
    return None
