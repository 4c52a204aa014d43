"""The selected features' bins, laid out for building histograms.

A lane is one byte of every row: the bin of one feature, or the bins of several that have few, as the digits
of one number. A strip is a few lanes, stored row by row, so that one cache line serves them all. Features of
over 256 bins stay in their columns, and each counts as a lane and a strip after the others.
"""

from typing import NamedTuple

import numpy as np

from waveboost.backends.cpu.backend import CpuBackend
from waveboost.backends.cpu.runtime.compiler import share
from waveboost.backends.cpu.runtime.intrinsics import this_call
from waveboost.backends.cpu.runtime.memory import aligned_zeros
from waveboost.backends.cpu.runtime.spinning_pool import EVERY_PART, run_parts, team_kernel
from waveboost.backends.cpu.tree.routes import Table
from waveboost.backends.interface.growth import Selection

MOST_LANES = 32
COLUMN, BINS, FIRST_CELL = range(3)
"""What is listed of each feature."""
_LEAST_LANES = 4
_FEW_BINS = 16
_CACHED_ROWS = 100_000
"""Up to here, a strip's rows are cheap to fetch."""
_BLOCK_ROWS = 256


class Strips(NamedTuple):
    packed: np.ndarray
    """uint8 [strip][row][lane]"""
    short_columns: np.ndarray
    first_lanes: np.ndarray
    """By strip, and one past the last."""
    first_features: np.ndarray
    """By lane, and one past the last."""
    features: np.ndarray
    """In the order of the lanes, where the first feature is the highest digit."""


def _bundle(bins: list[int]) -> list[int]:
    """Where each lane starts among features that may share one."""
    starts: list[int] = []
    codes = 1
    for at, count in enumerate(bins):
        codes *= count
        if codes > 256 or not starts:
            starts.append(at)
            codes = count
    return starts


def _count_strips(lanes: int, rows: int, threads: int) -> int:
    """Wide strips fetch the fewest lines. With few rows, it matters more that each thread has its own."""
    if rows > _CACHED_ROWS:
        return -(-lanes // MOST_LANES)
    return min(-(-lanes // _LEAST_LANES), threads * -(-lanes // (MOST_LANES * threads)))


class StripPacker:
    def __init__(self, backend: CpuBackend, table: Table, rows: int) -> None:
        self._backend = backend
        self._table = table
        self._rows = rows
        self._room = np.zeros(0, np.uint8)

    def pack(self, selection: Selection) -> Strips:
        """The strips last until the next are packed."""
        stored, byte_columns, short_columns = self._table[:3]
        bins = stored["bins"][selection.active]
        kinds = (bins <= _FEW_BINS) + 2 * (bins > 256)
        positions = selection.active[kinds.argsort(kind="stable")]
        features = np.empty((len(positions), 3), np.int64)
        for field, values in enumerate((stored["column"], stored["bins"], selection.first_cells)):
            features[:, field] = values[positions]
        alone, narrow, every = np.bincount(kinds, minlength=3).cumsum().tolist()
        shared = [alone + at for at in _bundle(features[alone:narrow, BINS].tolist())]
        first_features = np.array([*range(alone), *shared, *range(narrow, every + 1)], np.int64)

        lanes = alone + len(shared)
        count = _count_strips(lanes, self._rows, self._backend.threads)
        starts = [lanes * strip // count for strip in range(count)]
        first_lanes = np.array([*starts, *range(lanes, len(first_features))], np.int64)
        packed = self._take_room(count, -(-lanes // max(count, 1)), narrow)
        strips = Strips(packed, short_columns, first_lanes, first_features, features)
        self._backend.team.run(_pack, self._backend.parts(self._rows * narrow), byte_columns, tuple(strips))
        return strips

    def _take_room(self, strips: int, lanes: int, features: int) -> np.ndarray:
        """Another round's features may need a lane each. Pages that stay untouched cost nothing."""
        size = strips * self._rows * lanes
        if len(self._room) < size:
            self._room = aligned_zeros((self._rows * (features + strips),), np.uint8)
        return self._room[:size].reshape(strips, self._rows, lanes)


@team_kernel
def _pack(part: int, parts: int, board: np.ndarray, columns: np.ndarray, strips: Strips) -> None:
    if part == EVERY_PART:
        return run_parts(board, parts, this_call())
    packed, _, first_lanes, first_features, features = strips
    begin, end = share(packed.shape[1], part, parts)
    for strip in range(len(packed)):
        for first in range(begin, end, _BLOCK_ROWS):
            block = packed[strip, first : min(first + _BLOCK_ROWS, end)]
            for lane in range(first_lanes[strip], first_lanes[strip + 1]):
                place = np.uint64(lane - first_lanes[strip])
                column = columns[features[first_features[lane], COLUMN], first:]
                for row in range(len(block)):
                    block[row, place] = column[row]
                for feature in range(first_features[lane] + 1, first_features[lane + 1]):
                    column, bins = columns[features[feature, COLUMN], first:], features[feature, BINS]
                    for row in range(len(block)):
                        block[row, place] = block[row, place] * bins + column[row]
    return None
