"""A GPU's memory for growing a batch of trees: the kernels' `Workspace`."""

import numpy as np

from waveboost.backends.cuda.backend import CudaBackend
from waveboost.backends.cuda.packed_rows import GROUP, PackedRows, Page
from waveboost.backends.cuda.runtime.handles import KernelArgument
from waveboost.backends.cuda.runtime.loops import round_up
from waveboost.backends.cuda.scoring import table_record
from waveboost.backends.interface.grown_trees import GrownTrees, trimmed_trees
from waveboost.backends.interface.growth_records import FeatureLayout, GrowthSpec, GrowthStatus
from waveboost.backends.interface.records import (
    CANDIDATE,
    EXPONENTS,
    GROWN,
    GROWTH_STATUS,
    MAX_JOBS,
    NODE,
    ROUND,
    STATE,
    WORKSPACE,
    record,
)
from waveboost.structs.arrays import Array
from waveboost.structs.rows import BinnedRows

SHORT_PLACES = 8192
ROUTE_TILE_ROWS = 2048
STRIPE_BYTES = 8 * 2**20
"""Of packed rows. The few stripes that blocks are at together should fit in the cache."""
_ALIGNMENT = 256
_MESSAGE_COPIES, _OTHER_FOLDS = 2, 4
_BLOCK_BATCHES, _BLOCK_BINS, _BLOCK_BYTES = 16, 2**27, 2**21
"""The host reads up to this many batches at once, if they take only milliseconds and little memory."""
_BATCHES_AMONG_THREADS = 48
"""In place of `_BLOCK_BATCHES` while threads compete, since each wait for a block then switches threads."""
_CROWDED_SHARE, _CROWDED_CELLS = 3, 2**23
"""A table up to this size plans for a third of a card that other fits are using, so that they can overlap."""
_DEFERRAL = 0.95
"""Nodes below this share of the last tree's weakest gain wait until the others are done."""
_SMALL_DEFERRAL, _SMALL_CELLS = 0.7, 2**21
"""The same for a table so small that a further wave costs more than splits that are not kept."""


def _offsets(sizes: dict[str, int], alignment: int) -> tuple[dict[str, int], int]:
    starts = np.cumsum([0, *(round_up(size, alignment) for size in sizes.values())]).tolist()
    return dict(zip(sizes, starts, strict=False)), starts[-1]


class Workspace:
    """Allocates the arrays of growth, and holds their addresses in the `record` that the kernels take."""

    def __init__(self, backend: CudaBackend, spec: GrowthSpec, rows: BinnedRows) -> None:
        self._backend = backend
        self._spec = spec
        # Ranks must all plan alike, and their numbers of rows differ.
        cells = spec.batch * rows.count * len(spec.features) if spec.rank_count == 1 else np.inf
        self._deferral = _SMALL_DEFERRAL if cells < _SMALL_CELLS else _DEFERRAL
        self.is_crowded = cells < _CROWDED_CELLS and backend.is_card_busy
        self.multiprocessors = -(-backend.multiprocessors // (_CROWDED_SHARE if self.is_crowded else 1))
        """Those that its kernels should fill."""
        self.plane_cells = round_up(max(spec.cells, 1), 16)
        self.node_capacity = round_up(spec.node_capacity + 1, 8)
        self.record = record(
            WORKSPACE,
            rules=spec.rules,
            feature_count=len(spec.features),
            category_slots=spec.category_slots,
            node_capacity=self.node_capacity,
            plane_cells=self.plane_cells,
            rank_count=spec.row_ranks,
        )
        self._arrays: list[Array] = []
        self.features = backend.upload(spec.features.view(np.uint8))
        self.record["table"] = table_record(backend, rows, self.features)
        self._hold("interactions", backend.upload(spec.interactions))
        self._hold("penalties", backend.upload(spec.penalties))
        self.round = self._hold("round", backend.empty(ROUND.itemsize, np.uint8))
        self._allocate_results()
        self._allocate_host_slots(rows.count)
        self._allocate_largest(rows)
        self._allocate_layout()

    def _allocate_largest(self, rows: BinnedRows) -> None:
        """In the order of how often a round reads them, since the last are the first to be paged.

        They leave room for what must still go on the card: other folds' nodes, and messages to ranks.
        """
        backend, spec = self._backend, self._spec
        of_nodes = self._node_sizes()
        nodes = spec.batch * sum(of_nodes.values())
        messages = _MESSAGE_COPIES * nodes * (spec.rank_count > 1)
        backend.reserve(messages + _OTHER_FOLDS * nodes * (rows.view is not None))
        self._allocate_trees(rows.count, of_nodes)
        self.packed = PackedRows(backend, spec, rows)
        backend.reserve(messages)
        if self.packed.reads_columns or 0 < self.packed.row_bytes <= GROUP:
            row_bytes = self.packed.pages[-1].lanes
            self.record["stripe_bits"] = (rows.count * row_bytes // STRIPE_BYTES).bit_length()

    def _hold(self, name: str, array: Array) -> Array:
        self._arrays.append(array)
        self.record[name] = self._backend.address(array)
        return array

    def _allocate_layout(self) -> None:
        features, active = len(self._spec.features), self._spec.active_features
        lanes = round_up(self.packed.row_bytes, GROUP)
        lengths = {
            "lane_cells": 2 * lanes,
            "lane_columns": lanes,
            "first_cells": features,
            "ordinals": features,
        }
        lengths |= {"numeric": active, "categorical": active, "part_cells": self._spec.parts + 1}
        self._layout_starts, length = _offsets(lengths, 1)
        self._layout = self._backend.empty(length, np.int32)
        for name, start in self._layout_starts.items():
            self.record[name] = self._backend.address(self._layout) + 4 * start

    def write_layout(self, layout: FeatureLayout) -> None:
        host, lanes = np.full(self._layout.size, -1, np.int32), self.packed.lanes(layout)
        for name, start in self._layout_starts.items():
            values = lanes[name] if name in lanes else getattr(layout, name)
            host[start : start + len(values)] = values
        self._backend.write(self._layout, host)

    def clear_counts(self) -> None:
        """Discard what a look-ahead counted for the first tree."""
        self._backend.clear(self.exponent_counts)
        for name, size in ("nodes", NODE.itemsize), ("listed", 4):
            self._backend.clear(self._trees[0, self._starts[name] :][:size])

    def _allocate_results(self) -> None:
        backend, spec = self._backend, self._spec
        batch, grown_type = spec.batch, spec.grown_type
        self.exponent_counts = self._hold("exponent_counts", backend.zeros(batch * 2 * EXPONENTS, np.int64))
        self.leaf_sums = self._hold(
            "leaf_sums", backend.zeros(batch * 3 * (spec.rule("max_splits") + 1), np.int64)
        )
        self.grown = backend.zeros((batch, grown_type.itemsize), np.uint8)
        self.grown_offsets = {name: field[1] for name, field in (grown_type.fields or {}).items()}
        start = backend.address(self.grown)
        self.record["grown"] = record(
            GROWN, **{name: start + self.grown_offsets[name] for name in GROWN.names or ()}
        )
        self.record["grown_bytes"] = grown_type.itemsize

    def _allocate_host_slots(self, rows: int) -> None:
        """A ring with a slot for each batch that the host has queued and not yet read."""
        backend, spec = self._backend, self._spec
        work, size = spec.batch * rows * len(spec.features), spec.batch * spec.grown_type.itemsize
        most = _BATCHES_AMONG_THREADS if backend.waits_for_turns() else _BLOCK_BATCHES
        self.host_slots = 2 * max(1, min(most, _BLOCK_BINS // max(work, 1), _BLOCK_BYTES // size))
        self.rounds_on_host = backend.pinned(self.host_slots, ROUND)
        self.status = backend.pinned((self.host_slots, spec.batch), GROWTH_STATUS)
        self.grown_on_host = np.asarray(backend.pinned((self.host_slots, spec.batch), spec.grown_type))
        self.slot = self.host_slots - 1
        """That of the newest batch."""
        self.record["host_slots"] = self.host_slots
        self.record["status"] = self.status.ctypes.data  # The GPU writes these two itself.
        self.record["grown_on_host"] = self.grown_on_host.ctypes.data

    def status_in(self, slot: int) -> GrowthStatus:
        finished, waves, lists, children, nodes, finite = zip(*self.status[slot].tolist(), strict=True)
        return GrowthStatus(
            all(finished), all(finite), max(nodes) // 2, max(waves), sum(lists), max(children)
        )

    def trees_in(self, first_slot: int, count: int = 1) -> GrownTrees:
        """Those of a run of slots, which may wrap around the ring's end."""
        ring, stop = self.grown_on_host, first_slot + count
        parts = [ring[first_slot:stop]] + [ring[: stop - len(ring)]] * (stop > len(ring))
        return GrownTrees.joined([trimmed_trees(part.ravel(), self._spec) for part in parts])

    def _allocate_trees(self, rows: int, of_nodes: dict[str, int]) -> None:
        """A batch's trees lie end to end. A lone tree's rows can lie apart, so that some can be paged."""
        backend, batch, nodes = self._backend, self._spec.batch, self.node_capacity
        padding = np.full(
            -rows % ROUTE_TILE_ROWS, nodes - 1, np.uint16 if nodes <= SHORT_PLACES else np.uint32
        )
        of_rows = self._row_sizes(rows, padding)
        is_whole = batch > 1 or backend.memory.fits(sum((of_nodes | of_rows).values()))
        self._starts, tree_bytes = _offsets(of_nodes | of_rows if is_whole else of_nodes, _ALIGNMENT)
        self._trees = backend.resident((batch, tree_bytes), np.uint8)
        self.record["tree_bytes"] = tree_bytes
        for name, start in self._starts.items():
            self.record[name] = backend.address(self._trees) + start
        apart = {} if is_whole else of_rows
        arrays = {name: self._hold(name, backend.empty(size, np.uint8)) for name, size in apart.items()}
        for tree in self._trees:
            backend.clear(tree[: self._starts["keys"]])
            places = tree[self._starts["places"] :] if is_whole else arrays["places"]
            backend.write(places[rows * padding.itemsize : of_rows["places"]], padding)

    def _node_sizes(self) -> dict[str, int]:
        """In bytes. Those before `keys` start as zeros."""
        spec = self._spec
        nodes, children = self.node_capacity, 2 * spec.rule("max_jobs")
        set_bytes = 4 * spec.rule("set_words")
        return {
            "state": STATE.itemsize,
            "nodes": nodes * NODE.itemsize,
            "listed": 4 * children,
            **dict.fromkeys(["keys", "floors", "waiting", "links"], 8 * nodes),
            "expansions": 16 * nodes,
            "popped": nodes,
            "numbers": 4 * nodes,
            "job_of_node": 2 * nodes,
            "routes": 4 * children,
            "sets": nodes * set_bytes,
            "exhausted": nodes * 4 * -(-len(spec.features) // 32),
            "built": 4 * children,
            "lists": 8 * children,
            "counted": 8 * children,
            "winners": 8 * children,
            "candidates": children * len(spec.features) * CANDIDATE.itemsize,
            "candidate_sets": children * spec.category_slots * set_bytes,
            "histograms": spec.rule("slots") * 16 * self.plane_cells,
        }

    def _row_sizes(self, rows: int, padding: np.ndarray) -> dict[str, int]:
        return {
            "places": (rows + len(padding)) * padding.itemsize,
            "high_planes": 4 * round_up(rows, ROUTE_TILE_ROWS),
            "list": 8 * rows,
        }

    def launch(
        self,
        file: str,
        name: str,
        grid: tuple[int, int],
        threads: int,
        *more: KernelArgument,
        shared: int = 0,
        early: bool = True,
        page: Page | None = None,
    ) -> None:
        """Queue a kernel whose first argument is the workspace, with one `grid` for each tree.

        One that reads packed rows gets those of a `page`.
        """
        blocks = (*grid, self._spec.batch)
        own = self.record if page is None else self.packed.record_for(page, self.record)
        self._backend.launch(file, name, blocks, threads, own, *more, shared=shared, early=early)

    def plan(self, reports: bool, budget: int = MAX_JOBS, demands: int = 0) -> None:
        """Queue `plan_wave`. `demands` is an address."""
        options = np.float64(self._deferral), np.int32(reports), np.int32(budget), np.uint64(demands)
        self.launch(
            "tree/plan", "plan_wave", (1, 1), min(MAX_JOBS, round_up(self.node_capacity, 32)), *options
        )

    def blocks(self, items: int, per_block: int, per_multiprocessor: int) -> int:
        """Blocks for each tree, such that those of the whole batch run at once."""
        resident = per_multiprocessor * self.multiprocessors // self._spec.batch
        return max(1, min(-(-items // per_block), resident))
