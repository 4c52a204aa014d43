"""Which slot of the pool holds each node's histogram.

A new histogram takes the lowest slot that no node can need again. So a tree touches a fraction of the pool,
the same as the last tree did, and finds it in the cache. `slots` are each node's home, and each slot's owner
and need.
"""

from typing import Any

import numpy as np

from waveboost.backends.cpu.runtime.compiler import helper

_UNWANTED, _WAITING, _IN_USE = range(3)


@helper
def settle(slots: Any, number: int, slot: int) -> None:
    homes, owners, needs = slots
    homes[number], owners[slot], needs[slot] = slot, number, _IN_USE


@helper
def has_histogram(slots: Any, number: int) -> bool:
    return bool(slots[1][slots[0][number]] == number)


@helper
def mark_waiting(slots: Any, nodes: np.ndarray, pops: np.ndarray) -> None:
    """More nodes only lengthen the queue, so one that is not among the pops will never be split."""
    homes, _, needs = slots
    for slot in range(len(needs)):
        needs[slot] = _UNWANTED
    for number in pops:
        if nodes[number].left == 0 and has_histogram(slots, number):
            needs[homes[number]] = _WAITING


@helper
def find_homes(slots: Any, built: np.ndarray) -> None:
    """A small pool may have to take them from waiting nodes. It always has room for a wave."""
    needs, housed = slots[2], 0
    for need in range(_IN_USE):
        for slot in range(len(needs)):
            if housed < len(built) and needs[slot] == need:
                settle(slots, built[housed], slot)
                housed += 1
