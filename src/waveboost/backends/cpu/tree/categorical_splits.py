"""The best set of one categorical feature's bins to send left. Twin of categorical_search.cu."""

from typing import Any

import numpy as np

from waveboost.backends.cpu.runtime.compiler import helper
from waveboost.backends.cpu.tree.formulas import Parent, estimated_rows, random_choice, split_gain


@helper
def _order_ends(rules: Any, parent: Parent, cells: np.ndarray, ratios: np.ndarray, ends: np.ndarray) -> int:
    """List the first bins from each end of the order by ratio, then bin. Return how many may go left."""
    kept, most = 0, min(rules.max_categories, ends.shape[1])
    for category in range(1, len(cells) // 2):
        weight = cells[2 * category + 1] * parent.hessian_unit + rules.category_smoothing
        if estimated_rows(parent, cells[2 * category + 1]) < rules.category_smoothing or not weight > 0:
            continue
        ratios[category] = ratio = np.float32(cells[2 * category] * parent.gradient_unit / weight)
        for end in range(2):
            at = min(kept, most)
            while at > 0 and (ratio < ratios[ends[end, at - 1]]) != end:
                if at < most:
                    ends[end, at] = ends[end, at - 1]
                at -= 1
            if at < most:
                ends[end, at] = category
        kept += 1
    return int(min(most, (kept + 1) // 2))


@helper
def _grow_from_end(
    rules: Any, parent: Parent, cells: np.ndarray, order: np.ndarray, only: int
) -> tuple[float, int, int, int]:
    """The best gain, the size of its set, and its sums."""
    best = (0.0, 0, 0, 0)
    gradient = hessian = rows = last_evaluated = 0
    for at in range(len(order)):
        gradient, hessian = gradient + cells[2 * order[at]], hessian + cells[2 * order[at] + 1]
        rows += estimated_rows(parent, cells[2 * order[at] + 1])
        if hessian < parent.least_hessian or rows < rules.min_rows:
            continue
        too_few_remain = parent.rows - rows < max(rules.min_rows, rules.min_group_rows)
        if too_few_remain or parent.hessian - hessian < parent.least_hessian:
            break
        if rows - last_evaluated >= rules.min_group_rows:
            last_evaluated = rows
            gain = split_gain(rules, parent, gradient, hessian, rules.l2 + rules.category_l2, 0)
            if gain > best[0] and (only < 0 or at == only):
                best = (gain, at + 1, gradient, hessian)
    return best


@helper
def _try_each_alone(rules: Any, parent: Parent, cells: np.ndarray, only: int) -> tuple[float, int, int, int]:
    """The best gain, its bin, and its sums."""
    best = (0.0, 0, 0, 0)
    for category in range(1, len(cells) // 2):
        gradient, hessian = cells[2 * category], cells[2 * category + 1]
        rows = estimated_rows(parent, hessian)
        if min(rows, parent.rows - rows) < rules.min_rows:
            continue
        if min(hessian, parent.hessian - hessian) >= parent.least_hessian and (
            only < 0 or category == only + 1
        ):
            gain = split_gain(rules, parent, gradient, hessian, rules.l2, 0)
            if gain > best[0]:
                best = (gain, category, gradient, hessian)
    return best


@helper
def best_set(
    rules: Any,
    parent: Parent,
    node: Any,
    position: int,
    cells: np.ndarray,
    ratios: np.ndarray,
    ends: np.ndarray,
) -> tuple[float, int, int, int, int]:
    """The best gain, the end that lists the bins that go left, their number, and their sums."""
    one_hot = len(cells) // 2 <= rules.max_one_hot_bins
    count = len(cells) // 2 - 1 if one_hot else _order_ends(rules, parent, cells, ratios, ends)
    only = random_choice(rules, node, position, count) if rules.extra_trees else -1
    if one_hot:
        gain, ends[0, 0], gradient, hessian = _try_each_alone(rules, parent, cells, only)
        return gain, 0, 1, gradient, hessian
    low = _grow_from_end(rules, parent, cells, ends[0, :count], only)
    high = _grow_from_end(rules, parent, cells, ends[1, :count], only)
    if high[0] > low[0]:
        return high[0], 1, high[1], high[2], high[3]
    return low[0], 0, low[1], low[2], low[3]
