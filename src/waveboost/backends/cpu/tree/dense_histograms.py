"""Building the histograms of a wave's listed children, from dense rows."""

import numpy as np

from waveboost.backends.cpu.backend import CpuBackend
from waveboost.backends.cpu.runtime.compiler import helper, share
from waveboost.backends.cpu.runtime.intrinsics import add_pair, fetch_and_add, prefetch
from waveboost.backends.cpu.runtime.memory import aligned_zeros
from waveboost.backends.cpu.runtime.spinning_pool import (
    ParallelKernel,
    next_task,
    wait_until,
)
from waveboost.backends.cpu.tree.feature_groups import (
    BINS,
    COLUMN,
    FIRST_CELL,
    MOST_LANES,
    FeatureGroups,
    GroupPacker,
)
from waveboost.backends.cpu.tree.quantize import expanded, make_room
from waveboost.backends.cpu.tree.records import Histograms, NewNodes, PartitionedRows
from waveboost.backends.cpu.tree.routes import BinnedTable
from waveboost.backends.interface.growth_records import FeatureLayout
from waveboost.backends.interface.records import MAX_INT_ROWS, MAX_JOBS
from waveboost.structs.rows import BinnedRows

_LANE_CELLS = 264  # Not a power of two, or the same bin of every feature would compete for one cache set.
_TASKS = 8
"""For each thread, so that all finish together."""
_LEAST_PIECE_ROWS = 8192
_AHEAD = np.uint64(16)
_ONE, _TWO = np.uint64(1), np.uint64(2)


class DenseHistograms:
    """Builds histograms from `FeatureGroups`.

    A task sums one group over a piece of one node's rows, in a tile that stays in the thread's cache.
    """

    def __init__(self, backend: CpuBackend, table: BinnedTable, rows: BinnedRows) -> None:
        self._pool = backend.pool
        self._most_cuts = rows.count // _LEAST_PIECE_ROWS
        self._pieces = np.empty((1 + 2 * MAX_JOBS + self._most_cuts, 4), np.int64)
        self._packer = GroupPacker(backend, table, rows)
        cells = max(MOST_LANES * _LANE_CELLS, int(table.features["bins"].max(initial=0)) + 7 & -8)
        self._tiles = aligned_zeros((backend.threads, 2 * cells), np.int64)

    def select(self, layout: FeatureLayout) -> None:
        self._groups = self._packer.pack(layout)
        packed = len(self._groups.packed)
        self._work_a_row = max(1, packed + (len(self._groups.first_lanes) - 1 - packed) // 8)
        self._queues = np.empty((self._most_cuts, len(self._groups.first_features), 2), np.int64)

    def build(self, parts: np.ndarray, new: NewNodes, rows: PartitionedRows, histograms: Histograms) -> None:
        self._pool.run(_cut_into_pieces, 1, new, self._work_a_row, self._pieces, self._queues)
        buffers = self._tiles, self._pieces, self._queues
        self._pool.run(_build_dense, parts, self._groups, *buffers, new, rows, histograms)


@ParallelKernel
def _cut_into_pieces(
    part: int,
    parts: int,
    control: np.ndarray,
    new: NewNodes,
    work_a_row: int,
    pieces: np.ndarray,
    queues: np.ndarray,
) -> None:
    """Cut the built nodes' rows into pieces that keep every thread busy, and that a narrow tile can sum.

    The first row of `pieces` holds their number. The others hold a node, a range of its order, and its row of
    `queues`, or -1 for a node of one piece.
    """
    wave, nodes = new.waves[0], new.nodes
    tasks = _TASKS * max(wave.building_parts - 1, 0) + 1
    most = min(max(wave.built_rows * work_a_row // tasks + 1, _LEAST_PIECE_ROWS), MAX_INT_ROWS)
    count = queue = 0
    for number in new.built[: wave.built]:
        edge, rows = nodes[number].list_edge, nodes[number].own_rows
        own = max(1, -(-rows // most))
        for piece in range(own):
            (begin, end), count = share(rows, piece, own), count + 1
            pieces[count, 0], pieces[count, 1], pieces[count, 2] = number, edge + begin, edge + end
            pieces[count, 3] = queue if own > 1 else -1
        if own > 1:
            for lane in range(queues.shape[1]):
                queues[queue, lane, 0] = queues[queue, lane, 1] = 0
            queue += 1
    pieces[0, 0] = count


@helper
def _add_word(tile: np.ndarray, cell: np.uint64, word: int, wide: bool) -> None:
    """A narrow tile holds compacted words, and a wide one gradients and hessians in turn."""
    if wide:
        gradient, hessian = expanded(word)
        add_pair(tile, _TWO * cell, gradient, hessian)
    else:
        tile[cell] += word


@helper
def _add_group(
    tile: np.ndarray, rows: np.ndarray, words: np.ndarray, group: np.ndarray, lanes: int, wide: bool
) -> None:
    """Add rows to a tile. Lanes go four at a time, since a loop over all would be too long to unroll."""
    last, width = np.uint64(len(rows) - 1), np.uint64(group.shape[1])
    for at in range(np.uint64(len(rows))):
        coming = rows[min(at + _AHEAD, last)]
        prefetch(group, coming * width)
        prefetch(group, coming * width + np.uint64(lanes - 1))
        prefetch(words, coming)
        codes, word = group[rows[at]], words[rows[at]]
        for four in range(MOST_LANES // 4):
            for lane in range(4 * four, 4 * four + 4):
                _add_word(tile, np.uint64(lane * _LANE_CELLS) + codes[np.uint64(lane)], word, wide)
                if lane + 1 >= lanes:
                    break
            else:
                continue
            break


@helper
def _fill_tile(
    tile: np.ndarray, rows: np.ndarray, words: np.ndarray, groups: FeatureGroups, group: int, wide: bool
) -> None:
    packed, short_columns, first_lanes, first_features, features = groups
    lanes = first_lanes[group + 1] - first_lanes[group]
    if group >= len(packed):
        column = short_columns[features[first_features[first_lanes[group]], COLUMN]]
        for at in range(len(rows)):
            _add_word(tile, np.uint64(column[rows[at]]), words[rows[at]], wide)
    elif wide:  # Each constant gets a loop of its own.
        _add_group(tile, rows, words, packed[group], lanes, True)
    else:
        _add_group(tile, rows, words, packed[group], lanes, False)


@helper
def _drain(sums: np.ndarray, cells: np.ndarray, wide: bool, fresh: bool) -> None:
    """Move the start of `sums` into one feature's cells, which are `fresh` if they hold nothing yet."""
    if wide:
        for at in range(len(cells)):
            cells[at], sums[at] = sums[at] + (0 if fresh else cells[at]), 0
        return
    for cell in range(np.uint64(len(cells) // 2)):
        (gradient, hessian), sums[cell] = expanded(sums[cell]), 0
        first, second = _TWO * cell, _TWO * cell + _ONE
        cells[first] = gradient + (0 if fresh else cells[first])
        cells[second] = hessian + (0 if fresh else cells[second])


@helper
def _drain_highest_digit(
    sums: np.ndarray, cells: np.ndarray, rest: np.int64, wide: bool, fresh: bool
) -> None:
    """Add up the `rest` codes of each bin for one feature's cells, and leave the sums of the lower digits."""
    for digit in range(len(cells) // 2):
        own, gradient, hessian = sums[digit * rest << wide :], 0, 0
        for code in range(np.uint64(rest)):
            if wide:
                first, second = own[_TWO * code], own[_TWO * code + _ONE]
                own[_TWO * code] = own[_TWO * code + _ONE] = 0
                add_pair(sums, _TWO * code, first, second)
                gradient, hessian = gradient + first, hessian + second
            else:
                word, own[code] = own[code], 0
                sums[code] += word
                gradient += word
        gradient, hessian = (gradient, hessian) if wide else expanded(gradient)
        cells[2 * digit] = gradient + (0 if fresh else cells[2 * digit])
        cells[2 * digit + 1] = hessian + (0 if fresh else cells[2 * digit + 1])


@helper
def _drain_lane(
    sums: np.ndarray, features: np.ndarray, histogram: np.ndarray, wide: bool, fresh: bool
) -> None:
    for at in range(len(features)):
        first, rest = 2 * features[at, FIRST_CELL], np.int64(1)
        cells = histogram[first : first + 2 * features[at, BINS]]
        for lower in range(at + 1, len(features)):
            rest *= features[lower, BINS]
        if at + 1 < len(features):
            _drain_highest_digit(sums, cells, rest, wide, fresh)
        else:
            _drain(sums, cells, wide, fresh)


@ParallelKernel
def _build_dense(
    part: int,
    parts: int,
    control: np.ndarray,
    groups: FeatureGroups,
    tiles: np.ndarray,
    pieces: np.ndarray,
    queues: np.ndarray,
    new: NewNodes,
    rows: PartitionedRows,
    histograms: Histograms,
) -> None:
    """Run tasks until none is left. Tiles are zero between tasks.

    The pieces of a node take turns at each lane: `queues` is a ticket lock, of arrivals and departures.
    """
    _, _, first_lanes, first_features, features = groups
    (orders, words), tile, count = rows, tiles[part], pieces[0, 0]
    nodes, wide, extra_bits = new.nodes, new.scales[0].wide != 0, new.scales[0].extra_bits
    while True:
        task = next_task(control, part, parts, (len(first_lanes) - 1) * count)
        if task < 0:
            return
        group, piece = task // count, pieces[1 + task % count]
        number, queue, turn = piece[0], piece[3], 0
        own_rows = orders[nodes[number].depth & 1, piece[1] : piece[2]]
        for level in range(1 + (extra_bits > 0)):
            make_room(tile, level * extra_bits)
            _fill_tile(tile, own_rows, words[level], groups, group, wide)
        histogram = histograms.slots[histograms.node_slots[number]]
        for lane in range(first_lanes[group], first_lanes[group + 1]):
            if queue >= 0:
                turn = fetch_and_add(queues[queue, lane], 0, 1)
                wait_until(control, queues[queue, lane], 1, turn)
            sums = tile[(lane - first_lanes[group]) * _LANE_CELLS << wide :]
            members = features[first_features[lane] : first_features[lane + 1]]
            _drain_lane(sums, members, histogram, wide, turn == 0)
            if queue >= 0:
                fetch_and_add(queues[queue, lane], 1, 1)
