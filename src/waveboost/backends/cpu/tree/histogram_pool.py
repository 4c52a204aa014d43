"""Assigning the pool's slots to the nodes' histograms.

A new histogram takes the lowest slot that no node can need again. So a tree touches a fraction of the pool,
the same as the last tree did, and finds it in the cache.
"""

import numpy as np

from waveboost.backends.cpu.runtime.compiler import helper
from waveboost.backends.cpu.tree.records import SlotTable

_UNWANTED, _WAITING, _IN_USE = range(3)


@helper
def assign_slot(slots: SlotTable, number: int, slot: int) -> None:
    node_slots, owners, states = slots
    node_slots[number], owners[slot], states[slot] = slot, number, _IN_USE


@helper
def has_histogram(slots: SlotTable, number: int) -> bool:
    return bool(slots.owners[slots.node_slots[number]] == number)


@helper
def mark_waiting(slots: SlotTable, nodes: np.ndarray, pops: np.ndarray) -> None:
    """Keep the slots of popped nodes that are not yet split, and free the rest: those will never be split."""
    node_slots, _, states = slots
    for slot in range(len(states)):
        states[slot] = _UNWANTED
    for number in pops:
        if nodes[number].left == 0 and has_histogram(slots, number):
            states[node_slots[number]] = _WAITING


@helper
def assign_slots(slots: SlotTable, built: np.ndarray) -> None:
    """Give each node a free slot, or else that of a waiting node. The pool always has room for a wave."""
    states, assigned = slots.states, 0
    for state in range(_IN_USE):
        for slot in range(len(states)):
            if assigned < len(built) and states[slot] == state:
                assign_slot(slots, built[assigned], slot)
                assigned += 1
