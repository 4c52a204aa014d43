"""Bin edges from a sample, by LightGBM's rules. Twin of kernels/binning/edges.cu.

Each feature's sampled values are one sorted segment, so a position in it is a running count, and a search
finds each cut without a visit to every value.
"""

import math
from itertools import pairwise
from typing import Any

import numpy as np

from waveboost.backends.cpu.backend import CpuOperations
from waveboost.backends.cpu.runtime.compiler import helper, kernel, share
from waveboost.backends.interface.edges import EdgeOperations
from waveboost.structs.bin_tables import ZERO_LIMIT, EdgeRules, EdgeSummary

_TRANSPOSED_CELLS = 2**16
_LEAST_COUNTED, _SLOT_BITS = 8192, 12
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)
"""Of Fibonacci hashing."""


def _copy_share(part: int, parts: int, source: np.ndarray, target: np.ndarray) -> None:
    step = max(64, _TRANSPOSED_CELLS // len(source))
    for start in range(part * step, source.shape[1], parts * step):
        target[:, start : start + step] = source[:, start : start + step]


def _sort_share(part: int, parts: int, values: np.ndarray, segments: list[tuple[int, int]]) -> None:
    for start, stop in segments[part::parts]:
        if stop - start < _LEAST_COUNTED or not _sort_by_counting(values[start:stop]):
            values[start:stop].sort()


def _sort_by_counting(values: np.ndarray) -> bool:
    """Returns False unless they have few distinct values, which it sorts far sooner than comparisons do."""
    bits = values.view(f"u{values.itemsize}")
    keys, counts = np.zeros(1 << _SLOT_BITS, bits.dtype), np.zeros(1 << _SLOT_BITS, np.int64)
    if not _count_distinct(bits, keys, counts):
        return False
    [slots] = counts.nonzero()
    slots = slots[keys[slots].view(values.dtype).argsort()]
    bits[:] = keys[slots].repeat(counts[slots])
    return True


@kernel
def _count_distinct(bits: np.ndarray, keys: np.ndarray, counts: np.ndarray) -> bool:
    """In a hash table, until a quarter of it is full."""
    room, last = len(keys) // 4, np.uint64(len(keys) - 1)
    for key in bits:
        slot = np.uint64(key) * _GOLDEN_RATIO >> np.uint64(64 - _SLOT_BITS)
        while counts[slot] and keys[slot] != key:
            slot = (slot + np.uint64(1)) & last
        if counts[slot] == 0:
            keys[slot], room = key, room - 1
            if room < 0:
                return False
        counts[slot] += 1
    return True


@helper
def _first_above(values: np.ndarray, begin: int, end: int, limit: float) -> int:
    """The first position whose value is above the limit, or NaN."""
    while begin < end:
        middle = (begin + end) >> 1
        if values[middle] <= limit:
            begin = middle + 1
        else:
            end = middle
    return begin


@helper
def _run_end(values: np.ndarray, at: int, end: int) -> int:
    """The end of the run of equal values that holds a position. Most runs are one value long."""
    if at + 1 == end or values[at + 1] != values[at]:
        return at + 1
    return _first_above(values, at + 1, end, np.float64(values[at]))


@helper
def _next_heavy(values: np.ndarray, at: int, end: int, length: int) -> int:
    """The start of the next run of at least this length, or the end."""
    while at + length <= end:
        last = at + length - 1
        if values[at] == values[last]:
            return at
        if values[last - 1] == values[last]:
            last = _first_above(values, at, last, np.nextafter(np.float64(values[last]), -np.inf))
        at = last
    return end


@helper
def _cut_every_value(
    values: np.ndarray, begin: int, end: int, min_data_in_bin: int, cuts: np.ndarray, count: int
) -> int:
    while begin + min_data_in_bin < end:
        begin = _run_end(values, begin + min_data_in_bin - 1, end)
        if begin < end:
            cuts[count] = begin
            count += 1
    return count


@helper
def _cut_evenly(values: np.ndarray, begin: int, end: int, bins: int, cuts: np.ndarray, count: int) -> int:
    """Each heavy value gets a bin, and the light ones share the rest."""
    heavy_length = (end - begin + bins - 1) // bins
    light_values, light_bins = end - begin, bins
    heavy = at = _next_heavy(values, begin, end, heavy_length)
    while at < end:
        after = _run_end(values, at, end)
        light_values, light_bins = light_values - (after - at), light_bins - 1
        at = _next_heavy(values, after, end, heavy_length)
    target = light_values / light_bins
    for _ in range(bins - 1):
        before_heavy = heavy - begin
        if before_heavy >= max(1.0, target if heavy == end else target * 0.5):
            cut = _run_end(values, begin + math.ceil(target) - 1, end) if before_heavy >= target else heavy
            light_values, light_bins = light_values - (cut - begin), light_bins - 1
            target = light_values / light_bins if light_bins > 0 else np.inf
        elif heavy < end:
            cut = _run_end(values, heavy, end)
            light_values -= before_heavy
            heavy = _next_heavy(values, cut, end, heavy_length)
        else:
            break
        if cut == end:
            break
        cuts[count] = begin = cut
        count += 1
    return count


@helper
def _cut_side(
    values: np.ndarray, begin: int, end: int, bins: int, min_data_in_bin: int, cuts: np.ndarray, count: int
) -> int:
    """Append the positions at which the values of one sign are cut, and return the new count."""
    at, distinct = begin, 0
    while at < end and distinct < bins:
        at, distinct = _run_end(values, at, end), distinct + 1
    if at == end:
        return _cut_every_value(values, begin, end, min_data_in_bin, cuts, count)
    return _cut_evenly(values, begin, end, max(1, min(bins, (end - begin) // min_data_in_bin)), cuts, count)


@helper
def _edge_between(low: float, high: float) -> float:
    """The next double above the midpoint, but below `high` even when that is infinite or adjacent."""
    return min(np.nextafter(low * 0.5 + high * 0.5, np.inf), np.nextafter(high, -np.inf))


@helper
def _summarize(
    values: np.ndarray,
    max_bin: int,
    sample_count: int,
    min_data_in_bin: int,
    nan_has_bin: bool,
    edges: np.ndarray,
    summary: np.ndarray,
) -> None:
    origin: Any = np.int64(0)  # For a literal, Numba would compile each helper once more.
    numbers = _first_above(values, origin, len(values), np.inf)
    negatives = _first_above(values, origin, numbers, -ZERO_LIMIT)
    first_positive = _first_above(values, negatives, numbers, ZERO_LIMIT)
    nans = len(values) - numbers if nan_has_bin else 0
    nonzeros = negatives + numbers - first_positive
    zeros = sample_count - nans - nonzeros
    bins = max_bin - (nans > 0)
    balance = min(nans, sample_count - nans) if nans > 0 else -1
    count = origin
    for side in range(2):
        begin, end = (first_positive, numbers) if side else (0, negatives)
        if begin == end or bins - 1 - count < 1:
            continue
        own_bins = bins - 1 - count if side else max(1, int(negatives / nonzeros * (bins - 1)))
        # The cut next to zero comes last for the negatives, and first for the positives.
        first = count
        count = _cut_side(values, begin, end, own_bins, min_data_in_bin, edges, first + side) + 1 - side
        next_to_zero = first if side else count - 1
        edges[next_to_zero] = begin if side else end
        for at in range(first, count):
            cut = int(edges[at])
            below = cut - begin + side * (negatives + zeros)
            balance = max(balance, min(below, sample_count - below))
            if at == next_to_zero:
                edges[at] = ZERO_LIMIT if side else -ZERO_LIMIT
            else:
                edges[at] = _edge_between(np.float64(values[cut - 1]), np.float64(values[cut]))
    edges[count] = np.inf
    summary[EdgeSummary.EDGE_COUNT.value] = count + 1
    summary[EdgeSummary.NAN_COUNT.value] = nans
    summary[EdgeSummary.BALANCE.value] = balance
    has_positives = first_positive < numbers
    summary[EdgeSummary.LOWEST.value] = values[0] if negatives or (has_positives and not zeros) else 0.0
    summary[EdgeSummary.HIGHEST.value] = (
        values[numbers - 1] if has_positives or (negatives and not zeros) else 0.0
    )


@kernel
def _find_edges(
    part: int,
    parts: int,
    values: np.ndarray,
    starts: np.ndarray,
    max_bins: np.ndarray,
    edge_starts: np.ndarray,
    sample_count: int,
    min_data_in_bin: int,
    nan_has_bin: bool,
    edges: np.ndarray,
    summaries: np.ndarray,
) -> None:
    first, last = share(len(max_bins), part, parts)
    for feature in range(first, last):
        segment = values[starts[feature] : starts[feature + 1]]
        own_edges = edges[edge_starts[feature] : edge_starts[feature + 1]]
        _summarize(
            segment,
            max_bins[feature],
            sample_count,
            min_data_in_bin,
            nan_has_bin,
            own_edges,
            summaries[feature],
        )


class CpuEdges(CpuOperations, EdgeOperations):
    """`EdgeOperations` on the CPU."""

    sample_bytes = 128 * 2**20

    def prepare(self) -> None:
        """Numba compiles each kernel when it is first called."""

    def copy_columns(self, values: np.ndarray, by_column: bool, columns: np.ndarray, first_row: int) -> None:
        source = values if by_column else values.T
        target = columns[:, first_row : first_row + source.shape[1]]
        self.backend.run(_copy_share, self.backend.parts(values.size, 250_000), source, target)

    def sort_segments(self, values: np.ndarray, starts: np.ndarray) -> None:
        segments = list(pairwise(starts.tolist()))
        # Threads would spend their time on the GIL, not on short segments.
        parts = self.backend.parts(len(values), 50_000) if len(values) > 2000 * len(segments) else 1
        self.backend.run(_sort_share, parts, values, segments)

    def find_edges(
        self,
        values: np.ndarray,
        starts: np.ndarray,
        max_bins: np.ndarray,
        edge_starts: np.ndarray,
        rules: EdgeRules,
    ) -> tuple[np.ndarray, np.ndarray]:
        edges = np.empty(edge_starts[-1])
        summaries = np.empty((len(max_bins), len(EdgeSummary)))
        parts = self.backend.parts(len(edges), 10_000)
        self.backend.run(_find_edges, parts, values, starts, max_bins, edge_starts, *rules, edges, summaries)
        return edges, summaries
