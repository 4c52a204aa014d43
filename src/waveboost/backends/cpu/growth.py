"""The steps of growth on the CPU, one tree at a time."""

import numpy as np

from waveboost.backends.cpu.backend import CpuBackend
from waveboost.backends.cpu.runtime.memory import aligned_zeros
from waveboost.backends.cpu.scoring import LeafFinder, add_values
from waveboost.backends.cpu.tree import partition, plan, quantize, search, thresholds
from waveboost.backends.cpu.tree.dense_histograms import DenseHistograms
from waveboost.backends.cpu.tree.routes import new_scratch, table_of
from waveboost.backends.cpu.tree.sparse_histograms import SparseHistograms
from waveboost.backends.interface.growth import (
    Batch,
    Blueprint,
    GrownTree,
    Growth,
    Progress,
    Selection,
    Update,
)
from waveboost.backends.interface.records import CANDIDATE, EXPONENTS, MESSAGE_HEADER, NODE, SCALE
from waveboost.structs.arrays import Array
from waveboost.structs.rows import BinnedRows
from waveboost.utils.randomness import hash64

MAX_BATCH = 1
_GRAIN_CELLS = 1250
"""A thread is worth its call for this many cells of the built histograms."""
_ROOT = np.zeros(1, np.int64)
_ALL_IN_BAG = np.zeros(0, np.uint8)


def create(backend: CpuBackend, blueprint: Blueprint, rows: BinnedRows) -> Growth:
    return CpuGrowth(backend, blueprint, rows)


class CpuGrowth(Growth):
    def __init__(self, backend: CpuBackend, blueprint: Blueprint, rows: BinnedRows) -> None:
        self._backend = backend
        self._run = backend.team.run
        self._blueprint = blueprint
        self._rules = blueprint.rules
        self._sparse = rows.sparse is not None
        self._table = table_of(rows, blueprint.features)
        self._most_bins = int(blueprint.features["bins"].max(initial=1))
        self._scale = np.zeros(1, SCALE)
        self._cutoff = 0.0
        self._allocate_rows(rows)
        self._allocate_nodes()

    def _allocate_rows(self, rows: BinnedRows) -> None:
        backend = self._backend
        self._row_parts = backend.parts(rows.count, 10_000)
        builder = SparseHistograms if self._sparse else DenseHistograms
        self._builder = builder(backend, self._table, rows.count)
        self._words = np.empty(rows.count, np.int64)
        self._orders = np.empty((2, rows.count), np.uint32)
        self._tally_copies = aligned_zeros((4 * self._row_parts, 2 * EXPONENTS), np.int64)
        self._root_sums = np.empty((self._row_parts, 3), np.int64)
        self._places = np.empty(rows.count, np.int32)
        self._sides, self._finder = new_scratch(backend.threads), LeafFinder(backend, self._table)

    def _allocate_nodes(self) -> None:
        blueprint = self._blueprint
        nodes, splits, words = (
            blueprint.node_capacity,
            blueprint.rule("max_splits"),
            blueprint.rule("set_words"),
        )
        children, searchers = 2 * blueprint.rule("max_jobs"), max(self._backend.threads, blueprint.parts)
        self.tallies = np.zeros(2 * EXPONENTS, np.int64)
        self.leaf_sums = np.zeros(3 * (splits + 1), np.int64)
        # Padded, for a spare leaf and to keep the threads apart.
        self._leaf_copies = np.zeros((self._row_parts, len(self.leaf_sums) + 19), np.int64)
        self.message = np.empty(blueprint.message_capacity, np.int64)
        self._all_nodes = np.zeros(nodes, NODE)
        self._keys, self._sets = np.zeros((2, nodes), np.uint64), np.zeros((nodes, words), np.uint32)
        self._numbers, self._all_pops = np.zeros(nodes, np.int64), np.zeros(splits, np.int64)
        self._all_jobs, self._all_built, self._listed = np.zeros((3, children), np.int64)
        self._exhausted = np.empty((nodes, len(blueprint.features)), bool)
        self._bests = np.zeros((searchers, children), CANDIDATE)
        self._best_sets = np.zeros((searchers, children, words), np.uint32)
        self._scratch = thresholds.new_scratch(self._backend.threads, self._most_bins)
        self._histograms = np.empty((blueprint.rule("slots"), 2 * blueprint.cells), np.int64)
        self._homes = np.zeros(nodes, np.int64)
        self._slots = self._homes, *np.zeros((2, len(self._histograms)), np.int64)
        self._choices = self._bests, self._best_sets, self._sets, self._keys
        heap = np.empty(splits + 2, np.int64)
        self._lists = self._all_pops, heap, self._all_jobs, self._all_built
        self._grown = np.zeros(1, blueprint.grown_type)[0]

    def select(self, selection: Selection) -> None:
        blueprint, features = self._blueprint, self._blueprint.features
        self._selection = selection
        self._setting = (
            self._rules,
            self._scale,
            features,
            selection.first_cells,
            blueprint.penalties,
            self._scratch,
            self._exhausted,
        )
        self._limits = (
            selection.ordinals,
            blueprint.interactions,
            blueprint.active_features,
            blueprint.node_features,
        )
        self._builder.select(selection)

    def begin(self, batch: Batch) -> None:
        self._batch, self._path = batch, hash64(batch.round_number, batch.first_tree)
        self._pairs = batch.gradients[batch.first_tree]
        self._in_bag = _ALL_IN_BAG if batch.in_bag is None else batch.in_bag

    def measure(self) -> None:
        arguments = self._pairs.view(np.uint32), self._in_bag, self._tally_copies, self.tallies
        self._run(quantize.count_exponents, self._row_parts, *arguments)

    def build_root(self) -> None:
        rule, sums = self._blueprint.rule, self._root_sums
        quantize.choose_scale(self.tallies, rule("gradient_bits"), self._scale)
        self._finite, self._wide = bool(self._scale["finite"][0]), bool(self._scale["wide"][0])
        key = np.uint64(hash64(rule("rounding_key"), self._path))
        arguments = self._pairs.reshape(-1), self._in_bag, self._scale, key, rule("first_row"), self._words
        self._run(quantize.quantize, self._row_parts, *arguments, sums)
        self._run(partition.order_by_bag, self._row_parts, self._in_bag, sums, self._orders[0])

        self._nodes, self._first_child, self._built = self._all_nodes[:1], 0, _ROOT
        self._bag_rows = plan.plant_root(self._rules, self._nodes, sums, np.uint64(self._path), self._slots)
        self._finished, self._waves = False, 0
        self._build_histograms(self._bag_rows)

    def build_children(self) -> None:
        if self._finished:
            return
        parts = self._backend.parts(self._job_rows, partition.LEAST_BLOCK_ROWS)
        jobs = self._nodes, self._sets, self._jobs, self._job_rows
        rows = self._orders, self._listed, self._sides
        self._build_histograms(self._run(partition.divide_rows, parts, self._table, *jobs, *rows))

    def _build_histograms(self, rows: int) -> None:
        selection, nodes, built = self._selection, self._nodes, self._built
        if len(built):
            work = rows * len(selection.active) // 4 + len(built) * selection.cells
            parts = self._backend.parts(work, _GRAIN_CELLS)
            store = self._orders, self._words, self._homes, self._histograms
            self._builder.build(parts, nodes, built, rows, self._wide, store)

    def _message_entries(self) -> np.ndarray:
        """[part][list][rows, gradient, hessian, cells]"""
        lists, width = len(self._built), self._selection.part_width
        words = self.message[: self._blueprint.histogram_words(lists, width)]
        return words.reshape(self._blueprint.parts, lists, MESSAGE_HEADER + 2 * width)

    def _part_of_built(self, part: int) -> tuple[np.ndarray, slice]:
        starts = self._selection.part_cells
        return self._homes[self._built], slice(2 * starts[part], 2 * starts[part + 1])

    def pack_histograms(self) -> None:
        if self._finished or not len(self._built):
            return
        entries, built = self._message_entries(), self._nodes[self._built]
        entries[..., :MESSAGE_HEADER] = np.stack(
            [built["own_rows"], built["gradient"], built["hessian"]], axis=1
        )
        for part, entry in enumerate(entries[..., MESSAGE_HEADER:]):
            cells = self._histograms[self._part_of_built(part)]
            entry[:, : cells.shape[1]], entry[:, cells.shape[1] :] = cells, 0

    def unpack_histograms(self) -> None:
        part = self._blueprint.rank % self._blueprint.parts
        entry, (slots, cells) = self._message_entries()[part], self._part_of_built(part)
        self._histograms[slots, cells] = entry[:, MESSAGE_HEADER:][:, : cells.stop - cells.start]
        self._listed[self._built - self._first_child] = entry[:, 0]
        search.count_all_ranks(self._nodes, self._first_child, self._listed)
        if self._first_child == 0:  # The other nodes knew their sums.
            self._nodes["gradient"], self._nodes["hessian"] = entry[0, 1:MESSAGE_HEADER]

    def find_splits(self) -> None:
        if not self._finite or not len(self._built):
            return
        selection, store = self._selection, (self._homes, self._histograms)
        parts = self._backend.parts(len(self._built) * selection.cells, _GRAIN_CELLS)
        if self._sparse:
            positions = np.append(selection.numeric, selection.categorical)
            features = self._table[0], positions, selection.first_cells
            self._run(search.fill_zero_bins, parts, *features, self._nodes, self._built, *store)
        rules, nodes = (self._setting, self._limits), (self._nodes, self._first_child, store, self._bests)
        if len(selection.numeric):
            self._run(search.search_thresholds, parts, *rules, selection.numeric, *nodes)
        if len(selection.categorical):
            self._run(search.search_categories, parts, *rules, selection.categorical, *nodes, self._best_sets)

    def _winner_entries(self, children: int) -> tuple[np.ndarray, np.ndarray]:
        """Each rank's candidates and their category sets."""
        entries = self.message[: self._blueprint.winner_words(children)].reshape(
            self._blueprint.parts, children, -1
        )
        words = CANDIDATE.itemsize // 8
        sets = entries[..., words:].view(np.uint32)[..., : self._sets.shape[1]]
        return entries[..., :words].view(CANDIDATE)[..., 0], sets

    def pack_winners(self, children: int) -> None:
        """Each rank fills its own entries and zeroes the others, so that a sum gathers them."""
        plan.adopt_children(self._nodes, self._first_child, self._choices)
        self.message[: self._blueprint.winner_words(children)] = 0
        (candidates, sets), rank = self._winner_entries(children), self._blueprint.rank
        new = slice(self._first_child, self._first_child + children)
        candidates[rank], sets[rank] = self._nodes["best"][new], self._sets[new]

    def unpack_winners(self, children: int) -> None:
        ranks = self._blueprint.parts
        self._bests[:ranks, :children], self._best_sets[:ranks, :children] = self._winner_entries(children)

    def plan(self, reports: bool = True) -> None:
        if self._finished:
            return
        first_child, known = self._first_child, len(self._nodes)
        tree = self._rules, self._scale, self._table[0], self._all_nodes, first_child, known, self._cutoff
        counts = plan.plan_wave(*tree, self._choices, self._lists, self._slots)
        self._pop_count, jobs, lists, self._job_rows, self._cutoff = counts
        self._first_child = known
        self._nodes, self._jobs = self._all_nodes[: known + 2 * jobs], self._all_jobs[:jobs]
        self._built, self._finished = self._all_built[:lists], jobs == 0
        self._waves += not self._finished

    def mark(self) -> None:
        """Nothing is queued."""

    def progress(self) -> Progress:
        finite, nodes = self._finite, len(self._nodes)
        return Progress(
            self._finished, finite, nodes // 2, self._waves, len(self._built), nodes - self._first_child
        )

    def sum_leaves(self) -> None:
        grown, count, pops = self._grown, self._pop_count, self._all_pops[: self._pop_count]
        self._leaf_nodes = np.empty(count + 1, np.int64)
        splits = grown["splits"][:count]
        plan.prune(
            self._rules,
            self._scale,
            self._nodes,
            self._keys[1],
            pops,
            self._numbers,
            splits,
            self._leaf_nodes,
        )
        grown["split_count"], grown["sets"][:count] = count, self._sets[pops]
        self._run(
            partition.note_leaves, self._row_parts, self._nodes, self._numbers, self._orders, self._places
        )
        if self._bag_rows < len(self._places):
            self._finder.find(splits, grown["sets"], self._orders[0, self._bag_rows :], self._places)
        arguments = self._pairs, self._places, self._scale, self._leaf_copies, self.leaf_sums
        self._run(partition.sum_leaves, self._row_parts, *arguments)

    def set_leaf_values(self) -> None:
        results = self.leaf_sums.reshape(-1, 3), self._grown["values"], self._grown["leaves"]
        plan.set_leaf_values(self._rules, self._scale, self._nodes, self._leaf_nodes, *results)

    def leaves_and_values(self, leaves: Array) -> Array:
        leaves[:] = self._places
        return self._grown["values"]

    def deliver(self) -> None:
        batch = self._batch
        if batch.scores is not None:
            scores, update = batch.scores[batch.first_tree], Update(1.0, 0.0, batch.shrinkage)
            add_values(self._backend, self._places, self._grown["values"], scores, update)
        self._delivered = GrownTree.trimmed(self._grown)

    def mark_delivery(self) -> None:
        """Nothing is queued."""

    def receive_trees(self) -> list[GrownTree]:
        return [self._delivered]
