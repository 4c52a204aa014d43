"""Dividing nodes' rows between their children, and the passes over the rows once a tree is finished.

A node's rows are a stretch of `orders[depth & 1]`, and its children's fill that stretch of the other order.
Threads take blocks of rows as they come, so the order within a node varies; integer sums do not care.
"""

import numpy as np

from waveboost.backends.cpu.runtime.compiler import kernel, share
from waveboost.backends.cpu.runtime.intrinsics import fetch_and_add
from waveboost.backends.cpu.runtime.spinning_pool import ParallelKernel, next_ticket
from waveboost.backends.cpu.tree.parallelism import LEAST_BLOCK_ROWS, size_histograms
from waveboost.backends.cpu.tree.quantize import make_room, remainders, to_31_bits
from waveboost.backends.cpu.tree.records import WaveLists
from waveboost.backends.cpu.tree.routes import BLOCK_ROWS, BinnedTable, copy_rows, divide


@ParallelKernel
def order_by_bag(
    part: int, parts: int, control: np.ndarray, in_bag: np.ndarray, sums: np.ndarray, order: np.ndarray
) -> None:
    """List the rows in the bag first and the others last. `sums` are those that `quantize` left."""
    begin, end = share(len(order), part, parts)
    inside, outside = 0, begin
    for other in range(parts):
        inside += sums[other, 2] * (other < part)
        outside += sums[other, 2] * (other >= part)
    for row in range(np.uint64(begin), np.uint64(end)):
        kept = len(in_bag) == 0 or in_bag[row] != 0
        order[np.uint64(outside + (inside - outside) * kept)] = row
        inside, outside = inside + kept, outside + 1 - kept


@ParallelKernel
def place_children(
    part: int,
    parts: int,
    control: np.ndarray,
    waves: np.ndarray,
    nodes: np.ndarray,
    lists: WaveLists,
    listed: np.ndarray,
) -> None:
    """In one part, give the jobs' children the ranges of rows that were `listed`, and clear those counts."""
    for job in range(waves[0].jobs):
        parent = nodes[lists.jobs[job]]
        for side in range(2):
            child = nodes[parent.left + side]
            child.rows = child.own_rows = listed[2 * job + side]
            child.list_edge = parent.list_edge + side * listed[2 * job]
        listed[2 * job] = listed[2 * job + 1] = 0
    size_histograms(waves[0], nodes, lists.built)


@ParallelKernel
def divide_rows(
    part: int,
    parts: int,
    control: np.ndarray,
    table: BinnedTable,
    waves: np.ndarray,
    nodes: np.ndarray,
    sets: np.ndarray,
    jobs: np.ndarray,
    orders: np.ndarray,
    listed: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """Split the rows of each node in `jobs`, and count each child's in `listed`, which starts at zero."""
    sides, task, ticket = scratch[part], 0, next_ticket(control)
    block_rows = min(max(waves[0].job_rows // parts, LEAST_BLOCK_ROWS), BLOCK_ROWS)
    for job in range(waves[0].jobs):
        node = nodes[jobs[job]]
        start, end = node.list_edge, node.list_edge + node.own_rows
        first_task, task = task, task + -(-node.own_rows // block_rows)
        while ticket < task:
            begin = start + (ticket - first_task) * block_rows
            rows = orders[node.depth & 1, begin : min(begin + block_rows, end)]
            left = divide(table, node.best, sets[jobs[job]], rows, sides)
            right, order = len(rows) - left, orders[~node.depth & 1]
            copy_rows(order[start + fetch_and_add(listed, 2 * job, left) :], sides[0, :left])
            copy_rows(order[end - right - fetch_and_add(listed, 2 * job + 1, right) :], sides[1, :right])
            ticket = next_ticket(control)


@ParallelKernel
def note_leaves(
    part: int,
    parts: int,
    control: np.ndarray,
    waves: np.ndarray,
    nodes: np.ndarray,
    numbers: np.ndarray,
    orders: np.ndarray,
    leaves: np.ndarray,
) -> None:
    """Give each row in the bag its leaf.

    A node's rows are nearly in order, so the same share of every node keeps a thread to its own cache lines.
    """
    for number in range(waves[0].nodes):
        node, leaf = nodes[number], ~numbers[number]
        if node.left == 0:
            begin, end = share(node.own_rows, part, parts)
            for row in orders[node.depth & 1, node.list_edge + begin : node.list_edge + end]:
                leaves[row] = leaf


@ParallelKernel
def sum_leaves(
    part: int,
    parts: int,
    control: np.ndarray,
    pairs: np.ndarray,
    leaves: np.ndarray,
    scales: np.ndarray,
    spare_leaf: int,
    copies: np.ndarray,
) -> None:
    """Add each row to its leaf in the part's own row of `copies`. Rows out of the bag go to a spare leaf."""
    begin, end = share(len(leaves), part, parts)
    own, gradient_factor, hessian_factor = copies[part], scales[0].gradient_factor, scales[0].hessian_factor
    for row in range(np.uint64(begin), np.uint64(end)):
        first = 3 * min(np.uint32(leaves[row]), np.uint32(spare_leaf))
        gradient = to_31_bits(pairs[row, 0], gradient_factor)
        hessian = to_31_bits(pairs[row, 1], hessian_factor)
        own[first] += gradient
        own[first + 1] += hessian
        own[first + 2] += 1
    if scales[0].extra_bits:
        for kind in range(2):
            make_room(own[kind::3], scales[0].extra_bits)
        for at in range(begin, end):
            first = 3 * min(np.uint32(leaves[at]), np.uint32(spare_leaf))
            gradient, hessian = remainders(pairs[at, 0], pairs[at, 1], scales[0])
            own[first] += gradient
            own[first + 1] += hessian


@kernel
def merge_copies(copies: np.ndarray, totals: np.ndarray) -> None:
    """Set `totals` to the sum of the starts of the threads' copies, and clear those for the next time."""
    for at in range(len(totals)):
        totals[at] = 0
    for copy in copies:
        for at in range(len(totals)):
            totals[at], copy[at] = totals[at] + copy[at], 0
