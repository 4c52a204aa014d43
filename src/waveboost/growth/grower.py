"""The wave loop, for every device and any number of ranks."""

from functools import partial

import numpy as np

from waveboost.backends import Backend
from waveboost.backends.interface.backend import Steps
from waveboost.backends.interface.growth import Batch, Blueprint, Growth, Progress
from waveboost.collectives.base import Collective
from waveboost.errors import InputError
from waveboost.growth.features import draw_features, lay_out
from waveboost.structs.arrays import Array
from waveboost.structs.rows import BinnedRows
from waveboost.utils import log

_LONGEST_RUN = 8
"""The most waves that are recorded as one."""
_LOOP_WAVES = 3
"""In each turn of a device's own loop. A turn costs about as much as a wave after the last."""


class Grower:
    """Grows a batch of trees from their gradients, keeping the device's queue ahead of the host.

    `renews` means that the caller changes the leaf values between `grow` and `deliver`. `writer` is for
    `Growth.look_ahead`, or None.
    """

    def __init__(
        self,
        blueprint: Blueprint,
        rows: BinnedRows,
        backend: Backend,
        collective: Collective,
        renews: bool,
        writer: object = None,
    ) -> None:
        self.blueprint = blueprint
        self.growth: Growth = backend.operations("growth").create(backend, blueprint, rows)
        self.looks_ahead = self.growth.look_ahead(writer)
        self._backend = backend
        self._collective = collective
        self._renews = renews
        self._select(np.arange(blueprint.active_features))
        self._rest: Steps | None = None
        """All that follows the root's plan, if it needs no word from the host."""
        self._blind_waves = 0
        if collective.size == 1:
            self._record_alone()
        else:
            self._record_between_collectives()

    def choose_features(self, seed: int, round_number: int) -> None:
        if self.blueprint.active_features < len(self.blueprint.features):
            if self._collective.size > 1:  # Writing may block behind a collective, blind to the other ranks.
                self._backend.wait()
            self._select(draw_features(self.blueprint, seed, round_number))

    def grow(self, batch: Batch, meanwhile: Steps) -> bool:
        """Grow the trees and return whether any has a split. `meanwhile` is host work to do while waiting."""
        growth = self.growth
        growth.begin(batch)
        self._starts[batch.measured]()
        if self._collective.size > 1:
            self._decide(self.blueprint.batch, 1)
        progress = self._watch(meanwhile) if self._rest is None else self._let_run(self._rest, meanwhile)
        if not progress.finite:
            raise InputError(
                f"A gradient or hessian of round {batch.round_number} is NaN or infinite in float32. "
                "Check what a custom objective returns, or rescale the labels and weights."
            )
        return progress.expansions > 0

    def deliver(self) -> None:
        if self._renews:
            self.growth.deliver()
        self.growth.mark_delivery()

    def _let_run(self, rest: Steps, meanwhile: Steps) -> Progress:
        """The root's plan tells all that the host needs, so it stays a tree ahead."""
        self.growth.mark()
        rest()
        meanwhile()
        return self.growth.progress()

    def _watch(self, meanwhile: Steps) -> Progress:
        self._run_waves(self._blind_waves)
        meanwhile()
        while True:
            self.growth.mark()
            self._build_children()  # Runs while the host learns of the plan, and is empty after the last.
            progress = self.growth.progress()
            if progress.finished:
                break
            self._decide(progress.lists, progress.children)
        if self._collective.size == 1:
            self._blind_waves = progress.waves  # The next tree will be about as deep.
        self._finish()
        return progress

    def _run_waves(self, count: int) -> None:
        while count:
            length = min(count, _LONGEST_RUN)
            self._waves[length - 1]()
            count -= length

    def _decide(self, lists: int, children: int) -> None:
        """Sum the wave's histograms over the ranks, find their best splits, and plan the next wave."""
        growth, blueprint, collective = self.growth, self.blueprint, self._collective
        if blueprint.rank_count > 1 and lists:
            histograms = growth.message[: blueprint.histogram_words(lists, self._selection.part_width)]
            (collective.reduce if blueprint.parts == 1 else collective.reduce_scatter)(histograms)
        self._search()
        if blueprint.parts > 1:
            growth.pack_winners(children)
            collective.reduce(growth.message[: blueprint.winner_words(children)])
            growth.unpack_winners(children)
            growth.plan()

    def _select(self, active: np.ndarray) -> None:
        self._selection = lay_out(self.blueprint, active)
        self.growth.select(self._selection)

    def _last_steps(self) -> list[Steps]:
        return [self.growth.set_leaf_values] + ([] if self._renews else [self.growth.deliver])

    def _record_alone(self) -> None:
        """With nobody to wait for, the same steps join into longer recordings."""
        growth, record = self.growth, self._recorded
        search: list[Steps] = [growth.find_splits, growth.plan]
        unseen_wave: list[Steps] = [
            growth.build_children,
            growth.find_splits,
            partial(growth.plan, reports=False),
        ]
        self._starts = [record(*measure, growth.build_root, *search) for measure in self._measures()]
        finish = [growth.sum_leaves, *self._last_steps()]
        self._rest = self._record_rest(unseen_wave, finish) if growth.runs_ahead else None
        if self._rest is None:
            self._build_children, self._search = record(growth.build_children), record(*search)
            self._waves = [
                record(*unseen_wave * count, growth.build_children, *search) for count in range(_LONGEST_RUN)
            ]
            self._finish = record(*finish)

    def _record_rest(self, wave: list[Steps], finish: list[Steps]) -> Steps | None:
        if (waves := self._certain_waves()) is not None:
            return self._recorded(*wave * waves, *finish)
        if not self.growth.can_repeat:
            return None
        fewest = self.blueprint.rule("max_splits").bit_length()  # For a tree that gets all its leaves.
        loop = partial(self.growth.repeat, _in_turn(*wave * _LOOP_WAVES))
        try:
            return self._recorded(*wave * fewest, loop, *finish)
        except RuntimeError as refusal:
            log.info(f"The host will watch each tree, since the device cannot record a loop: {refusal}")
            return None

    def _measures(self) -> list[list[Steps]]:
        """The steps that a batch starts with, by `Batch.measured`."""
        return [[self.growth.measure], []] if self.looks_ahead else [[self.growth.measure]]

    def _certain_waves(self) -> int | None:
        """When the depth limit is the only limit, it tells how many waves there are."""
        rule = self.blueprint.rule
        depth = min(rule("max_depth"), 20)
        fits = rule("max_splits") >= 2**depth - 1 and rule("max_jobs") >= 2 ** (depth - 1)
        return depth - 1 if fits else None

    def _record_between_collectives(self) -> None:
        growth, record = self.growth, self._recorded
        plan = [growth.plan] if self.blueprint.parts == 1 else []
        root = [self._summing(growth.tallies), record(growth.build_root, growth.pack_histograms)]
        self._starts = [_in_turn(*map(record, measure), *root) for measure in self._measures()]
        self._build_children = record(growth.build_children, growth.pack_histograms)
        self._search = record(growth.unpack_histograms, growth.find_splits, *plan)
        self._finish = _in_turn(
            record(growth.sum_leaves), self._summing(growth.leaf_sums), record(*self._last_steps())
        )

    def _recorded(self, *steps: Steps) -> Steps:
        return self._backend.record(_in_turn(*steps))

    def _summing(self, array: Array) -> Steps:
        return partial(self._collective.reduce, array)


def _in_turn(*steps: Steps) -> Steps:
    def run() -> None:
        for step in steps:
            step()

    return run
