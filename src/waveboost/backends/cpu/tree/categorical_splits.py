"""The best set of one categorical feature's bins to send left. Twin of categorical_search.cu."""

from typing import NamedTuple

import numpy as np

from waveboost.backends.cpu.runtime.compiler import helper
from waveboost.backends.cpu.tree.formulas import Parent, estimated_rows, random_choice, split_gain
from waveboost.backends.cpu.tree.records import Node, Rules


class CategorySplit(NamedTuple):
    """A set of bins that go left, and their sums."""

    gain: float
    size: int
    gradient: int
    hessian: int


@helper
def _order_ends(rules: Rules, parent: Parent, cells: np.ndarray, ratios: np.ndarray, ends: np.ndarray) -> int:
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
    rules: Rules, parent: Parent, cells: np.ndarray, order: np.ndarray, only: int
) -> CategorySplit:
    """The best prefix of `order`."""
    best = CategorySplit(0.0, 0, 0, 0)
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
            if gain > best.gain and (only < 0 or at == only):
                best = CategorySplit(gain, at + 1, gradient, hessian)
    return best


@helper
def _try_each_alone(rules: Rules, parent: Parent, cells: np.ndarray, only: int) -> tuple[CategorySplit, int]:
    """The best one-hot split, and its bin."""
    best, chosen = CategorySplit(0.0, 1, 0, 0), 0
    for category in range(1, len(cells) // 2):
        gradient, hessian = cells[2 * category], cells[2 * category + 1]
        rows = estimated_rows(parent, hessian)
        if min(rows, parent.rows - rows) < rules.min_rows:
            continue
        if min(hessian, parent.hessian - hessian) >= parent.least_hessian and (
            only < 0 or category == only + 1
        ):
            gain = split_gain(rules, parent, gradient, hessian, rules.l2, 0)
            if gain > best.gain:
                best, chosen = CategorySplit(gain, 1, gradient, hessian), category
    return best, chosen


@helper
def best_set(
    rules: Rules,
    parent: Parent,
    node: Node,
    position: int,
    cells: np.ndarray,
    ratios: np.ndarray,
    ends: np.ndarray,
) -> tuple[CategorySplit, int]:
    """The best split, and which row of `ends` starts with its bins."""
    one_hot = len(cells) // 2 <= rules.max_one_hot_bins
    count = len(cells) // 2 - 1 if one_hot else _order_ends(rules, parent, cells, ratios, ends)
    only = random_choice(rules, node, position, count) if rules.extra_trees else -1
    if one_hot:
        best, ends[0, 0] = _try_each_alone(rules, parent, cells, only)
        return best, 0
    low = _grow_from_end(rules, parent, cells, ends[0, :count], only)
    high = _grow_from_end(rules, parent, cells, ends[1, :count], only)
    return (high, 1) if high.gain > low.gain else (low, 0)
