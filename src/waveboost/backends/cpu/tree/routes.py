"""Sending rows left or right at a split. Twin of routes.cuh."""

import numpy as np

from waveboost.backends.cpu.runtime.compiler import helper
from waveboost.backends.cpu.runtime.intrinsics import CAN_PERMUTE, copy_permuted
from waveboost.backends.cpu.tree.records import BinnedTable, Candidate, Feature
from waveboost.structs.rows import BinnedRows

BLOCK_ROWS = 8192
"""The most rows that `divide` takes."""
_SKEW = 336
"""A load waits for a recent store whose address differs by a multiple of 4,096 bytes."""
_EIGHT = np.uint64(8)
_BITS = np.arange(256)[:, np.newaxis] >> np.arange(8) & 1
_SET_LANES = _BITS.sum(axis=1).astype(np.uint8)
_SET_LANES_FIRST = np.argsort(-_BITS, kind="stable").astype(np.uint32)
"""By a mask of eight bits."""


def table_of(rows: BinnedRows, features: np.ndarray) -> BinnedTable:
    sparse = np.zeros(0, np.int64), np.zeros(0, np.int32), np.zeros(0, np.uint16)
    if rows.sparse is not None:
        sparse = rows.sparse.row_starts, rows.sparse.features, rows.sparse.bins
    return BinnedTable(features, rows.byte_columns, rows.short_columns, *sparse)


def new_scratch(threads: int) -> np.ndarray:
    """For each thread, the `sides` of `divide`."""
    return np.empty((threads, 3, BLOCK_ROWS + _SKEW), np.uint32)


@helper
def _sparse_bin(table: BinnedTable, position: int, row: int) -> int:
    features, _, _, row_starts, entry_features, entry_bins = table
    low, high = row_starts[row], row_starts[row + 1]
    while low < high:
        middle = (low + high) >> 1
        if entry_features[middle] == position:
            return entry_bins[middle]
        if entry_features[middle] < position:
            low = middle + 1
        else:
            high = middle
    return features[position].zero_bin


@helper
def _read_bins(table: BinnedTable, position: int, rows: np.ndarray, bins: np.ndarray) -> None:
    """Of a sparse table, or of a feature with over 256 bins."""
    feature = table.features[position]
    if len(table.row_starts):
        for at in range(len(rows)):
            bins[at] = _sparse_bin(table, position, rows[at])
    else:
        shorts = table.short_columns[feature.column]
        for at in range(len(rows)):
            bins[at] = shorts[rows[at]]


@helper
def _turn_bins(feature: Feature, split: Candidate, members: np.ndarray, bins: np.ndarray) -> None:
    """Replace each bin with 1 if it goes right, and else 0."""
    if feature.category_slot >= 0:
        for at in range(len(bins)):
            bins[at] = ~members[np.uint32(bins[at] >> 5)] >> (bins[at] & 31) & 1
        return
    threshold, missing_bin, missing_turn = split.threshold, feature.missing_bin, split.default_left == 0
    for at in range(len(bins)):
        found = np.int32(bins[at])
        bins[at] = missing_turn if found == missing_bin else found > threshold


@helper
def _list_by_eights(rows: np.ndarray, column: np.ndarray, turns: np.ndarray, sides: np.ndarray) -> np.uint64:
    """Eight rows go to each list as one vector, those of its own side first. Returns how many went right."""
    left_rows, right_rows, rights = sides[0], sides[1], np.uint64(0)
    for vector in range(np.uint64(len(rows) // 8)):
        first, mask = vector * _EIGHT, np.uint64(0)
        for lane in range(_EIGHT):
            mask |= np.uint64(turns[column[rows[first + lane]]]) << lane
        copy_permuted(right_rows, rights, rows, first, _SET_LANES_FIRST[mask])
        copy_permuted(left_rows, first - rights, rows, first, _SET_LANES_FIRST[mask ^ np.uint64(255)])
        rights += _SET_LANES[mask]
    return rights


@helper
def _list_sides(
    rows: np.ndarray, column: np.ndarray, turns: np.ndarray, sides: np.ndarray, by_bin: bool
) -> int:
    left_rows, right_rows, listed, rights = sides[0], sides[1], np.uint64(0), np.uint64(0)
    if CAN_PERMUTE and by_bin:
        listed, rights = np.uint64(len(rows) & -8), _list_by_eights(rows, column, turns, sides)
    for at in range(listed, np.uint64(len(rows))):
        row = rows[at]
        left_rows[at - rights] = right_rows[rights] = row
        rights += turns[np.uint64(column[row]) if by_bin else at]
    return len(rows) - int(np.int64(rights))


@helper
def divide(
    table: BinnedTable, split: Candidate, members: np.ndarray, rows: np.ndarray, sides: np.ndarray
) -> int:
    """List the rows that go left in `sides[0]` and the others in `sides[1]`. Return how many go left.

    `split` is a `Candidate` or a `Split`, and `members` its set of categories. Nothing branches on a row's
    side, which no processor could predict.
    """
    feature = table.features[split.feature]
    is_byte = feature.bins <= 256 and len(table.row_starts) == 0
    turns = sides[2, : feature.bins if is_byte else len(rows)]
    if is_byte:  # A turn for each bin spares a pass over the rows.
        for at in range(len(turns)):
            turns[at] = at
    else:
        _read_bins(table, split.feature, rows, turns)
    _turn_bins(feature, split, members, turns)
    column = table.byte_columns[feature.column if is_byte else 0]
    if is_byte:  # Each constant gets loops of its own.
        return _list_sides(rows, column, turns, sides, True)
    return _list_sides(rows, column, turns, sides, False)


@helper
def copy_rows(target: np.ndarray, source: np.ndarray) -> None:
    for at in range(len(source)):
        target[at] = source[at]
