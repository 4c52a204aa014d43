"""Growing trees on a GPU."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from waveboost.backends.cuda.backend import CudaBackend, CudaOperations
from waveboost.backends.cuda.backlog import CudaBacklog
from waveboost.backends.cuda.exchange import CudaExchange
from waveboost.backends.cuda.gradients import USUAL_FORMULAS, PointwiseWriter
from waveboost.backends.cuda.ordering import CudaRowSorter
from waveboost.backends.cuda.packed_rows import GROUP, TILE_BYTES, Page, packed_row_bytes
from waveboost.backends.cuda.peers import PeerExchange, Peers
from waveboost.backends.cuda.runtime.loops import covering_grid, round_up
from waveboost.backends.cuda.workspace import ROUTE_TILE_ROWS, SHORT_PLACES, Workspace
from waveboost.backends.interface.gradients import GradientWriter
from waveboost.backends.interface.grown_trees import GrownTrees
from waveboost.backends.interface.growth import (
    Backlog,
    Exchange,
    GrowthOperations,
    RecordedExchange,
    RowSorter,
    Steps,
    TreeBuilder,
)
from waveboost.backends.interface.growth_records import Batch, FeatureLayout, GrowthSpec, GrowthStatus
from waveboost.backends.interface.records import MAX_INT_ROWS, MAX_JOBS
from waveboost.backends.memory_errors import format_bytes
from waveboost.structs.arrays import Array
from waveboost.structs.rows import BinnedRows
from waveboost.utils import log

_FLUSH_ROWS, _SMALL_FLUSH_ROWS = 2048, 512
"""Emptying a tile costs as much as adding this many rows to it. A small table has blocks to spare for it."""
_PAIRED_GROUPS, _PAIRED_ROWS = 8, 200_000
"""From this many groups, or rows for each multiprocessor, two histogram blocks share one."""
_SHORT_PART_ROWS = 512
"""Up to this many rows, a histogram block has 512 threads, so that the search has room to start early."""
_UNDIVIDED_SHARE = 4
"""A node this many times smaller than a block's part of the table does not unbalance the blocks."""
_MIXED_SEARCH, _FEW_BINS = "splits/mixed_search", 128
"""The file that searches categorical features of up to this many bins along with the numeric ones."""
_HOST_HISTOGRAM, _HOST_RANGE_ROWS = "histograms/host_histogram", 2**18
"""The file that reads pages in host memory, and about how many of the table's rows it is at together."""
_HARMLESS_RESERVE = 1 / 3
"""Of the L2 cache. The driver itself may set aside a little."""
_ROUTE_THREADS = 256
_ROUTE_BLOCK_CELLS = 8192
"""The most histogram cells that each block which routes should have to clear, in the widest wave."""
_SPARE_ROUTE_BLOCKS = 64
"""Blocks without rows, which make the nodes and clear their histograms while the others route."""
_THREADS = MAX_JOBS
_LEAF_SUM_BYTES, _LEAF_SUM_BYTES_A_ROW = 44 * 1024, 4


class _Tiling(NamedTuple):
    """The launch that builds histograms from packed rows."""

    parts: int
    threads: int
    tiles: int


def _search_file(spec: GrowthSpec) -> str:
    if not spec.rule("plain"):
        return "splits/constrained_search"
    bins, is_numeric = spec.features["bins"], spec.features["category_slot"] < 0
    if spec.rule("extra_trees") or (bins[is_numeric] > 256).any():
        return "splits/plain_search"
    return _MIXED_SEARCH if (bins[~is_numeric] <= _FEW_BINS).any() else "splits/usual_search"


def _routing(backend: CudaBackend, spec: GrowthSpec, rows: BinnedRows) -> tuple[str, int]:
    """The file of `route_rows`, and the rows in its tiles."""
    if rows.view is not None:
        return "rows/view_route", ROUTE_TILE_ROWS
    if spec.batch * rows.count <= backend.multiprocessors * ROUTE_TILE_ROWS // 2:
        return "rows/short_route", ROUTE_TILE_ROWS // 2
    return "rows/route", ROUTE_TILE_ROWS


def _warn_of_reserved_cache(backend: CudaBackend, table_bytes: int) -> None:
    """The limit stays, since it is another library's, which may be at work in another thread."""
    cache = backend.cache_bytes
    if table_bytes > cache and (reserved := backend.reserved_cache_bytes()) > cache * _HARMLESS_RESERVE:
        log.warning(
            f"Another library in this process has set aside {format_bytes(reserved)} of the GPU's "
            f"{format_bytes(cache)} L2 cache, which can make rounds take half as long again. "
            "Fix: train in a process of its own, or first set cudaLimitPersistingL2CacheSize to 0, "
            "with cupy.cuda.runtime.deviceSetLimit(6, 0)"
        )


class CudaTreeBuilder(TreeBuilder):
    """Queues each step as kernel launches."""

    is_asynchronous = True

    def __init__(self, backend: CudaBackend, spec: GrowthSpec, rows: BinnedRows) -> None:
        self._backend = backend
        self._spec = spec
        self._rows = rows
        self._search_file = _search_file(spec)
        self._route_file, self._route_tile_rows = _routing(backend, spec, rows)
        self._few_bins = _FEW_BINS * (self._search_file == _MIXED_SEARCH)
        self._has_large_sets = bool(
            (spec.features["bins"][spec.features["category_slot"] >= 0] > self._few_bins).any()
        )
        self.workspace = self._space = space = Workspace(backend, spec, rows)
        self._packed = space.packed
        space.record["undivided_rows"] = self._undivided_rows()
        self.can_repeat = backend.can_repeat
        backend.load(*self._files())
        self.exponent_counts, self.leaf_sums = space.exponent_counts, space.leaf_sums
        self._column_features = backend.upload(self._packed.column_features)
        self._category_blocks = self._space.blocks(2 * spec.rule("max_jobs") * spec.category_slots, 1, 2)
        scratch_words = spec.batch * self._category_blocks * 3 * 32 * spec.rule("set_words")
        self._category_scratch = backend.empty(scratch_words * self._has_large_sets, np.uint64)
        self._forced_splits = backend.upload(spec.forced_splits.view(np.uint8))
        leaves = spec.batch * (spec.rule("max_splits") + 1) * spec.rule("loose_bounds")
        self._ordering = backend.empty(2 * leaves, np.int32), backend.empty(leaves, np.float64)
        self._is_packed = False
        self._round_on_device: tuple[float, ...] = ()
        self._delivered_slot = 0
        self._next_loss: PointwiseWriter | None = None
        self._marked = self._delivered = backend.event()

    def _files(self) -> list[str]:
        """The kernel files that this fit needs. Each is compiled at its first use."""
        files = [
            "rows/quantize",
            "histograms/histogram",
            self._search_file,
            self._route_file,
            "tree/plan",
            "rows/leaves",
            "tree/finished_tree",
        ]
        files += ["histograms/general_histogram"] * (
            self._rows.sparse is not None or len(self._packed.column_features) > 0
        )
        files += map(self._packed.histogram_file, self._packed.pages)
        files += [_HOST_HISTOGRAM] * any(map(self._packed.is_fetched_whole, self._packed.pages))
        files += ["splits/categorical_search"] * self._has_large_sets
        files += ["splits/forced"] * (len(self._spec.forced_splits) > 0)
        files += ["tree/monotone"] * self._spec.rule("loose_bounds")
        return list(dict.fromkeys(files + ["tree/repeat"] * self.can_repeat))

    def _parts(self, blocks_a_part: int, per_multiprocessor: int) -> int:
        """Into how many parts to cut the rows, so that the last blocks leave little of the card idle."""
        resident = per_multiprocessor * self._space.multiprocessors
        blocks_a_part *= self._spec.batch
        choices = [max(1, waves * resident // blocks_a_part) for waves in (1, 2, 3)]
        busy = [parts * blocks_a_part / round_up(parts * blocks_a_part, resident) for parts in choices]
        return next(parts for parts, share in zip(choices, busy, strict=True) if share >= min(0.9, max(busy)))

    def exchange(self) -> Exchange:
        return CudaExchange(self._backend, self._spec, self._space)

    def backlog(self) -> Backlog | None:
        return CudaBacklog(self._backend, self._space)

    def peer_exchange(self, peers: Peers, share: Callable[[int], Array]) -> RecordedExchange:
        return PeerExchange(peers, self._spec, self._space, share)

    def select(self, layout: FeatureLayout) -> None:
        space = self._space
        self._counts = len(layout.numeric), len(layout.categorical), layout.cells
        space.write_layout(layout)
        if self._packed.repacks or not self._is_packed:
            self._packed.pack(space.record)
            self._is_packed = True

    def begin(self, batch: Batch) -> None:
        """The slot's pinned record is free to change: the host has seen the status of the batch that last had
        it, either this rank's or that of a rank which has passed a barrier with it.
        """
        address, spec, space = self._backend.address, self._spec, self._space
        slot = space.slot = (space.slot + 1) % space.host_slots
        skipped = 8 * batch.first_tree * self._rows.count
        scores = 0 if batch.scores is None else address(batch.scores) + skipped
        arrays = address(batch.gradients) + skipped, address(batch.in_bag), scores
        features = spec.active_features, spec.node_features, *self._counts
        this, following = (
            (
                *arrays,
                batch.shrinkage,
                batch.round_number + later,
                batch.first_tree,
                *features,
                (slot + later) % space.host_slots,
            )
            for later in (0, 1)
        )
        if this != self._round_on_device:
            space.rounds_on_host[slot] = this
            self._backend.write(space.round, space.rounds_on_host[slot : slot + 1])
        self._round_on_device = following
        if self._next_loss is not None and not batch.is_counted:
            self._space.clear_counts()

    def look_ahead(self, writer: GradientWriter) -> bool:
        if isinstance(writer, PointwiseWriter) and writer.formula in USUAL_FORMULAS:
            self._backend.load("rows/look_ahead")
            self._next_loss = writer
        return self._next_loss is not None

    def repeat(self, waves: Steps) -> None:
        def body(condition: np.uint64) -> None:
            waves()
            trees = np.int32(self._spec.batch)
            self._backend.launch(
                "tree/repeat", "go_on", 1, 32, self._space.record, trees, condition, early=True
            )

        self._backend.repeat(body)

    def _quantize_grid(self) -> tuple[int, int]:
        return self._space.blocks(max(self._rows.count, self._space.plane_cells // 4), 1024, 4), 1

    def count_exponents(self) -> None:
        self._space.launch("rows/quantize", "quantize_gradients", self._quantize_grid(), 256)

    def build_root(self) -> None:
        self._space.launch("rows/quantize", "start_root", (1, 1), 32)
        self._space.launch(
            "rows/quantize", "quantize_again", (self._space.blocks(self._rows.count, 1024, 4), 1), 256
        )
        self._build_histograms("root")

    def build_children(self) -> None:
        jobs, tiles = self._spec.rule("max_jobs"), covering_grid(self._rows.count, self._route_tile_rows)
        to_clear = covering_grid(self._space.plane_cells * jobs, _ROUTE_BLOCK_CELLS)
        wanted = max(tiles + min(jobs, _SPARE_ROUTE_BLOCKS), to_clear)
        blocks = self._space.blocks(wanted, 1, 1024 // _ROUTE_THREADS)
        self._space.launch(
            self._route_file, "route_rows", (blocks, 1), _ROUTE_THREADS, shared=self._node_table_bytes()
        )
        self._build_histograms("children")

    def _node_table_bytes(self) -> int:
        """The shared memory for a 16-bit number for each node, or 0 if there are too many nodes."""
        return 2 * self._space.node_capacity if self._space.node_capacity <= SHORT_PLACES else 0

    def _build_histograms(self, nodes: str) -> None:
        backend = self._backend
        for page in self._packed.pages:
            if self._packed.is_fetched_whole(page):
                self._build_from_host(page, nodes)
            else:
                self._build_from_page(page, nodes)
        if columns := len(self._packed.column_features):
            most_bins = int(self._spec.features["bins"][self._packed.column_features].max())
            bins = min(round_up(most_bins, 64), min(backend.shared_bytes, TILE_BYTES) // 8)
            grid, arguments = (columns, self._parts(columns, 2)), (self._column_features, np.int32(bins))
            self._space.launch(
                "histograms/general_histogram",
                f"{nodes}_from_columns",
                grid,
                _THREADS,
                *arguments,
                shared=8 * bins,
            )
        if self._rows.sparse is not None:
            self._space.launch(
                "histograms/general_histogram", f"{nodes}_from_sparse_rows", (1, self._parts(1, 4)), _THREADS
            )

    def _tiling(self, page: Page) -> _Tiling:
        backend, groups = self._backend, page.groups
        both_planes = self._spec.rule("gradient_bits") == 32 and backend.shared_bytes >= 2 * TILE_BYTES
        tiles = 2 if both_planes and page.lanes >= GROUP else 1
        if page.bins is None:
            return _Tiling(self._parts(groups, 1), _THREADS, tiles)
        # Two blocks hide each other's waits, but each must add its tile to the same few histograms.
        many_rows = groups * self._rows.count > _PAIRED_ROWS * backend.multiprocessors
        paired = many_rows or self._space.is_crowded or groups * self._spec.batch >= _PAIRED_GROUPS
        per_multiprocessor = min(1 + paired, backend.shared_bytes_per_multiprocessor // (tiles * TILE_BYTES))
        parts = self._parts(groups, per_multiprocessor)
        is_short = self._rows.count <= parts * _SHORT_PART_ROWS
        return _Tiling(parts, 512 if is_short else 1024 // per_multiprocessor, tiles)

    def _undivided_rows(self) -> int:
        """The most rows of a node whose histogram one block builds alone.

        That works only if a tile has each feature once, and no list is empty.
        """
        packed = self._packed
        if packed.row_bytes < GROUP or len(packed.column_features) or self._spec.row_ranks > 1:
            return 0
        if any(map(packed.is_fetched_whole, packed.pages)):
            return 0
        parts = max(self._tiling(page).parts for page in packed.pages)
        return self._rows.count // (parts * _UNDIVIDED_SHARE)

    def _build_from_page(self, page: Page, nodes: str) -> None:
        parts, threads, tiles = self._tiling(page)
        flush_rows = min(_FLUSH_ROWS, max(_SMALL_FLUSH_ROWS, self._rows.count // 64))
        sizes = np.int32(flush_rows * (2 if page.lanes < GROUP else 1)), np.int32(tiles)
        self._space.launch(
            self._packed.histogram_file(page),
            f"{nodes}_in_tiles",
            (page.groups, parts),
            threads,
            *sizes,
            shared=tiles * TILE_BYTES,
            page=page,
        )

    def _build_from_host(self, page: Page, nodes: str) -> None:
        range_bits = (self._rows.count // _HOST_RANGE_ROWS).bit_length()
        grid, options = (1, self._parts(1, 1)), map(np.int32, (range_bits, self._packed.is_shared))
        self._space.launch(
            _HOST_HISTOGRAM,
            f"{nodes}_from_host_rows",
            grid,
            _THREADS,
            *options,
            shared=TILE_BYTES,
            page=page,
        )

    def find_splits(self) -> None:
        searches = 2 * self._spec.rule("max_jobs") * self._spec.held_features
        if self._rows.sparse is not None:
            self._space.launch(
                "histograms/general_histogram", "fill_zero_bins", (self._space.blocks(searches, 8, 8), 1), 256
            )
        if self._few_bins or self._spec.category_slots < len(self._spec.features):
            # It reads the nodes' rows before it waits, and among ranks the kernel ahead writes them.
            grid, alone = (self._space.blocks(searches, 4, 4), 1), self._spec.row_ranks == 1
            self._space.launch(self._search_file, "search_thresholds", grid, 128, early=alone)
        if self._has_large_sets:
            grid, arguments = (self._category_blocks, 1), (self._category_scratch, np.int32(self._few_bins))
            self._space.launch("splits/categorical_search", "search_categories", grid, 256, *arguments)
        if forced := len(self._spec.forced_splits):
            grid = self._space.blocks(2 * self._spec.rule("max_jobs"), 4, 4), 1
            self._space.launch(
                "splits/forced", "force_splits", grid, 128, self._forced_splits, np.int32(forced)
            )

    def plan(self, reports: bool = True) -> None:
        self._space.plan(reports)

    def mark_status(self) -> None:
        self._marked = self._backend.event()

    def status(self) -> GrowthStatus:
        self._backend.waiter(self._marked)
        return self._space.status_in(self._space.slot)

    def sum_leaves(self) -> None:
        rows, copy_bytes = self._rows.count, 20 * (self._spec.rule("max_splits") + 1)
        tables = 2 * self._node_table_bytes()
        room = min(_LEAF_SUM_BYTES, self._backend.shared_bytes - 9 * MAX_JOBS - tables)
        resident = max(
            1, self._space.blocks(rows + 4 * _THREADS, 4 * _THREADS, 2) - 1
        )  # One makes the nodes.
        blocks = round_up(max(1, -(-rows // (MAX_INT_ROWS - 127))), resident)
        block_rows = round_up(-(-rows // blocks), 128)
        # A copy must be cleared and emptied, which a few rows do not repay.
        copies = min(room // copy_bytes, 32, 1 + block_rows * _LEAF_SUM_BYTES_A_ROW // copy_bytes)
        copies = 1 << copies.bit_length() >> 1
        sizes = np.int32(block_rows), np.int32(copies)
        self._space.launch(
            "rows/leaves",
            "sum_leaves",
            (blocks + 1, 1),
            _THREADS,
            *sizes,
            shared=copies * copy_bytes + tables,
        )

    def set_leaf_values(self) -> None:
        items = self._space.node_capacity * max(1, self._spec.rule("set_words"))
        self._space.launch("tree/finished_tree", "record_tree", (self._space.blocks(items, 32, 4), 1), 32)
        if self._spec.rule("loose_bounds"):
            self._space.launch("tree/monotone", "order_leaves", (1, 1), 256, *self._ordering)

    def leaves_and_values(self, leaves: Array) -> Array:
        space, blocks = self._space, self._backend.blocks(self._rows.count, 1024)
        self._backend.launch("rows/leaves", "copy_leaves", blocks, 256, space.record, leaves)
        return space.grown[0, space.grown_offsets["values"] : space.grown_offsets["leaves"]].view(np.float64)

    def deliver(self) -> None:
        if (loss := self._next_loss) is not None:
            self._space.launch(
                "rows/look_ahead",
                f"deliver_and_quantize_{loss.formula}",
                self._quantize_grid(),
                256,
                loss.argument,
            )
        else:
            blocks = self._space.blocks(self._rows.count, 4 * _THREADS, 3)
            self._space.launch("rows/leaves", "deliver_trees", (blocks, 1), _THREADS)

    def mark_delivery(self) -> None:
        self._delivered, self._delivered_slot = self._backend.event(), self._space.slot

    def receive_trees(self) -> GrownTrees:
        self._backend.waiter(self._delivered)
        return self._space.trees_in(self._delivered_slot)


class CudaGrowth(CudaOperations, GrowthOperations):
    """`GrowthOperations` on a GPU."""

    max_batch = 32
    cell_alignment = 4  # The 32 bytes that an atomic moves.

    def row_bytes(self, rows: int, byte_features: int) -> int:
        node, list_entry, plane = 2, 8, 4
        return rows * (packed_row_bytes(byte_features) + node + list_entry + plane)

    def row_sorter(self) -> RowSorter | None:
        return CudaRowSorter(self.backend)

    def tree_builder(self, spec: GrowthSpec, rows: BinnedRows) -> TreeBuilder:
        _warn_of_reserved_cache(self.backend, self.row_bytes(rows.count, len(spec.features)))
        return CudaTreeBuilder(self.backend, spec, rows)
