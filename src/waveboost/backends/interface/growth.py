"""The steps of growing a batch of trees on one rank's rows.

Steps only queue work, so `Backend.record` can record them, and they leave a finished tree alone. The other
methods of `TreeBuilder` cannot be recorded.
"""

from collections.abc import Callable
from typing import Protocol, TypeAlias

import numpy as np

from waveboost.backends.interface.gradients import GradientWriter
from waveboost.backends.interface.grown_trees import FinishedBlock, GrownTrees
from waveboost.backends.interface.growth_records import Batch, FeatureLayout, GrowthSpec, GrowthStatus
from waveboost.structs.arrays import Array
from waveboost.structs.rows import BinnedRows

Steps: TypeAlias = Callable[[], None]
"""Queues one step or several."""


class RowSteps(Protocol):
    """The steps that pass over this rank's rows."""

    exponent_counts: Array
    """A histogram of the binary exponents of the gradients and hessians, to be summed over the ranks."""
    leaf_sums: Array
    """Each leaf's gradient, hessian and row count, to be summed over the ranks."""

    def count_exponents(self) -> None:
        """Fill `exponent_counts`, from which the fixed-point scale is chosen."""

    def build_root(self) -> None:
        """Choose the scale, turn the gradients into integers, and build the root's histogram."""

    def build_children(self) -> None:
        """Route the rows through the planned splits, and build the histograms that the plan lists."""

    def sum_leaves(self) -> None:
        """Give each row its leaf in the pruned trees, and fill `leaf_sums`."""

    def deliver(self) -> None:
        """Add the finished trees to the batch's scores, and send them to the host."""


class TreeSteps(Protocol):
    """The steps that read only histograms and nodes, whose cost does not depend on the rows."""

    def find_splits(self) -> None:
        """Find each new node's best split among this rank's features."""

    def plan(self, reports: bool = True) -> None:
        """Choose the next wave's splits, or finish the tree. `status` sees only plans that report."""

    def set_leaf_values(self) -> None:
        """Give each leaf its Newton step, from `leaf_sums`."""


class WaveBudgets(Protocol):
    """Lets the host queue a wave's exchange before its plan exists, by limiting what the plan may take."""

    def plan(self, jobs: int) -> None:
        """`TreeBuilder.plan`, for at most this many splits in each tree. The others wait for a later wave."""

    def demands(self, waves: int) -> list[int]:
        """The most splits that any tree of the finished batch wanted, in each of its first waves."""


class Exchange(Protocol):
    """The steps that copy a wave's results to and from the buffer that the ranks sum. None is recorded."""

    message: Array
    budgets: WaveBudgets | None
    """None where steps do not wait in a queue, so that reading a plan costs nothing."""

    def pack_histograms(self, lists: int) -> None:
        """Write the histograms that were just built, in one part for each searching rank.

        A part has room for `lists`, and what it leaves unused has any value.
        """

    def unpack_histograms(self, lists: int) -> None:
        """Replace this rank's part of those histograms with their sums."""

    def pack_winners(self, children: int) -> None:
        """Write this rank's best splits and zero the other ranks' entries, so that a sum gathers them."""

    def unpack_winners(self, children: int) -> None:
        """Make every rank's best splits the candidates of the next plan."""


class RecordedExchange(Protocol):
    """The steps with which devices exchange a wave's results without the host."""

    def sum_array(self, array: Array) -> None:
        """Replace a flat int64 array with its sum over the ranks."""

    def sum_histograms(self) -> None:
        """Replace this rank's part of the histograms that were just built with their sums over the ranks."""

    def gather_winners(self) -> None:
        """Make the best of all ranks' splits the candidates of the next plan."""


class Backlog(Protocol):
    """Lets the host queue blocks of batches, and read a block's results at once. Two may be unread."""

    block_size: int
    """The most batches in one."""

    def add_trees(self, rows: BinnedRows, scores: Array) -> None:
        """The step that adds the batch that was just delivered to the scores of other rows."""

    def sum_sender(self, sums: Array) -> Steps:
        """Allocate for a step that sends an int64 array to the host, with the batch last delivered."""

    def mark(self, batches: int) -> Callable[[], FinishedBlock]:
        """End a block of the last batches that were queued. The function waits for them."""


class TreeBuilder(RowSteps, TreeSteps, Protocol):
    """A back end's memory and steps for growing trees."""

    is_asynchronous: bool
    """Whether steps wait in a queue, so that queueing one that finds nothing to do costs the host no time."""
    can_repeat: bool
    """Whether `repeat` works."""

    def exchange(self) -> Exchange:
        """Allocate the message between ranks."""

    def backlog(self) -> Backlog | None:
        """None where steps do not wait in a queue."""

    def select(self, layout: FeatureLayout) -> None:
        """Use these features from the next batch on."""

    def begin(self, batch: Batch) -> None:
        """Point the steps at a new batch."""

    def repeat(self, waves: Steps) -> None:
        """Record a loop that runs `waves` on the device until every tree is finished.

        `waves` must be the same at every call.
        """

    def look_ahead(self, writer: GradientWriter) -> bool:
        """Ask that `deliver` also write the next round's gradients and count their exponents.

        Returns whether it will. There must be one tree a round, and no bag.
        """

    def mark_status(self) -> None:
        """Note the place in the queue that `status` will wait for."""

    def status(self) -> GrowthStatus:
        """What the last reporting plan before the mark found."""

    def leaves_and_values(self, leaves: Array) -> Array:
        """Write each row's int32 leaf, negative if out of the bag, and return the leaf values.

        For a batch of one tree. The caller may change the values before `deliver`.
        """

    def mark_delivery(self) -> None:
        """Note the place in the queue that `receive_trees` will wait for."""

    def receive_trees(self) -> GrownTrees:
        """The trees that were last delivered."""


class RowSorter(Protocol):
    """Sorts rows, and moves arrays whose last axis is the rows. An order is each place's uint32 row."""

    def find_order(self, columns: Array, rows: int, key_bits: np.ndarray) -> Array:
        """By a key of bits from the highest, each an int32 (column, bins, mask on `bin * 256 // bins`)."""

    def take(self, values: Array, order: Array, target: Array) -> None:
        """`target[..., place] = values[..., order[place]]`."""

    def put(self, values: Array, order: Array, target: Array) -> None:
        """`target[..., order[place]] = values[..., place]`."""


class GrowthOperations(Protocol):
    """Creates a `TreeBuilder`, and tells its sizes beforehand."""

    max_batch: int
    """The most trees that can grow in the same waves."""
    cell_alignment: int
    """A dense feature's cells start at a multiple of this in a histogram."""

    def row_bytes(self, rows: int, byte_features: int) -> int:
        """The memory that one tree takes for its rows, with this many dense features of up to 256 bins."""

    def row_sorter(self) -> RowSorter | None:
        """None where the builder keeps each node's rows together anyway."""

    def tree_builder(self, spec: GrowthSpec, rows: BinnedRows) -> TreeBuilder:
        """Allocate the memory and load the kernels."""
