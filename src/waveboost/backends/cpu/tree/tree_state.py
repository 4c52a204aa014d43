"""The tree's side of growing on the CPU: nodes, histograms, the split search and planning."""

import numpy as np

from waveboost.backends.cpu.backend import CpuBackend
from waveboost.backends.cpu.tree import forced, monotone, plan, search, thresholds
from waveboost.backends.cpu.tree.records import (
    WAVE,
    BestSplits,
    FeatureLimits,
    Histograms,
    NewNodes,
    SearchContext,
    SlotTable,
    WaveLists,
)
from waveboost.backends.interface.growth_records import FeatureLayout, GrowthSpec, GrowthStatus
from waveboost.backends.interface.records import CANDIDATE, NODE, SCALE, record


class TreeState:
    """The nodes of the tree that is being grown. It never reads a row."""

    def __init__(self, backend: CpuBackend, spec: GrowthSpec, is_sparse: bool) -> None:
        self._backend, self._spec, self._is_sparse = backend, spec, is_sparse
        self.scale = np.zeros(1, SCALE)
        self.scale_fields = {name: self.scale[name] for name in SCALE.names or ()}
        self.grown_batch = np.zeros(1, spec.grown_type)
        self.grown = self.grown_batch[0]
        self._grown = {name: self.grown[name] for name in ("splits", "sets", "leaves")}
        self.values = self.grown["values"]
        self.waves = record(WAVE, threads=backend.threads)
        self.fields = {name: self.waves[name] for name in WAVE.names or ()}
        """Views of the record's fields, which NumPy is slow to make."""
        self._allocate_nodes()
        self._allocate_search()
        self.new_nodes = NewNodes(self.waves, self.scale, self.all_nodes, self.lists.built)

    def _allocate_nodes(self) -> None:
        spec = self._spec
        nodes, splits, children = spec.node_capacity, spec.rule("max_splits"), 2 * spec.rule("max_jobs")
        self.all_nodes = np.zeros(nodes, NODE)
        self.numbers = np.zeros(nodes, np.int64)
        """By node: its split, or ~leaf, in the finished tree."""
        jobs, built = np.zeros((2, children), np.int64)
        self.lists = WaveLists(np.zeros(splits, np.int64), np.empty(splits + 2, np.int64), jobs, built)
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

    @property
    def nodes(self) -> np.ndarray:
        """Those made so far. The newest wave's start at `first_child`."""
        return self.all_nodes[: self.fields["nodes"].item()]

    @property
    def first_child(self) -> int:
        return self.fields["first_child"].item()

    @property
    def built(self) -> np.ndarray:
        """The new nodes whose histograms are built from rows."""
        return self.lists.built[: self.fields["built"].item()]

    def select(self, layout: FeatureLayout) -> None:
        spec, self.layout = self._spec, layout
        self.waves["features"], self.waves["cells"] = len(layout.active), layout.cells
        buffers = self._scratch, self._exhausted
        self._context = SearchContext(spec.rules, spec.features, layout.first_cells, spec.penalties, *buffers)
        self._limits = FeatureLimits(
            layout.ordinals, spec.interactions, spec.active_features, spec.node_features
        )

    def start(self, root_sums: np.ndarray, path: int) -> int:
        """Begin a new tree with its root, and return the root's rows."""
        tree = self._spec.rules, self.scale, self.waves, self.all_nodes, self.lists.built
        return plan.plant_root(*tree, root_sums, np.uint64(path), self._slot_table)

    def find_splits(self) -> None:
        layout, run, parts = self.layout, self._backend.pool.run, self.fields["searching_parts"]
        if self._is_sparse:
            features = self._spec.features, np.append(layout.numeric, layout.categorical), layout.first_cells
            run(search.fill_zero_bins, parts, *features, self.new_nodes, self.histograms)
        context, limits = self._context, self._limits
        nodes = self.new_nodes, self.histograms, self.best_splits.candidates
        if len(layout.numeric):
            run(search.search_thresholds, parts, context, limits, layout.numeric, *nodes)
        if len(layout.categorical):
            sets = self.best_splits.candidate_sets
            run(search.search_categories, parts, context, limits, layout.categorical, *nodes, sets)
        if len(forced_splits := self._spec.forced_splits):
            is_searched = np.isin(
                np.arange(len(self._spec.features)), np.append(layout.numeric, layout.categorical)
            )
            run(forced.force_splits, parts, context, forced_splits, is_searched, *nodes[:2], self.best_splits)

    def plan(self) -> None:
        tree = self._spec.rules, self.scale, self._spec.features, self.waves, self.all_nodes
        self._backend.pool.run(plan.plan_wave, 1, *tree, self.best_splits, self.lists, self._slot_table)

    def status(self) -> GrowthStatus:
        finished, nodes, waves, built = (
            self.fields[name].item() for name in ("finished", "nodes", "number", "built")
        )
        is_finite = bool(self.scale_fields["finite"])
        return GrowthStatus(bool(finished), is_finite, nodes // 2, waves, built, nodes - self.first_child)

    def prune(self) -> np.ndarray:
        """Keep the nodes that the best-first queue popped, and return their splits."""
        count, best_splits = self.fields["pops"].item(), self.best_splits
        pops, splits = self.lists.pops[:count], self._grown["splits"][:count]
        self._leaf_nodes = np.empty(count + 1, np.int64)
        tree = self._spec.rules, self.scale, self.nodes, best_splits.keys[1], pops
        plan.prune(*tree, self.numbers, splits, self._leaf_nodes)
        self.grown["split_count"] = count
        best_splits.sets.take(pops, 0, self._grown["sets"][:count], "clip")
        return splits

    def copy_leaf_sums(self, leaf_sums: np.ndarray) -> None:
        """From the nodes, which have them if the histograms held all the bits and this rank all the rows."""
        plan.copy_leaf_sums(self.all_nodes, self._leaf_nodes, leaf_sums)

    def set_leaf_values(self, leaf_sums: np.ndarray) -> None:
        results = leaf_sums.reshape(-1, 3), self.values, self._grown["leaves"]
        plan.set_leaf_values(self._spec.rules, self.scale, self.all_nodes, self._leaf_nodes, *results)
        if self._spec.rule("loose_bounds"):
            splits = self.grown["splits"][: self.grown["split_count"]]
            monotone.order_leaves(self._spec.features, splits, *results[1:])
