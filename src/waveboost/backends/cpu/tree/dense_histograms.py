"""Building the histograms of a wave's listed children, from dense rows.

A histogram is int64 [cell][gradient, hessian], flattened. Node i has `histograms[homes[i]]`.
"""

from typing import Any

import numpy as np

from waveboost.backends.cpu.backend import CpuBackend
from waveboost.backends.cpu.runtime.compiler import helper, share
from waveboost.backends.cpu.runtime.intrinsics import add_pair, fetch_and_add, prefetch, this_call
from waveboost.backends.cpu.runtime.memory import aligned_zeros
from waveboost.backends.cpu.runtime.spinning_pool import (
    EVERY_PART,
    next_task,
    run_parts,
    team_kernel,
    wait_until,
)
from waveboost.backends.cpu.tree.feature_groups import BINS, COLUMN, FIRST_CELL, MOST_LANES, StripPacker
from waveboost.backends.cpu.tree.quantize import expanded
from waveboost.backends.cpu.tree.routes import Table
from waveboost.backends.interface.growth import Selection
from waveboost.backends.interface.records import MAX_INT_ROWS, MAX_JOBS

_LANE_CELLS = 264  # Not a power of two, or the same bin of every feature would compete for one cache set.
_TASKS = 8
"""For each thread, so that all finish together."""
_LEAST_PIECE_ROWS = 8192
_AHEAD = np.uint64(16)
_TWO = np.uint64(2)


class DenseHistograms:
    """A task sums one strip over a piece of one node's rows, in a tile that stays in the cache."""

    def __init__(self, backend: CpuBackend, table: Table, rows: int) -> None:
        self._team = backend.team
        self._most_cuts = rows // _LEAST_PIECE_ROWS
        self._pieces = np.empty((1 + 2 * MAX_JOBS + self._most_cuts, 4), np.int64)
        self._packer = StripPacker(backend, table, rows)
        cells = max(MOST_LANES * _LANE_CELLS, int(table[0]["bins"].max(initial=0)) + 7 & -8)
        self._tiles = aligned_zeros((backend.threads, 2 * cells), np.int64)

    def select(self, selection: Selection) -> None:
        strips = self._packer.pack(selection)
        queues = np.empty((self._most_cuts, len(strips.first_features), 2), np.int64)
        self._setting = *strips, self._tiles, self._pieces, queues

    def build(self, parts: int, nodes: Any, built: np.ndarray, rows: int, wide: bool, store: Any) -> None:
        self._team.run(_build_dense, parts, self._setting, nodes, built, rows, wide, store)


@helper
def _rows_of_a_piece(strips: Any, rows: int, parts: int) -> int:
    """No fewer than keeps every thread busy, nor more than a narrow tile can sum."""
    packed, shorts = len(strips[0]), len(strips[2]) - 1 - len(strips[0])
    even_share = rows * max(1, packed + shorts // 8) // (_TASKS * (parts - 1) + 1) + 1
    return int(min(max(even_share, _LEAST_PIECE_ROWS), MAX_INT_ROWS))


@helper
def _cut_into_pieces(
    nodes: np.ndarray, built: np.ndarray, most: int, pieces: np.ndarray, queues: np.ndarray
) -> None:
    """List their number, and then each piece's node, its range in the order, and its queues or -1."""
    count = queue = 0
    for number in built:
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
def _add_word(tile: np.ndarray, cell: Any, word: int, wide: bool) -> None:
    """A narrow tile holds compacted words, and a wide one gradients and hessians in turn."""
    if wide:
        gradient, hessian = expanded(word)
        add_pair(tile, _TWO * cell, gradient, hessian)
    else:
        tile[cell] += word


@helper
def _add_strip(
    tile: np.ndarray, rows: np.ndarray, words: np.ndarray, strip: np.ndarray, lanes: int, wide: bool
) -> None:
    """A loop over all the lanes would be too long for the compiler to unroll, so they go four at a time."""
    last, width = np.uint64(len(rows) - 1), np.uint64(strip.shape[1])
    for at in range(np.uint64(len(rows))):
        coming = rows[min(at + _AHEAD, last)]
        prefetch(strip, coming * width)
        prefetch(strip, coming * width + np.uint64(lanes - 1))
        prefetch(words, coming)
        codes, word = strip[rows[at]], words[rows[at]]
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
    tile: np.ndarray, rows: np.ndarray, words: np.ndarray, strips: Any, strip: int, wide: bool
) -> None:
    packed, short_columns, first_lanes, first_features, features = strips
    lanes = first_lanes[strip + 1] - first_lanes[strip]
    if strip >= len(packed):
        column = short_columns[features[first_features[first_lanes[strip]], COLUMN]]
        for at in range(len(rows)):
            _add_word(tile, np.uint64(column[rows[at]]), words[rows[at]], wide)
    elif wide:  # Each constant gets a loop of its own.
        _add_strip(tile, rows, words, packed[strip], lanes, True)
    else:
        _add_strip(tile, rows, words, packed[strip], lanes, False)


@helper
def _drain(sums: np.ndarray, cells: np.ndarray, wide: bool, fresh: bool) -> None:
    """Move the start of `sums` into one feature's cells, which are `fresh` if they hold nothing yet."""
    if wide:
        for at in range(len(cells)):
            cells[at], sums[at] = sums[at] + (0 if fresh else cells[at]), 0
        return
    for cell in range(np.uint64(len(cells) // 2)):
        (gradient, hessian), sums[cell] = expanded(sums[cell]), 0
        first, second = _TWO * cell, _TWO * cell + np.uint64(1)
        cells[first] = gradient + (0 if fresh else cells[first])
        cells[second] = hessian + (0 if fresh else cells[second])


@helper
def _drain_highest_digit(sums: np.ndarray, cells: np.ndarray, rest: Any, wide: bool, fresh: bool) -> None:
    """Add up the `rest` codes of each bin for one feature's cells, and leave the sums of the lower digits."""
    size = rest << wide
    for digit in range(len(cells) // 2):
        own, even, odd = sums[digit * size :], 0, 0
        for at in range(np.uint64(size)):
            value, own[at] = own[at], 0
            sums[at] += value
            even, odd = odd, even + value  # In a wide tile, the gradients and the hessians.
        gradient, hessian = (even, odd) if wide else expanded(even + odd)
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


@team_kernel
def _build_dense(
    part: int,
    parts: int,
    board: np.ndarray,
    setting: Any,
    nodes: np.ndarray,
    built: np.ndarray,
    rows: int,
    wide: bool,
    store: Any,
) -> None:
    """Tiles are zero between tasks.

    The pieces of a node take turns at each lane: `queues` counts those that came and those that left.
    """
    strips, (tiles, pieces, queues) = setting[:5], setting[5:]
    if part == EVERY_PART:
        _cut_into_pieces(nodes, built, _rows_of_a_piece(strips, rows, parts), pieces, queues)
        return run_parts(board, parts, this_call())
    orders, words, homes, histograms = store
    (first_lanes, first_features, features), tile, count = strips[2:], tiles[part], pieces[0, 0]
    while True:
        task = next_task(board, part, parts, (len(first_lanes) - 1) * count)
        if task < 0:
            return None
        strip, piece = task // count, pieces[1 + task % count]
        number, queue, turn = piece[0], piece[3], 0
        _fill_tile(tile, orders[nodes[number].depth & 1, piece[1] : piece[2]], words, strips, strip, wide)
        histogram = histograms[homes[number]]
        for lane in range(first_lanes[strip], first_lanes[strip + 1]):
            if queue >= 0:
                turn = fetch_and_add(queues[queue, lane], 0, 1)
                wait_until(board, queues[queue, lane], 1, turn)
            sums = tile[(lane - first_lanes[strip]) * _LANE_CELLS << wide :]
            members = features[first_features[lane] : first_features[lane + 1]]
            _drain_lane(sums, members, histogram, wide, turn == 0)
            if queue >= 0:
                fetch_and_add(queues[queue, lane], 1, 1)
