"""The rows' side of growing on the CPU: fixed-point gradients, the partition of rows, and their sums."""

import numpy as np

from waveboost.backends.cpu.backend import CpuBackend
from waveboost.backends.cpu.runtime.memory import aligned_zeros
from waveboost.backends.cpu.scoring import LeafFinder
from waveboost.backends.cpu.tree import partition, quantize
from waveboost.backends.cpu.tree.dense_histograms import DenseHistograms
from waveboost.backends.cpu.tree.records import PartitionedRows
from waveboost.backends.cpu.tree.routes import new_scratch, table_of
from waveboost.backends.cpu.tree.scale import choose_scale
from waveboost.backends.cpu.tree.sparse_histograms import SparseHistograms
from waveboost.backends.cpu.tree.stored_rows import StoredRows
from waveboost.backends.cpu.tree.tree_state import TreeState
from waveboost.backends.interface.growth_records import Batch, GrowthSpec
from waveboost.backends.interface.records import EXPONENTS
from waveboost.structs.rows import BinnedRows
from waveboost.utils.randomness import hash64

_ALL_IN_BAG = np.zeros(0, np.uint8)
_LEAF_PADDING = 19
"""Words after a thread's leaf sums: a spare leaf, and a gap that keeps threads off each other's lines."""


class RowState:
    """One rank's rows, and the passes over them that grow `tree`."""

    def __init__(self, backend: CpuBackend, spec: GrowthSpec, rows: BinnedRows, tree: TreeState) -> None:
        self._backend, self._spec, self._tree, self._run = backend, spec, tree, backend.pool.run
        self._table = table_of(rows, spec.features)
        self._parts = parts = backend.parts(rows.count, 10_000)
        builder = DenseHistograms if rows.sparse is None else SparseHistograms
        self.histogram_builder = builder(backend, self._table, rows)
        self._words = np.empty((2, rows.count), np.int64)
        self.leaves = np.empty(rows.count, np.int32)
        """By row: its leaf in the finished tree, or ~leaf if it is out of the bag."""
        self._stored = stored = StoredRows(backend, rows)
        self._rows = PartitionedRows(np.empty((2, rows.count), np.uint32), stored.array_for(self._words))
        self._stored_leaves = stored.array_for(self.leaves)
        self._root_order, self._first_row = self._rows.orders[0], spec.rule("first_row")
        self._rounding_key, self._key = spec.rule("rounding_key"), np.zeros(1, np.uint64)
        self._gradients: np.ndarray | None = None
        self._tree_number = 0
        self._child_rows = np.zeros(2 * spec.rule("max_jobs"), np.int64)
        """By new node: its rows on this rank."""
        self.exponent_counts = np.zeros(2 * EXPONENTS, np.int64)
        self.leaf_sums = np.zeros(3 * (spec.rule("max_splits") + 1), np.int64)
        # Each thread sums into copies of its own.
        self._count_copies = aligned_zeros((4 * parts, 2 * EXPONENTS), np.int64)
        self._leaf_copies = np.zeros((parts, len(self.leaf_sums) + _LEAF_PADDING), np.int64)
        self._root_sums = np.empty((parts, 3), np.int64)
        self._sides, self._leaf_finder = new_scratch(backend.threads), LeafFinder(backend, self._table)

    def begin(self, batch: Batch) -> None:
        self._path = hash64(batch.round_number, batch.first_tree)
        if batch.gradients is not self._gradients or batch.first_tree != self._tree_number:
            # The pool repeats a call sooner if it has the very same arguments.
            self._gradients, self._tree_number = batch.gradients, batch.first_tree
            self._pairs = batch.gradients[batch.first_tree]
            self._values, self._bits = self._pairs.reshape(-1), self._pairs.view(np.uint32)
        self._in_bag = _ALL_IN_BAG if batch.in_bag is None else batch.in_bag

    def count_exponents(self) -> None:
        self._run(quantize.count_exponents, self._parts, self._bits, self._in_bag, self._count_copies)
        partition.merge_copies(self._count_copies, self.exponent_counts)

    def build_root(self) -> None:
        sums, scale = self._root_sums, self._tree.scale
        choose_scale(self._spec.rules, self.exponent_counts, scale)
        self._key[0] = hash64(self._rounding_key, self._path)
        inputs = self._values, self._in_bag, scale, self._key, self._first_row
        self._run(quantize.quantize, self._parts, *inputs, self._words, sums)
        self._run(partition.order_by_bag, self._parts, self._in_bag, sums, self._root_order)
        self._stored.renumber(self._root_order)
        for level in range(2 if self._tree.scale_fields["extra_bits"] else 1):
            self._stored.scatter(self._words[level], self._rows.words[level])
        self._bag_rows = self._tree.start(sums, self._path)
        self._build_histograms()

    def build_children(self) -> None:
        tree, parts = self._tree, self._tree.fields["dividing_parts"]
        jobs = tree.waves, tree.all_nodes, tree.best_splits.sets, tree.lists.jobs
        self._run(
            partition.divide_rows, parts, self._table, *jobs, self._rows.orders, self._child_rows, self._sides
        )
        self._run(partition.place_children, 1, tree.waves, tree.all_nodes, tree.lists, self._child_rows)
        self._build_histograms()

    def _build_histograms(self) -> None:
        tree = self._tree
        self.histogram_builder.build(
            tree.fields["building_parts"], tree.new_nodes, self._rows, tree.histograms
        )

    def sum_leaves(self, splits: np.ndarray) -> None:
        tree, orders, leaves = self._tree, self._rows.orders, self._stored_leaves
        self._run(
            partition.note_leaves, self._parts, tree.waves, tree.all_nodes, tree.numbers, orders, leaves
        )
        if self._bag_rows < len(self.leaves):
            self._leaf_finder.find(splits, tree.grown["sets"], orders[0, self._bag_rows :], leaves)
        self._stored.gather(leaves, self.leaves)
        if self._spec.row_ranks == 1 and tree.scale_fields["wide"]:
            tree.copy_leaf_sums(self.leaf_sums)
        else:
            inputs = self._pairs, self.leaves, tree.scale, len(self.leaf_sums) // 3
            self._run(partition.sum_leaves, self._parts, *inputs, self._leaf_copies)
            partition.merge_copies(self._leaf_copies, self.leaf_sums)
