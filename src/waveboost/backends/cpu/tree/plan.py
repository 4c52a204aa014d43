"""Choosing each wave's splits, by replaying the best-first queue over the nodes known so far.

The tree is the same whatever is chosen, so this need not choose as plan.cu does.
"""

import numpy as np

from waveboost.backends.cpu.math.hashing import hash64
from waveboost.backends.cpu.runtime.compiler import helper, kernel
from waveboost.backends.cpu.runtime.spinning_pool import ParallelKernel
from waveboost.backends.cpu.tree.formulas import clipped, leaf_value, parent_of, side_value, true_gain
from waveboost.backends.cpu.tree.histogram_pool import assign_slot, assign_slots, has_histogram, mark_waiting
from waveboost.backends.cpu.tree.parallelism import size_dividing, size_histograms
from waveboost.backends.cpu.tree.records import (
    BestSplits,
    Feature,
    Node,
    Rules,
    Scale,
    SlotTable,
    WaveLists,
)
from waveboost.backends.interface.records import BUILT, NO_HISTOGRAM, SUBTRACTED

_DEFERRAL = 0.9
"""Nodes below this share of the last tree's weakest gain wait until the others are done."""
_REACH = 2 / 3
"""A wave takes this share of the unconfirmed pops at most, since their children often displace the rest."""


@kernel
def plant_root(
    all_rules: np.ndarray,
    scales: np.ndarray,
    waves: np.ndarray,
    nodes: np.ndarray,
    built: np.ndarray,
    sums: np.ndarray,
    path: np.uint64,
    slots: SlotTable,
) -> int:
    """Initialise the root from the sums that `quantize` left, and return its rows."""
    root, wave = nodes[0], waves[0]
    root.gradient = root.hessian = root.own_rows = root.left = 0
    for part in range(len(sums)):
        root.gradient += sums[part, 0]
        root.hessian += sums[part, 1]
        root.own_rows += sums[part, 2]
    root.path, root.l2, root.output, root.lower, root.upper = path, all_rules[0].l2, 0.0, -1e300, 1e300
    root.parent, root.source = -1, BUILT
    root.rows = root.own_rows
    assign_slot(slots, 0, 0)
    wave.nodes = wave.built = 1
    wave.first_child = wave.number = wave.finished = built[0] = 0
    size_histograms(wave, nodes, built)
    wave.searching_parts *= scales[0].finite
    return int(root.own_rows)


@helper
def _key_of(node: Node) -> np.uint64:
    """A node's priority in the best-first queue. Of equal gains, the leftmost node is popped first."""
    if node.best.gain <= 0:
        return np.uint64(0)
    gain_bits = np.uint64(np.float32(node.best.gain).view(np.uint32))
    return gain_bits << np.uint64(33) | np.uint64(~node.position & (1 << 33) - 1)


@helper
def _adopt_children(nodes: np.ndarray, first_child: int, best_splits: BestSplits) -> None:
    """Give each new node the best of the threads' or ranks' candidates, and clear those."""
    bests, best_sets, sets, keys = best_splits
    for number in range(first_child, len(nodes)):
        node, child, winner = nodes[number], number - first_child, 0
        for other in range(1, len(bests)):
            mine, theirs = bests[winner, child], bests[other, child]
            if theirs.gain > mine.gain or (theirs.gain == mine.gain and theirs.feature < mine.feature):
                winner = other
        node.best = bests[winner, child]
        for searcher in range(len(bests)):
            bests[searcher, child].gain = 0
        for word in range(sets.shape[1]):
            sets[number, word] = best_sets[winner, child, word]
        if number and node.source != NO_HISTOGRAM:
            parent = nodes[node.parent]
            node.position = parent.position + (parent.rows - node.rows) * (child & 1)
        keys[0, number] = _key_of(node)
        keys[1, number] = min(keys[0, number], keys[1, node.parent]) if number else keys[0, number]


@kernel
def adopt_children(nodes: np.ndarray, first_child: int, best_splits: BestSplits) -> None:
    """`_adopt_children`, for calls from Python."""
    _adopt_children(nodes, first_child, best_splits)


@helper
def _push(heap: np.ndarray, size: int, keys: np.ndarray, number: int) -> int:
    if keys[number] == 0:
        return size
    at = size
    while at and keys[heap[(at - 1) >> 1]] < keys[number]:
        heap[at], at = heap[(at - 1) >> 1], (at - 1) >> 1
    heap[at] = number
    return size + 1


@helper
def _pop(heap: np.ndarray, size: int, keys: np.ndarray) -> int:
    top, moved, at = heap[0], heap[size - 1], 0
    while 2 * at + 1 < size - 1:
        below = 2 * at + 1
        below += below + 1 < size - 1 and keys[heap[below + 1]] > keys[heap[below]]
        if keys[heap[below]] <= keys[moved]:
            break
        heap[at], at = heap[below], below
    heap[at] = moved
    return top


@helper
def _replay(nodes: np.ndarray, keys: np.ndarray, pops: np.ndarray, heap: np.ndarray) -> tuple[int, bool]:
    """Fill `pops` as far as the queue lasts. Return their number, and whether a split was left over."""
    size, count = _push(heap, 0, keys, 0), 0
    while size and count < len(pops):
        pops[count] = number = _pop(heap, size, keys)
        size, count = size - 1, count + 1
        if nodes[number].left:
            size = _push(heap, size, keys, nodes[number].left)
            size = _push(heap, size, keys, nodes[number].left + 1)
    return count, size > 0


@helper
def _choose_wave(
    rules: Rules,
    nodes: np.ndarray,
    floors: np.ndarray,
    pops: np.ndarray,
    promising: float,
    jobs: np.ndarray,
) -> int:
    """The popped nodes not yet expanded, in order. Those below the `promising` gain wait for the others."""
    count, allowed, least, reach = 0, 0, np.uint64(0), len(pops)
    bar = np.uint64(np.float32(promising).view(np.uint32)) << np.uint64(33)
    for confirmed in range(len(pops)):
        number = pops[confirmed]
        if nodes[number].left:
            continue
        if count == 0:
            # An expansion stays in reserve for each unconfirmed pop, which caps them at 3 * max_splits.
            allowed = min(rules.max_jobs, max(1, 2 * rules.max_splits + confirmed - len(nodes) // 2))
            least = bar if floors[number] >= bar else least
            if rules.max_splits < (1 << min(rules.max_depth, 20)) - 1:  # Else nothing is ever displaced.
                reach = confirmed + int(_REACH * (rules.max_splits - confirmed)) + 1
        if count < allowed and floors[number] >= least and confirmed <= reach:
            jobs[count], count = number, count + 1
    return count


@helper
def _make_children(
    rules: Rules, scale: Scale, feature: Feature, nodes: np.ndarray, number: int, lists: int
) -> None:
    node = nodes[number]
    parent, best = parent_of(rules, scale, node, False), node.best
    grouped = feature.category_slot >= 0 and feature.bins > rules.max_one_hot_bins
    smaller = best.left_hessian > node.hessian - best.left_hessian
    node.output = parent.output
    for side in range(2):
        child = nodes[node.left + side]
        child.gradient = node.gradient - best.left_gradient if side else best.left_gradient
        child.hessian = node.hessian - best.left_hessian if side else best.left_hessian
        child.parent_rows, child.path = node.rows, hash64(node.path, side)
        child.l2 = rules.l2 + rules.category_l2 if grouped else rules.l2
        child.output = side_value(rules, parent, child.gradient, child.hessian, child.l2)
        child.lower, child.upper = node.lower, node.upper
        child.parent, child.depth, child.left = number, node.depth + 1, 0
        child.source = NO_HISTOGRAM if lists == 0 else BUILT if lists == 2 or side == smaller else SUBTRACTED
        child.position = node.position + side * (node.rows - 1)
    left, right = nodes[node.left], nodes[node.left + 1]
    middle = (left.output + right.output) / 2
    bounds = (right.output, left.output) if rules.loose_bounds else (middle, middle)
    if feature.monotone > 0:
        left.upper, right.lower = bounds
    if feature.monotone < 0:
        left.lower, right.upper = bounds


@helper
def _expand(
    rules: Rules,
    scale: Scale,
    features: np.ndarray,
    nodes: np.ndarray,
    jobs: np.ndarray,
    built: np.ndarray,
    slots: SlotTable,
) -> tuple[int, int]:
    """Make the jobs' children at the end of `nodes`. Return how many `built` lists, and the jobs' rows."""
    count = rows = 0
    for job in range(len(jobs)):
        node = nodes[jobs[job]]
        node.left = len(nodes) - 2 * (len(jobs) - job)
        # The smaller child's histogram is built, or both if the parent's was overwritten.
        lists = 0 if node.depth + 1 >= rules.max_depth else 1 if has_histogram(slots, jobs[job]) else 2
        _make_children(rules, scale, features[node.best.feature], nodes, jobs[job], lists)
        rows += node.own_rows
        for child in range(node.left, node.left + 2):
            if nodes[child].source == BUILT:
                built[count], count = child, count + 1
            if nodes[child].source == SUBTRACTED:  # In place, which halves the memory that a tree touches.
                assign_slot(slots, child, slots.node_slots[jobs[job]])
    assign_slots(slots, built[:count])
    return count, rows


@ParallelKernel
def plan_wave(
    part: int,
    parts: int,
    control: np.ndarray,
    all_rules: np.ndarray,
    scales: np.ndarray,
    features: np.ndarray,
    waves: np.ndarray,
    nodes: np.ndarray,
    best_splits: BestSplits,
    lists: WaveLists,
    slots: SlotTable,
) -> None:
    """In one part, expand some of the nodes, or finish the tree."""
    keys, rules, scale, wave = best_splits.keys, all_rules[0], scales[0], waves[0]
    if wave.finished:
        return
    _adopt_children(nodes[: wave.nodes], wave.first_child, best_splits)
    wave.pops, limited = _replay(nodes, keys[0], lists.pops, lists.heap)
    pops, promising = lists.pops[: wave.pops], min(wave.cutoff * _DEFERRAL * scale.gain_factor, 1e38)
    wave.jobs = _choose_wave(rules, nodes[: wave.nodes], keys[1], pops, promising, lists.jobs)
    mark_waiting(slots, nodes, pops)
    wave.first_child, wave.nodes = wave.nodes, wave.nodes + 2 * wave.jobs
    grown, jobs = nodes[: wave.nodes], lists.jobs[: wave.jobs]
    wave.built, wave.job_rows = _expand(rules, scale, features, grown, jobs, lists.built, slots)
    wave.number, wave.finished = wave.number + (wave.jobs > 0), wave.jobs == 0
    size_dividing(wave)
    if wave.finished:
        wave.cutoff = np.inf if limited else 0.0
        for number in pops:
            wave.cutoff = min(wave.cutoff, nodes[number].best.gain / scale.gain_factor)


@kernel
def prune(
    all_rules: np.ndarray,
    scales: np.ndarray,
    nodes: np.ndarray,
    floors: np.ndarray,
    pops: np.ndarray,
    numbers: np.ndarray,
    splits: np.ndarray,
    leaf_nodes: np.ndarray,
) -> None:
    """Keep the popped nodes, and number them and the leaves. A node below a leaf gets that leaf's number."""
    for number in range(len(nodes)):
        numbers[number] = -1
    for split in range(len(pops)):
        numbers[pops[split]] = split
    leaves = 0
    for number in range(len(nodes)):
        if numbers[number] < 0 and number and numbers[nodes[number].parent] < 0:
            numbers[number] = numbers[nodes[number].parent]
        elif numbers[number] < 0:
            numbers[number], leaf_nodes[leaves], leaves = ~leaves, number, leaves + 1
    for number in pops:
        node, split = nodes[number], splits[numbers[number]]
        split.feature, split.threshold, split.default_left = (
            node.best.feature,
            node.best.threshold,
            node.best.default_left,
        )
        split.left, split.right, split.depth = numbers[node.left], numbers[node.left + 1], node.depth
        split.floor, split.position, split.rows = floors[number], node.position, node.rows
        split.gain = true_gain(all_rules[0], scales[0], node)
        split.output, split.weight = node.output, node.hessian * scales[0].hessian_unit


@kernel
def copy_leaf_sums(nodes: np.ndarray, leaf_nodes: np.ndarray, sums: np.ndarray) -> None:
    for leaf in range(len(leaf_nodes)):
        node = nodes[leaf_nodes[leaf]]
        sums[3 * leaf], sums[3 * leaf + 1], sums[3 * leaf + 2] = node.gradient, node.hessian, node.own_rows


@kernel
def set_leaf_values(
    all_rules: np.ndarray,
    scales: np.ndarray,
    nodes: np.ndarray,
    leaf_nodes: np.ndarray,
    sums: np.ndarray,
    values: np.ndarray,
    leaves: np.ndarray,
) -> None:
    """Compute the leaves' values from sums of 31 bits or more, whatever the histograms held."""
    extra = float(1 << scales[0].extra_bits)
    for leaf in range(len(leaf_nodes)):
        node, rows = nodes[leaf_nodes[leaf]], sums[leaf, 2]
        gradient = sums[leaf, 0] / (extra * scales[0].gradient_factor)
        hessian = sums[leaf, 1] / (extra * scales[0].hessian_factor)
        value = (
            leaf_value(all_rules[0], gradient, hessian, node.l2, rows, nodes[node.parent].output)
            if node.depth
            else 0.0
        )
        values[leaf] = value if all_rules[0].loose_bounds else clipped(value, node.lower, node.upper)
        leaves[leaf].position, leaves[leaf].rows, leaves[leaf].weight = node.position, rows, hessian
