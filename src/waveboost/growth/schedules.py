"""The orders in which the host queues the steps of a tree. All of them grow the same tree.

A wave is `build_children`, `find_splits` and `plan`. The schedules differ in who decides whether another wave
is needed, and so in how long a device waits for the host.
"""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Protocol, Self

from waveboost.backends import Backend
from waveboost.backends.interface.growth import Steps, TreeBuilder, WaveBudgets
from waveboost.backends.interface.growth_records import Batch, FeatureLayout, GrowthSpec, GrowthStatus
from waveboost.collectives.base import Collective
from waveboost.utils import log

_LONGEST_RUN = 8
"""The most waves that are recorded as one."""
_LOOP_WAVES = 3
"""The waves in each turn of a GPU's own loop. A turn costs about as much as a wave after the last."""
_gpus_with_loops: set[int | None] = set()


@dataclass(frozen=True)
class TreeProgram:
    """The steps that a schedule arranges."""

    backend: Backend
    builder: TreeBuilder
    build_root: Steps
    find_splits: Steps
    sum_leaves: Steps
    """These three are the builder's, with any exchanges that the devices make by themselves."""
    last_steps: list[Steps]
    """Those that follow `sum_leaves`."""
    looks_ahead: bool
    """Whether the last tree's delivery may have counted this tree's exponents."""

    def with_exchanges(self, spec: GrowthSpec, collective: Collective) -> "TreeProgram":
        """The program of one rank among several, whose collective is recordable."""
        builder, exchange = self.builder, collective.recorded_exchange(self.builder)
        search = in_turn(builder.find_splits, *[exchange.gather_winners] * (spec.parts > 1))
        if spec.row_ranks == 1:
            return replace(self, find_splits=search)
        return replace(
            self,
            build_root=in_turn(partial(exchange.sum_array, builder.exponent_counts), builder.build_root),
            find_splits=in_turn(exchange.sum_histograms, search),
            sum_leaves=in_turn(builder.sum_leaves, partial(exchange.sum_array, builder.leaf_sums)),
        )

    def record(self, *steps: Steps) -> Steps:
        return self.backend.record(in_turn(*steps))

    def first_steps(self) -> list[list[Steps]]:
        """The steps before `build_root`, indexed by `Batch.is_counted`."""
        return [[self.builder.count_exponents], []] if self.looks_ahead else [[self.builder.count_exponents]]

    def record_roots(self, *later: Steps) -> list[Steps]:
        """The steps up to the root's plan and any `later` ones, indexed likewise."""
        root = self.build_root, self.find_splits, self.builder.plan, *later
        if not self.looks_ahead:
            return [self.record(self.builder.count_exponents, *root)]
        counted = self.record(*root)
        return [in_turn(self.record(self.builder.count_exponents), counted), counted]

    def silent_waves(self, count: int) -> list[Steps]:
        """Waves whose plans do not report to the host."""
        wave: list[Steps] = [self.builder.build_children, self.find_splits]
        return [*wave, partial(self.builder.plan, reports=False)] * count


class Schedule(Protocol):
    """A way to queue all the steps of a batch of trees."""

    def run(self, batch: Batch, layout: FeatureLayout, meanwhile: Steps) -> GrowthStatus:
        """Grow the batch that the builder has begun. The host calls `meanwhile` while the device works."""


class ReplaySchedule(Schedule):
    """A schedule that only replays recordings. One thread can queue it on all of a process's ranks, and read
    the plans of the first alone, since the others' are the same.
    """

    followers: Sequence[Self] = ()
    """On the first rank, the schedules of the others."""

    @abstractmethod
    def follow(self, batch: Batch) -> None:
        """Queue what a follower can before the first rank's `run`, which queues the rest."""


class RecordedTreeSchedule(ReplaySchedule):
    """The whole tree is recorded. The host reads only the root's plan, so it stays a tree ahead."""

    def __init__(self, program: TreeProgram, spec: GrowthSpec, waves: list[Steps]) -> None:
        rest = *waves, program.sum_leaves, *program.last_steps
        self._program, self._builder, self._after_root = program, program.builder, rest
        self._whole_trees = self.record_whole() if spec.rank else []
        if spec.rank_count > 1:  # Nothing may be recorded while another rank's kernels wait for this one's.
            _ = self._recordings

    @cached_property
    def _recordings(self) -> tuple[list[Steps], Steps]:
        """The roots and the rest, which a fit that runs ahead from its first round never needs."""
        return self._program.record_roots(), self._program.record(*self._after_root)

    def run(self, batch: Batch, layout: FeatureLayout, meanwhile: Steps) -> GrowthStatus:
        roots, rest = self._recordings
        roots[batch.is_counted]()
        self._builder.mark_status()
        rest()
        meanwhile()
        return self._builder.status()

    def record_whole(self, *later: Steps) -> list[Steps]:
        """`run` without any wait and then the `later` steps, indexed by `Batch.is_counted`."""
        return self._program.record_roots(*self._after_root, *later)

    def follow(self, batch: Batch) -> None:
        self._whole_trees[batch.is_counted]()


class FixedDepthSchedule(RecordedTreeSchedule):
    """For a tree that only its depth limits, which takes one wave a level."""

    def __init__(self, program: TreeProgram, spec: GrowthSpec, depth: int) -> None:
        super().__init__(program, spec, program.silent_waves(depth - 1))


class DeviceLoopSchedule(RecordedTreeSchedule):
    """The device repeats waves until the tree is finished."""

    def __init__(self, program: TreeProgram, spec: GrowthSpec) -> None:
        fewest, turn = 0, 1
        if program.builder.is_asynchronous:
            fewest, turn = spec.rule("max_splits").bit_length(), _LOOP_WAVES  # If a tree gets all its leaves.
            if spec.rank_count == 1:  # It records later, too late to fall back if the driver refuses a loop.
                _try_loop(program)
        loop = partial(program.builder.repeat, in_turn(*program.silent_waves(turn)))
        super().__init__(program, spec, [*program.silent_waves(fewest), loop])


def _try_loop(program: TreeProgram) -> None:
    """Raises the driver's refusal. One try for each GPU will do."""
    if program.backend.gpu not in _gpus_with_loops:
        wave = in_turn(*program.silent_waves(1))
        program.record(wave, partial(program.builder.repeat, wave), wave)
        _gpus_with_loops.add(program.backend.gpu)


class HostLoopSchedule(ReplaySchedule):
    """The host queues as many waves as the last tree took, and then reads the plan after each further one."""

    def __init__(self, program: TreeProgram) -> None:
        builder = self._builder = program.builder
        self._backend = program.backend
        self._roots = program.record_roots()
        self._build_children = program.record(builder.build_children)
        self._search = program.record(program.find_splits, builder.plan)
        last_wave = builder.build_children, program.find_splits, builder.plan
        self._runs = [
            program.record(*program.silent_waves(count), *last_wave) for count in range(_LONGEST_RUN)
        ]
        self._finish = program.record(program.sum_leaves, *program.last_steps)
        self._expected_waves = 0

    def run(self, batch: Batch, layout: FeatureLayout, meanwhile: Steps) -> GrowthStatus:
        self._roots[batch.is_counted]()
        for left in range(self._expected_waves, 0, -_LONGEST_RUN):
            self._queue_on_followers(
                follower._runs[min(left, _LONGEST_RUN) - 1] for follower in self.followers
            )
            self._runs[min(left, _LONGEST_RUN) - 1]()
        meanwhile()
        while not (status := _read_plan(self._builder, self._build_children)).finished:
            self._queue_on_followers(follower._runs[0] for follower in self.followers)
            self._search()
        self._expected_waves = status.waves
        self._queue_on_followers(follower._finish for follower in self.followers)
        self._finish()
        return status

    def follow(self, batch: Batch) -> None:
        self._roots[batch.is_counted]()

    def _queue_on_followers(self, steps: Iterable[Steps]) -> None:
        for follower, step in zip(self.followers, steps, strict=True):
            with follower._backend:
                step()


class AllReduceSchedule(Schedule):
    """For ranks whose collective cannot be recorded, so that the host must know each message's size.

    It queues as many waves as the last tree took, each limited to a little more than that tree wanted.
    Only then does it read the plans, and queue any further wave by itself.
    """

    def __init__(self, program: TreeProgram, spec: GrowthSpec, collective: Collective) -> None:
        self._spec, self._collective = spec, collective
        builder, record = program.builder, program.record
        self._builder, self._exchange = builder, builder.exchange()
        rows = collective if spec.row_ranks > 1 else Collective()
        root = partial(rows.reduce, builder.exponent_counts), record(builder.build_root)
        self._roots = [in_turn(*map(record, first), *root) for first in program.first_steps()]
        self._build_children, self._find_splits = record(builder.build_children), record(builder.find_splits)
        sum_leaves = record(builder.sum_leaves), partial(rows.reduce, builder.leaf_sums)
        self._finish = in_turn(*sum_leaves, record(*program.last_steps))
        self._demands: list[int] = []

    def run(self, batch: Batch, layout: FeatureLayout, meanwhile: Steps) -> GrowthStatus:
        budgets = self._exchange.budgets
        plan_freely = partial(budgets.plan, self._spec.rule("max_jobs")) if budgets else self._builder.plan
        self._roots[batch.is_counted]()
        self._search(layout, lists=self._spec.batch, children=1)
        if budgets:
            self._queue_waves(layout, budgets)
        plan_freely()
        meanwhile()
        while not (status := _read_plan(self._builder, self._build_children)).finished:
            self._search(layout, status.lists, status.children)
            plan_freely()
        self._demands = budgets.demands(status.waves) if budgets else []
        self._finish()
        return status

    def _queue_waves(self, layout: FeatureLayout, budgets: WaveBudgets) -> None:
        spec, nodes = self._spec, 1
        for wave, demand in enumerate(self._demands):
            jobs = min(demand + demand // 4 + 1, 2**wave, spec.rule("max_jobs"))
            nodes += 2 * jobs
            # Once the ring may have overwritten a parent's histogram, both its children's may be built.
            lists = spec.batch * jobs * (2 if nodes > spec.rule("slots") else 1)
            budgets.plan(jobs)
            self._build_children()
            self._search(layout, lists, 2 * jobs)

    def _search(self, layout: FeatureLayout, lists: int, children: int) -> None:
        """Sum a wave's histograms over the ranks, and find their best splits."""
        spec, exchange, collective = self._spec, self._exchange, self._collective
        if lists and spec.row_ranks > 1:
            exchange.pack_histograms(lists)
            histograms = exchange.message[: spec.histogram_words(lists, layout.part_width)]
            (collective.reduce if spec.parts == 1 else collective.reduce_scatter)(histograms)
            exchange.unpack_histograms(lists)
        self._find_splits()
        if spec.parts > 1:
            exchange.pack_winners(children)
            collective.reduce(exchange.message[: spec.winner_words(children)])
            exchange.unpack_winners(children)


def choose_schedule(program: TreeProgram, spec: GrowthSpec, collective: Collective) -> Schedule:
    """The schedule that involves the host least, of those that can run here."""
    if collective.is_recordable:
        program = program.with_exchanges(spec, collective)
    elif collective.size > 1:
        return AllReduceSchedule(program, spec, collective)
    if program.builder.is_asynchronous and (depth := _limiting_depth(spec)):
        return FixedDepthSchedule(program, spec, depth)
    if program.builder.can_repeat:
        try:
            return DeviceLoopSchedule(program, spec)
        except RuntimeError as refusal:
            log.info(f"The host will watch each tree, since the device cannot record a loop: {refusal}")
    return HostLoopSchedule(program)


def _limiting_depth(spec: GrowthSpec) -> int | None:
    """The depth limit, if a full tree of that depth fits the other limits with one wave a level."""
    depth = min(spec.rule("max_depth"), 20)
    fits = spec.rule("max_splits") >= 2**depth - 1 and spec.rule("max_jobs") >= 2 ** (depth - 1)
    return depth if fits else None


def _read_plan(builder: TreeBuilder, build_children: Steps) -> GrowthStatus:
    """The next wave's histograms are built while the host waits. After the last plan there are none."""
    builder.mark_status()
    build_children()
    return builder.status()


def in_turn(*steps: Steps) -> Steps:
    def run() -> None:
        for step in steps:
            step()

    return run
