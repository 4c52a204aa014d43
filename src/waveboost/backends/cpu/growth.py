"""Growing trees on the CPU, one at a time."""

from waveboost.backends.cpu.backend import CpuBackend, CpuOperations
from waveboost.backends.cpu.exchange import CpuExchange
from waveboost.backends.cpu.runtime.spinning_pool import Recording
from waveboost.backends.cpu.scoring import add_values
from waveboost.backends.cpu.tree.row_state import RowState
from waveboost.backends.cpu.tree.tree_state import TreeState
from waveboost.backends.interface.gradients import GradientWriter
from waveboost.backends.interface.grown_trees import GrownTrees, trimmed_trees
from waveboost.backends.interface.growth import (
    Backlog,
    Exchange,
    GrowthOperations,
    RowSorter,
    Steps,
    TreeBuilder,
)
from waveboost.backends.interface.growth_records import Batch, FeatureLayout, GrowthSpec, GrowthStatus, Update
from waveboost.structs.arrays import Array
from waveboost.structs.rows import BinnedRows


class CpuTreeBuilder(TreeBuilder):
    """Runs each step at once, on a `RowState` or a `TreeState`. Only the loop over waves is recorded."""

    is_asynchronous = False
    can_repeat = True

    def __init__(self, backend: CpuBackend, spec: GrowthSpec, rows: BinnedRows) -> None:
        self._backend, self._spec = backend, spec
        self._tree = TreeState(backend, spec, is_sparse=rows.sparse is not None)
        self._rows = RowState(backend, spec, rows, self._tree)
        self.exponent_counts, self.leaf_sums = self._rows.exponent_counts, self._rows.leaf_sums
        self.grown, self.leaves = self._tree.grown, self._rows.leaves
        """The finished tree and each row's leaf in it, for a fitter of payloads."""

    def exchange(self) -> Exchange:
        return CpuExchange(self._spec, self._tree)

    def backlog(self) -> Backlog | None:
        return None

    def select(self, layout: FeatureLayout) -> None:
        self._tree.select(layout)
        self._rows.histogram_builder.select(layout)
        self._recording: Recording | None = None

    def begin(self, batch: Batch) -> None:
        self.batch = batch
        self._rows.begin(batch)

    def repeat(self, waves: Steps) -> None:
        pool = self._backend.pool
        self._recording = self._recording or pool.record(waves, until=self._tree.fields["finished"])
        pool.repeat(self._recording)

    def look_ahead(self, writer: GradientWriter) -> bool:
        return False

    def count_exponents(self) -> None:
        self._rows.count_exponents()

    def build_root(self) -> None:
        self._rows.build_root()

    def build_children(self) -> None:
        self._rows.build_children()

    def find_splits(self) -> None:
        self._tree.find_splits()

    def plan(self, reports: bool = True) -> None:
        self._tree.plan()

    def mark_status(self) -> None:
        return None

    def status(self) -> GrowthStatus:
        return self._tree.status()

    def sum_leaves(self) -> None:
        self._rows.sum_leaves(self._tree.prune())

    def set_leaf_values(self) -> None:
        self._tree.set_leaf_values(self.leaf_sums)

    def leaves_and_values(self, leaves: Array) -> Array:
        leaves[:] = self._rows.leaves
        return self._tree.values

    def deliver(self) -> None:
        batch = self.batch
        if batch.scores is not None:
            scores, update = batch.scores[batch.first_tree], Update(1.0, 0.0, batch.shrinkage)
            add_values(self._backend, self._rows.leaves, self._tree.values, scores, update)

    def mark_delivery(self) -> None:
        self._delivered = trimmed_trees(self._tree.grown_batch, self._spec)

    def receive_trees(self) -> GrownTrees:
        return self._delivered


class CpuGrowth(CpuOperations, GrowthOperations):
    """`GrowthOperations` on the CPU."""

    max_batch = 1
    cell_alignment = 1

    def row_bytes(self, rows: int, byte_features: int) -> int:
        words, orders, leaf, for_adding_trees = 16, 8, 4, 8
        return rows * (byte_features + words + orders + leaf + for_adding_trees)

    def row_sorter(self) -> RowSorter | None:
        return None

    def tree_builder(self, spec: GrowthSpec, rows: BinnedRows) -> TreeBuilder:
        return CpuTreeBuilder(self.backend, spec, rows)
