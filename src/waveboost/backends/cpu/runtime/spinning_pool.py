"""Threads that join a kernel within microseconds, since they wait for it outside Python.

Starting a part through Python takes the GIL, which costs more than a whole wave of a small tree. So the
caller enters a `team_kernel` alone, with `EVERY_PART`, and posts that call on a board. It then takes parts
like any member, so it never depends on one turning up. Members leave after about a millisecond without work.

Each thread prefers the part with its seat's number, and each part its own share of the tasks. So a thread
meets the same data in call after call, and finds it in its own cache.
"""

import ctypes
import os
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from waveboost.backends.cpu.runtime.compiler import Function, helper, kernel, share
from waveboost.backends.cpu.runtime.intrinsics import (
    CAN_PAUSE,
    call_address,
    exchange,
    fetch_and_add,
    observe,
    pause,
    repeat_call,
)
from waveboost.backends.cpu.runtime.memory import aligned_zeros
from waveboost.utils.threads import core_count, submit

EVERY_PART = -1
# The places on a board. Those that different threads write are a line apart.
_LINE = 16
_OPEN_PARTS, _PARTS, _ROUTINE, _ARGUMENTS, _DONE_PARTS, _DEPARTURES, _YIELD = 0, 1, 2, 3, 16, 32, 33
# Then a line for each seat, and for the part of the same number.
_CLAIMED, _TAKEN_TASKS, _EMPTIED_SHARES, _OCCUPIED = 48, 49, 50, 51
_LOOKS = 200 if CAN_PAUSE else 8000
"""How often a waiting thread looks before it offers its core to others."""
_PATIENCE = 250
"""How many times an idle member does so before it leaves."""


def team_kernel(function: Function) -> Function:
    """A kernel of `(part, parts, board, ...)` that allocates nothing. It begins:

        if part == EVERY_PART:
            return run_parts(board, parts, this_call())

    What that branch does before or after `run_parts` is done once, by the caller alone.
    """
    return kernel(function, allocates=False)


@helper
def take_ticket(board: np.ndarray) -> Any:
    """The next of 0, 1, 2 and so on, among all the parts of a call that does not use `next_task`."""
    return fetch_and_add(board, _TAKEN_TASKS, 1)


@helper
def next_task(board: np.ndarray, part: int, parts: int, tasks: int) -> int:
    """One of `tasks` that no part of this call has had, or -1. Those of the part's own share come first."""
    emptied = _EMPTIED_SHARES + _LINE * part
    while board[emptied] < parts:
        owner = (part + board[emptied]) % parts
        (begin, end), taken = share(tasks, owner, parts), _TAKEN_TASKS + _LINE * owner
        if begin + observe(board, taken) < end:  # Looking leaves the line in its owner's cache.
            task = begin + fetch_and_add(board, taken, 1)
            if task < end:
                return int(task)
        board[emptied] += 1
    return -1


@helper
def _rest(board: np.ndarray, looks: int) -> int:
    pause()
    if looks % _LOOKS == _LOOKS - 1:
        call_address(board[_YIELD])
    return looks + 1


@helper
def wait_until(board: np.ndarray, counters: np.ndarray, index: int, value: int) -> None:
    looks = 0
    while observe(counters, index) != value:
        looks = _rest(board, looks)


@helper
def _run_a_part(board: np.ndarray, seat: int) -> bool:
    """Return whether there was one."""
    if observe(board, _OPEN_PARTS) <= 0:
        return False
    if seat < observe(board, _PARTS) and fetch_and_add(board, _OPEN_PARTS, -1) > 0:
        part = seat % board[_PARTS]  # The call may be a later one than that which was observed.
        while exchange(board, _CLAIMED + _LINE * part, 1):
            part = (part + 1) % board[_PARTS]
        repeat_call(board[_ROUTINE], board[_ARGUMENTS], part)
        fetch_and_add(board, _DONE_PARTS, 1)
    return True


@helper
def run_parts(board: np.ndarray, parts: int, call: tuple[int, int]) -> None:
    for line in range(0, _LINE * parts, _LINE):
        board[_CLAIMED + line] = board[_TAKEN_TASKS + line] = board[_EMPTIED_SHARES + line] = 0
    board[_ROUTINE], board[_ARGUMENTS] = call
    board[_PARTS], board[_DONE_PARTS] = parts, 0
    exchange(board, _OPEN_PARTS, parts)
    while _run_a_part(board, 0):
        pass
    wait_until(board, board, _DONE_PARTS, parts)


@kernel
def _serve(board: np.ndarray, seat: int, patience: int) -> None:
    looks = 0
    while looks < patience * _LOOKS:
        looks = 0 if _run_a_part(board, seat) else _rest(board, looks)
    exchange(board, _OCCUPIED + _LINE * seat, 0)
    fetch_and_add(board, _DEPARTURES, 1)


def _yield_function() -> Any:
    if sys.platform == "win32":
        return ctypes.windll.kernel32.SwitchToThread
    return ctypes.CDLL(None).sched_yield


class Team:
    """One thread at a time may call `run`. It has the first of the seats."""

    def __init__(self, seats: int) -> None:
        self._board = aligned_zeros((_CLAIMED + _LINE * seats,), np.int64)
        self._board[_YIELD] = ctypes.cast(_yield_function(), ctypes.c_void_p).value or 0
        self._process_id = self._filled_seats = self._departures = 0

    def run(self, function: Callable[..., Any], parts: int, *arguments: Any) -> Any:
        """Call a `team_kernel` for every part, side by side. There are no more parts than seats."""
        if parts > 1:
            self._gather(parts)
        return function(EVERY_PART, parts, self._board, *arguments)

    def _gather(self, seats: int) -> None:
        board = self._board
        if self._process_id != os.getpid():  # At first, and after a fork, which leaves the members behind.
            _serve(board, 0, 0)  # Compiles here, where an error is seen.
            self._process_id, board[_OCCUPIED::_LINE] = os.getpid(), 0
        departures = board.item(_DEPARTURES)
        if seats <= self._filled_seats and departures == self._departures:
            return
        for seat in range(1, seats):
            if not board.item(_OCCUPIED + _LINE * seat):
                board[_OCCUPIED + _LINE * seat] = 1
                # Not the back end's pool, whose tasks would queue behind the members of a busy team.
                submit("waveboost-team", core_count(), partial(_serve, board, seat, _PATIENCE))
        self._filled_seats, self._departures = seats, departures
