"""The tree's side of growing on the CPU: nodes, histograms, the split search and planning."""

import numpy as np

from waveboost.backends.cpu.backend import CpuBackend
from waveboost.backends.cpu.tree import plan, search, thresholds
from waveboost.backends.cpu.tree.records import (
    BestSplits,
    FeatureLimits,
    Histograms,
    SearchContext,
    SlotTable,
    WaveLists,
)
from waveboost.backends.interface.growth_records import FeatureLayout, GrowthSpec, GrowthStatus
from waveboost.backends.interface.records import CANDIDATE, NODE, SCALE

GRAIN_CELLS = 1250
"""A thread is worth its call for this many cells of the built histograms."""
_ROOT = np.zeros(1, np.int64)


class TreeState:
    """The nodes of the tree that is being grown. It never reads a row."""

    nodes: np.ndarray
    """Those made so far. The newest wave's start at `first_child`."""
    first_child: int
    jobs: np.ndarray
    """The nodes that the planned wave splits."""
    job_rows: int
    built: np.ndarray
    """The new nodes whose histograms are built from rows."""
    is_finished: bool

    def __init__(self, backend: CpuBackend, spec: GrowthSpec, is_sparse: bool) -> None:
        self._backend, self._spec, self._is_sparse = backend, spec, is_sparse
        self.scale = np.zeros(1, SCALE)
        self.grown = np.zeros(1, spec.grown_type)[0]
        self._cutoff = 0.0
        self._allocate_nodes()
        self._allocate_search()
        self._plan_arrays = tuple(self.best_splits), tuple(self._lists), tuple(self._slot_table)

    def _allocate_nodes(self) -> None:
        spec = self._spec
        nodes, splits, children = spec.node_capacity, spec.rule("max_splits"), 2 * spec.rule("max_jobs")
        self._all_nodes = np.zeros(nodes, NODE)
        self.numbers = np.zeros(nodes, np.int64)
        """By node: its split, or ~leaf, in the finished tree."""
        jobs, built = np.zeros((2, children), np.int64)
        self._lists = WaveLists(np.zeros(splits, np.int64), np.empty(splits + 2, np.int64), jobs, built)
        slots = np.empty((spec.rule("slots"), 2 * spec.cells), np.int64)
        self.histograms = Histograms(np.zeros(nodes, np.int64), slots)
        self._slot_table = SlotTable(self.histograms.node_slots, *np.zeros((2, len(slots)), np.int64))

    def _allocate_search(self) -> None:
        spec, threads = self._spec, self._backend.threads
        nodes, words = spec.node_capacity, spec.rule("set_words")
        shape = max(threads, spec.parts), 2 * spec.rule("max_jobs")
        self.best_splits = BestSplits(
            np.zeros(shape, CANDIDATE),
            np.zeros((*shape, words), np.uint32),
            np.zeros((nodes, words), np.uint32),
            np.zeros((2, nodes), np.uint64),
        )
        self._exhausted = np.empty((nodes, len(spec.features)), bool)
        self._scratch = thresholds.new_scratch(threads, int(spec.features["bins"].max(initial=1)))

    def select(self, layout: FeatureLayout) -> None:
        spec, self.layout = self._spec, layout
        buffers = self._scratch, self._exhausted
        self._context = SearchContext(
            spec.rules, self.scale, spec.features, layout.first_cells, spec.penalties, *buffers
        )
        self._limits = FeatureLimits(
            layout.ordinals, spec.interactions, spec.active_features, spec.node_features
        )

    def start(self, root_sums: np.ndarray, path: int) -> int:
        """Begin a new tree with its root, and return the root's rows."""
        self.nodes, self.first_child, self.built = self._all_nodes[:1], 0, _ROOT
        self._is_finite, self.is_finished, self._waves = bool(self.scale["finite"][0]), False, 0
        return plan.plant_root(self._spec.rules, self.nodes, root_sums, np.uint64(path), self._slot_table)

    def find_splits(self) -> None:
        if not self._is_finite or not len(self.built):
            return
        layout, run = self.layout, self._backend.pool.run
        parts = self._backend.parts(len(self.built) * layout.cells, GRAIN_CELLS)
        if self._is_sparse:
            features = self._spec.features, np.append(layout.numeric, layout.categorical), layout.first_cells
            run(search.fill_zero_bins, parts, *features, self.nodes, self.built, self.histograms)
        context, limits = self._context, self._limits
        nodes = self.nodes, self.first_child, self.histograms, self.best_splits.candidates
        if len(layout.numeric):
            run(search.search_thresholds, parts, context, limits, layout.numeric, *nodes)
        if len(layout.categorical):
            sets = self.best_splits.candidate_sets
            run(search.search_categories, parts, context, limits, layout.categorical, *nodes, sets)

    def plan(self) -> None:
        if self.is_finished:
            return
        spec, known, lists = self._spec, len(self.nodes), self._lists
        tree = spec.rules, self.scale, spec.features, self._all_nodes, self.first_child, known, self._cutoff
        counts = plan.plan_wave(*tree, self._plan_arrays)
        self._pop_count, jobs, built, self.job_rows, self._cutoff = counts
        self.nodes, self.first_child = self._all_nodes[: known + 2 * jobs], known
        self.jobs, self.built, self.is_finished = lists.jobs[:jobs], lists.built[:built], jobs == 0
        self._waves += not self.is_finished

    def status(self) -> GrowthStatus:
        nodes = len(self.nodes)
        sizes = nodes // 2, self._waves, len(self.built), nodes - self.first_child
        return GrowthStatus(self.is_finished, self._is_finite, *sizes)

    def prune(self) -> np.ndarray:
        """Keep the nodes that the best-first queue popped, and return their splits."""
        count, best_splits = self._pop_count, self.best_splits
        pops, splits = self._lists.pops[:count], self.grown["splits"][:count]
        self._leaf_nodes = np.empty(count + 1, np.int64)
        tree = self._spec.rules, self.scale, self.nodes, best_splits.keys[1], pops
        plan.prune(*tree, self.numbers, splits, self._leaf_nodes)
        self.grown["split_count"], self.grown["sets"][:count] = count, best_splits.sets[pops]
        return splits

    def set_leaf_values(self, leaf_sums: np.ndarray) -> None:
        results = leaf_sums.reshape(-1, 3), self.grown["values"], self.grown["leaves"]
        plan.set_leaf_values(self._spec.rules, self.scale, self.nodes, self._leaf_nodes, *results)
