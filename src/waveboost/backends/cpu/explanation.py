"""Exact SHAP values by quadrature. `model.quadrature` derives the steps and describes the arrays.

All rows take the same steps, so the innermost loops run over a block of rows, in vector registers.
"""

import numpy as np

from waveboost.backends.cpu.backend import CpuBackend, CpuOperations
from waveboost.backends.cpu.forest import RawRows, clear_entries, gather, goes_right, rows_of
from waveboost.backends.cpu.runtime.compiler import helper, kernel, share
from waveboost.backends.interface.explanation import Explainer, ExplanationOperations
from waveboost.model.forest import COLUMN_SHIFT
from waveboost.model.quadrature import (
    ENTER,
    LOWEST_SPLIT,
    OFF_PATH,
    POINTS,
    STEP_SHIFT,
    TURN,
    WENT_LEFT,
    ShapPlan,
)
from waveboost.structs.chunks import Chunk

_BLOCK_CELLS = 2**20
_BLOCK_ROWS = 64


class CpuExplainer(Explainer):
    """`Explainer` on the CPU."""

    def __init__(self, backend: CpuBackend, plan: ShapPlan) -> None:
        self._backend = backend
        self._plan = plan

    def contributions(self, places: np.ndarray, width: int, chunk: Chunk) -> np.ndarray:
        plan, splits = self._plan, self._plan.splits
        contributions = np.zeros((chunk.count, len(plan.means), width))
        contributions[:, :, -1] = plan.means
        row_cells = len(splits.features) * (1 + len(plan.means)) + plan.depth * 2 * POINTS
        block_rows = min(max(_BLOCK_CELLS // row_cells, 1), _BLOCK_ROWS, chunk.count)
        parts = min(self._backend.parts(chunk.count * len(plan.unknown) * POINTS), chunk.count)
        reading = rows_of(chunk), block_rows, splits.features, splits.columns, splits.category_sets
        walking = plan.passes, plan.steps, plan.nodes, plan.unknown, plan.depth
        self._backend.run(_explain, parts, *reading, *walking, plan.unit, places, contributions)
        return contributions.reshape(chunk.count, -1)


@kernel
def _explain(
    part: int,
    parts: int,
    rows: RawRows,
    block_rows: int,
    features: np.ndarray,
    columns: np.ndarray,
    category_sets: np.ndarray,
    passes: np.ndarray,
    steps: np.ndarray,
    nodes: np.ndarray,
    unknown: np.ndarray,
    depth: int,
    unit: float,
    places: np.ndarray,
    contributions: np.ndarray,
) -> None:
    row_count, outputs, _ = contributions.shape
    block = np.zeros((len(features), block_rows))
    totals = np.zeros((outputs, len(features), block_rows), np.int64)
    # By depth. A split leaves its mean one level up, in the place of a left or a right child.
    ways = np.zeros((depth, block_rows), np.uint8)
    taken = np.zeros((depth, block_rows))
    reach = np.zeros((depth + 1, POINTS, block_rows))
    means = np.zeros((depth + 1, 2, POINTS, block_rows))
    sides = np.zeros(depth + 1, np.int64)
    sums = np.zeros(block_rows)

    start, stop = share(row_count, part, parts)
    for first in range(start, stop, block_rows):
        count = min(block_rows, stop - first)
        gather(rows, first, count, features, columns, block)
        for traversal in passes:
            for point in range(POINTS):
                _fill(reach[0, point], traversal["weights"][point], count)
            for step in steps[traversal["first_step"] : traversal["end_step"]]:
                kind, split = step & 3, step >> STEP_SHIFT
                node, probabilities = nodes[split], unknown[traversal["unknown_offset"] + split]
                level, column = node["depth"], node["rule"] >> COLUMN_SHIFT
                if kind == ENTER or kind == LOWEST_SPLIT:  # noqa: SIM109 (Numba compiles `in` slowly)
                    _decide(node, block[column], category_sets, count, ways, taken[level])
                    for point in range(POINTS):
                        _fill(means[level + 1, 0, point], node["left_value"], count)
                        _fill(means[level + 1, 1, point], node["right_value"], count)
                if kind <= TURN:
                    sides[level + 1] = kind
                    _pass_down(node, kind, probabilities, taken[level], reach[level], count, reach[level + 1])
                    continue
                mean = means[level, sides[level]]
                _pass_up(node, probabilities, taken[level], reach[level], means[level + 1], count, mean, sums)
                own = totals[traversal["output"], column]
                for row in range(count):
                    own[row] += np.int64(sums[row])
        _write(totals, unit, places, contributions[first : first + count])
        clear_entries(rows, first, count, columns, block)


@helper
def _fill(target: np.ndarray, value: float, count: int) -> None:
    for row in range(count):
        target[row] = value


@helper
def _decide(
    node: np.void,
    values: np.ndarray,
    category_sets: np.ndarray,
    count: int,
    ways: np.ndarray,
    taken: np.ndarray,
) -> None:
    threshold, rule, left_share = node["threshold"], node["rule"], node["left_share"]
    own = ways[node["depth"]]
    for row in range(count):
        own[row] = WENT_LEFT + goes_right(values[row], threshold, rule, category_sets)
    if node["earlier_depth"] >= 0:
        earlier, way = ways[node["earlier_depth"]], node["earlier_way"]
        for row in range(count):
            own[row] *= earlier[row] == way
    for row in range(count):
        taken[row] = left_share if own[row] == OFF_PATH else np.float64(own[row] == WENT_LEFT)


@helper
def _pass_down(
    node: np.void,
    kind: int,
    unknown: np.ndarray,
    taken: np.ndarray,
    reach: np.ndarray,
    count: int,
    below: np.ndarray,
) -> None:
    left_share = node["left_share"]
    for point in range(POINTS):
        probability, source, target = unknown[point], reach[point], below[point]
        for row in range(count):
            left_probability = taken[row] + probability * (left_share - taken[row])
            target[row] = source[row] * (left_probability if kind == ENTER else 1 - left_probability)


@helper
def _pass_up(
    node: np.void,
    unknown: np.ndarray,
    taken: np.ndarray,
    reach: np.ndarray,
    children: np.ndarray,
    count: int,
    mean: np.ndarray,
    sums: np.ndarray,
) -> None:
    """The split's mean from its children's, and in `sums` what it adds to its feature."""
    left_share = node["left_share"]
    _fill(sums, 0.0, count)
    for point in range(POINTS):
        probability, source, target = unknown[point], reach[point], mean[point]
        left, right = children[0, point], children[1, point]
        for row in range(count):
            difference = left[row] - right[row]
            sums[row] += source[row] * (probability * (1 - probability)) * difference
            target[row] = right[row] + (taken[row] + probability * (left_share - taken[row])) * difference
    for row in range(count):
        sums[row] *= taken[row] - left_share


@helper
def _write(totals: np.ndarray, unit: float, places: np.ndarray, contributions: np.ndarray) -> None:
    """Move a block's totals out, and leave them zero."""
    for row in range(len(contributions)):
        for output in range(len(totals)):
            for column in range(len(places)):
                contributions[row, output, places[column]] = totals[output, column, row] * unit
                totals[output, column, row] = 0


class CpuExplanation(CpuOperations, ExplanationOperations):
    """`ExplanationOperations` on the CPU."""

    def explainer(self, plan: ShapPlan) -> Explainer:
        return CpuExplainer(self.backend, plan)
