"""Building the histograms of a wave's listed children, from sparse rows."""

from typing import Any

import numpy as np

from waveboost.backends.cpu.backend import CpuBackend
from waveboost.backends.cpu.runtime.compiler import helper, share
from waveboost.backends.cpu.runtime.intrinsics import add_pair, prefetch, this_call
from waveboost.backends.cpu.runtime.spinning_pool import EVERY_PART, next_task, run_parts, team_kernel
from waveboost.backends.cpu.tree.quantize import expanded
from waveboost.backends.cpu.tree.routes import Table
from waveboost.backends.interface.growth import Selection

_AHEAD = 8


class SparseHistograms:
    """A task sums one slice of the features over all of a node's rows, so that it alone writes their cells.

    Every slice has to visit every row, so a node is sliced only as far as its share of the work demands.
    """

    def __init__(self, backend: CpuBackend, table: Table, rows: int) -> None:
        self._team = backend.team
        self._table = table
        self._row_entries = len(table[4]) // max(rows, 1) + 1

    def select(self, selection: Selection) -> None:
        active = np.append(selection.active, len(selection.first_cells))
        starts = np.append(selection.first_cells[selection.active], selection.cells)
        self._layout = selection.first_cells, active, starts

    def build(self, parts: int, nodes: Any, built: np.ndarray, rows: int, wide: bool, store: Any) -> None:
        work = nodes["own_rows"][built] * self._row_entries + self._layout[2][-1] // 2 + 1
        last_tasks = np.cumsum(-(-work * parts // work.sum()))
        self._team.run(_build_sparse, parts, self._table, self._layout, nodes, built, last_tasks, store)


@helper
def _first_at_least(values: np.ndarray, begin: int, end: int, least: int) -> int:
    """Bisect an ascending stretch, without a branch on its values. Returns `end` if all are less."""
    size = end - begin
    while size > 0:
        half = size >> 1
        begin, size = begin + (size - half & -int(values[np.uint64(begin + half)] < least)), half
    return begin


@helper
def _prefetch_entries(table: Table, rows: np.ndarray, at: int, fraction: float) -> None:
    """Start loading the entries that lie this far into the rows that will soon follow `rows[at]`."""
    row_starts, row = table[3], rows[min(at + _AHEAD, len(rows) - 1)]
    prefetch(row_starts, rows[min(at + 2 * _AHEAD, len(rows) - 1)])
    likely = row_starts[row] + int((row_starts[row + 1] - row_starts[row]) * fraction)
    prefetch(table[4], likely)
    prefetch(table[5], likely)


@helper
def _add_slice(
    histogram: np.ndarray,
    rows: np.ndarray,
    words: np.ndarray,
    table: Table,
    first_cells: np.ndarray,
    low: int,
    high: int,
) -> None:
    row_starts, features, bins = table[3], table[4], table[5]
    for at in range(len(rows)):
        _prefetch_entries(table, rows, at, low / len(first_cells))
        row = rows[at]
        (gradient, hessian), begin, end = expanded(words[row]), row_starts[row], row_starts[row + 1]
        for entry in range(
            np.uint64(_first_at_least(features, begin, end, low) if low else begin), np.uint64(end)
        ):
            if features[entry] >= high:
                break
            first_cell = first_cells[np.uint32(features[entry])]
            if first_cell >= 0:
                add_pair(histogram, 2 * (first_cell + bins[entry]), gradient, hessian)


@team_kernel
def _build_sparse(
    part: int,
    parts: int,
    board: np.ndarray,
    table: Table,
    layout: Any,
    nodes: np.ndarray,
    built: np.ndarray,
    last_tasks: np.ndarray,
    store: Any,
) -> None:
    """`last_tasks` has the slices of each built node and of those before it."""
    if part == EVERY_PART:
        return run_parts(board, parts, this_call())
    (first_cells, active, starts), (orders, words, homes, histograms) = layout, store
    while True:
        task = next_task(board, part, parts, last_tasks[-1])
        if task < 0:
            return None
        at = _first_at_least(last_tasks, 0, len(built), task + 1)
        first_task, node = last_tasks[at - 1] if at else 0, nodes[built[at]]
        begin, end = share(starts[-1], task - first_task, last_tasks[at] - first_task)
        low, high = (
            _first_at_least(starts, 0, len(starts), begin),
            _first_at_least(starts, 0, len(starts), end),
        )
        histogram = histograms[homes[built[at]]]
        for word in range(np.uint64(2 * starts[low]), np.uint64(2 * starts[high])):
            histogram[word] = 0
        rows = orders[node.depth & 1, node.list_edge : node.list_edge + node.own_rows]
        if low < high:
            _add_slice(histogram, rows, words, table, first_cells, active[low], active[high])
