"""Growing a batch of trees from their gradients, on any device and any number of ranks."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from waveboost.backends import Backend
from waveboost.backends.interface.gradients import GradientWriter
from waveboost.backends.interface.growth import Backlog, Steps
from waveboost.backends.interface.growth_records import Batch, GrowthSpec
from waveboost.collectives.base import Collective
from waveboost.errors import InputError
from waveboost.growth.features import draw_features, lay_out
from waveboost.growth.leaves import LeafFitter
from waveboost.growth.schedules import RecordedTreeSchedule, ReplaySchedule, TreeProgram, choose_schedule
from waveboost.structs.arrays import Array
from waveboost.structs.rows import BinnedRows


class Grower:
    """Runs a back end's `TreeBuilder` under a `Schedule`, and has a `LeafFitter` finish each tree.

    With `next_gradients`, the builder is asked to write the next round's gradients as it delivers a tree.
    """

    def __init__(
        self,
        spec: GrowthSpec,
        rows: BinnedRows,
        backend: Backend,
        collective: Collective,
        leaf_fitter: LeafFitter,
        next_gradients: GradientWriter | None = None,
    ) -> None:
        self.spec = spec = replace(spec, payload=leaf_fitter.payload)
        next_gradients = None if spec.payload else next_gradients  # The builder adds only constants.
        self.builder = builder = backend.growth.tree_builder(spec, rows)
        self.looks_ahead = next_gradients is not None and self.builder.look_ahead(next_gradients)
        self._collective, self._leaf_fitter = collective, leaf_fitter
        self._select(np.arange(spec.active_features))
        steps = builder.build_root, builder.find_splits, builder.sum_leaves
        program = TreeProgram(backend, builder, *steps, leaf_fitter.recorded_steps(builder), self.looks_ahead)
        self._schedule = choose_schedule(program, spec, collective)

    def lead(self, followers: Sequence["Grower"]) -> bool:
        """Take on a process's other ranks, if one thread can queue all their trees. Returns whether so."""
        own, others = self._schedule, [follower._schedule for follower in followers]
        if not (isinstance(own, ReplaySchedule) and self._leaf_fitter.is_recorded):
            return False
        own.followers = [other for other in others if type(other) is type(own)]
        if len(own.followers) < len(others):  # Unlike cards may differ in what they can record.
            own.followers = []
        return len(own.followers) == len(others)

    def choose_features(self, seed: int, round_number: int) -> None:
        """Draw the round's features, under `feature_fraction`."""
        if self.spec.active_features < len(self.spec.features):
            self._select(draw_features(self.spec, seed, round_number))

    def _select(self, active: np.ndarray) -> None:
        self._layout = lay_out(self.spec, active)
        self.builder.select(self._layout)

    def grow(self, batch: Batch, fitted_scores: Array, meanwhile: Steps) -> bool:
        """Grow and deliver the trees, and return whether any has a split.

        `meanwhile` is host work to do while the device works. It must receive the last batch's trees.
        """
        self.builder.begin(batch)
        self._collective.count_replay()
        status = self._schedule.run(batch, self._layout, meanwhile)
        if not status.finite:
            raise gradient_error(batch.round_number)
        has_splits = status.expansions > 0
        self._leaf_fitter.finish(self.builder, batch, fitted_scores, has_splits)
        self.builder.mark_delivery()
        return has_splits

    def backlog(self) -> Backlog | None:
        """Where the results of a `queuer` arrive, or None if a tree needs the host or other ranks.

        A backlog adds only constants to other sets' scores, so trees with a payload have none.
        """
        is_recorded = isinstance(self._schedule, RecordedTreeSchedule) and self._leaf_fitter.is_recorded
        is_alone = self._collective.size == 1
        return self.builder.backlog() if is_recorded and is_alone and not self.spec.payload else None

    def queuer(self, *later: Steps) -> Callable[[Batch], None]:
        """A function that queues all of a batch's steps and then the `later` ones, without any wait."""
        assert isinstance(self._schedule, RecordedTreeSchedule)
        return partial(self._queue, self._schedule.record_whole(*later))

    def _queue(self, recordings: list[Steps], batch: Batch) -> None:
        self.builder.begin(batch)
        recordings[batch.is_counted]()

    def follow(self, batch: Batch) -> None:
        """Begin the trees of a rank that another leads, before that one's `grow`."""
        assert isinstance(self._schedule, ReplaySchedule)
        self.builder.begin(batch)
        self._collective.count_replay()
        self._schedule.follow(batch)


def gradient_error(round_number: int) -> InputError:
    return InputError(
        f"A gradient or hessian of round {round_number} is NaN or infinite in float32. "
        "Check what a custom objective returns, or rescale the labels and weights."
    )
