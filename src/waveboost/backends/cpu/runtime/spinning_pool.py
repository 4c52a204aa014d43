"""A thread pool whose workers join a kernel within microseconds, because they poll for it outside Python.

Handing work to a thread through Python takes the GIL, which costs more than a whole wave of a small tree.
So the caller publishes a call in the pool's control block, an int64 array, and runs parts of it like any
worker. It never depends on a worker turning up. Workers exit after about a millisecond without work.

Each thread prefers the part with its own number, and each part its own share of the tasks. So a thread
meets the same data in call after call, and finds it in its own cache.

Calls can be recorded and repeated without Python, as those of a CUDA graph are.
"""

import ctypes
import operator
import os
import sys
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, ParamSpec

import numpy as np

from waveboost.backends.cpu.runtime.compiler import helper, kernel, share
from waveboost.backends.cpu.runtime.intrinsics import (
    CAN_PAUSE,
    atomic_exchange,
    atomic_load,
    call_address,
    call_saved,
    fetch_and_add,
    load_word,
    pause,
)
from waveboost.backends.cpu.runtime.memory import aligned_zeros
from waveboost.backends.cpu.runtime.saved_calls import SAVED_CALL_WORDS, ParallelKernel
from waveboost.utils.threads import core_count, submit

__all__ = ["ParallelKernel", "Recording", "SpinningPool", "next_task", "next_ticket", "wait_until"]

Arguments = ParamSpec("Arguments")

# The control block's fields. Those that different threads write are a cache line apart.
_LINE = 16
_OPEN_PARTS, _PARTS, _SAVED_CALL, _DONE_PARTS, _EXITS, _YIELD = 0, 1, 2, 16, 32, 33
# Then a line for each thread, and for the part of the same number.
_CLAIMED, _TAKEN_TASKS, _EMPTIED_SHARES, _IS_RUNNING = 48, 49, 50, 51

_POLLS_A_YIELD = 200 if CAN_PAUSE else 8000
"""How often a waiting thread polls before it offers its core to others."""
_IDLE_YIELDS = 250
"""How often an idle worker does so before it exits."""


@helper
def next_ticket(control: np.ndarray) -> int:
    """The next of 0, 1, 2 and so on, among all the parts of a call that does not use `next_task`."""
    return fetch_and_add(control, _TAKEN_TASKS, 1)


@helper
def next_task(control: np.ndarray, part: int, parts: int, tasks: int) -> int:
    """One of `tasks` that no part of this call has had, or -1. Those of the part's own share come first."""
    emptied = _EMPTIED_SHARES + _LINE * part
    while control[emptied] < parts:
        owner = (part + control[emptied]) % parts
        (begin, end), taken = share(tasks, owner, parts), _TAKEN_TASKS + _LINE * owner
        if begin + atomic_load(control, taken) < end:  # Looking leaves the line in its owner's cache.
            task = begin + fetch_and_add(control, taken, 1)
            if task < end:
                return int(task)
        control[emptied] += 1
    return -1


@helper
def _back_off(control: np.ndarray, polls: int) -> int:
    pause()
    if polls % _POLLS_A_YIELD == _POLLS_A_YIELD - 1:
        call_address(control[_YIELD])
    return polls + 1


@helper
def wait_until(control: np.ndarray, counters: np.ndarray, index: int, value: int) -> None:
    polls = 0
    while atomic_load(counters, index) != value:
        polls = _back_off(control, polls)


@helper
def _run_a_part(control: np.ndarray, thread: int) -> bool:
    """Run one part of the published call, and return whether any was open."""
    if atomic_load(control, _OPEN_PARTS) <= 0:
        return False
    if thread < atomic_load(control, _PARTS) and fetch_and_add(control, _OPEN_PARTS, -1) > 0:
        part = thread % control[_PARTS]  # The call may be a later one than that which was loaded above.
        while atomic_exchange(control, _CLAIMED + _LINE * part, 1):
            part = (part + 1) % control[_PARTS]
        call_saved(control[_SAVED_CALL], part, control[_PARTS])
        fetch_and_add(control, _DONE_PARTS, 1)
    return True


@helper
def _run_parts(control: np.ndarray, parts: int, saved_call: int) -> None:
    """Publish a call, take part in it, and return when all its parts are done."""
    for line in range(0, _LINE * parts, _LINE):
        control[_CLAIMED + line] = control[_TAKEN_TASKS + line] = control[_EMPTIED_SHARES + line] = 0
    control[_SAVED_CALL], control[_PARTS], control[_DONE_PARTS] = saved_call, parts, 0
    atomic_exchange(control, _OPEN_PARTS, parts)
    while _run_a_part(control, 0):
        pass
    wait_until(control, control, _DONE_PARTS, parts)


@kernel
def _run_once(control: np.ndarray, parts: int, saved_call: int) -> None:
    _run_parts(control, parts, saved_call)


@kernel
def _work(control: np.ndarray, thread: int, idle_yields: int) -> None:
    """A worker's whole life."""
    polls = 0
    while polls < idle_yields * _POLLS_A_YIELD:
        polls = 0 if _run_a_part(control, thread) else _back_off(control, polls)
    atomic_exchange(control, _IS_RUNNING + _LINE * thread, 0)
    fetch_and_add(control, _EXITS, 1)


@kernel
def _repeat(control: np.ndarray, calls: np.ndarray, until: int, first: int, threads: int, exits: int) -> int:
    """Make the calls in turn, from the `first`, until a turn ends with the word at `until` set.

    Each is the addresses of a saved call and of its parts. Returns -1, or a call that lacks workers.
    """
    turns = 0
    while turns == 0 or not load_word(until):
        for at in range(0 if turns else first, len(calls)):
            parts = load_word(calls[at, 1])
            lacks_workers = parts > 1 and (parts > threads or atomic_load(control, _EXITS) != exits)
            if lacks_workers and (turns or at > first):
                return at
            if parts:
                _run_parts(control, parts, calls[at, 0])
        turns += 1
    return -1


def _yield_address() -> int:
    """The address of the system's function that offers the core to another thread."""
    if sys.platform == "win32":
        function = ctypes.windll.kernel32.SwitchToThread
    else:
        function = ctypes.CDLL(None).sched_yield
    return ctypes.cast(function, ctypes.c_void_p).value or 0


class RecordedCall(NamedTuple):
    """A saved call, with the arrays that it points to."""

    saved: np.ndarray
    parts: np.ndarray
    arguments: tuple[object, ...]


class Recording:
    """Calls for `SpinningPool.repeat`, and the one int64 that they set when they are done."""

    def __init__(self, calls: list[RecordedCall], until: np.ndarray) -> None:
        self.calls, self._until, self.flag_address = calls, until, until.ctypes.data
        self.addresses = np.array([(call.saved.ctypes.data, call.parts.ctypes.data) for call in calls])


class SpinningPool:
    """Runs parallel kernels on up to `threads` threads, of which the caller is the first.

    One thread at a time may use it.
    """

    def __init__(self, threads: int) -> None:
        self._control = aligned_zeros((_CLAIMED + _LINE * threads,), np.int64)
        self._control[_YIELD] = _yield_address()
        self._process_id = self._started = self._exits = 0
        self._latest: dict[object, tuple[tuple[object, ...], np.ndarray, int]] = {}
        """By kernel: the arguments of its latest call, that call, and its address."""
        self._recorded: list[RecordedCall] | None = None

    def run(
        self,
        function: ParallelKernel[Arguments],
        parts: int | np.ndarray,
        *arguments: Arguments.args,
        **_: Arguments.kwargs,
    ) -> None:
        """Run every part, side by side. There are no more parts than threads, and there may be none.

        An array of one int64 lets an earlier kernel of the same recording choose their number.
        """
        if self._recorded is not None:
            call = RecordedCall(np.empty(SAVED_CALL_WORDS, np.int64), np.asarray(parts, np.int64), arguments)
            function.save(call.saved, self._control, arguments)
            self._recorded.append(call)
        elif count := parts if isinstance(parts, int) else parts.item():
            if count > 1:
                self._start_workers(count)
            _run_once(self._control, count, self._saved(function, arguments))

    def _saved(self, function: ParallelKernel[Arguments], arguments: tuple[object, ...]) -> int:
        """A call's address. Most kernels get the same objects round after round, so it is there already."""
        latest = self._latest.get(function)
        if latest is None or not all(map(operator.is_, arguments, latest[0])):
            saved = np.empty(SAVED_CALL_WORDS, np.int64)
            latest = self._latest[function] = arguments, saved, function.save(saved, self._control, arguments)
        return latest[2]

    def record(self, steps: Callable[[], None], until: np.ndarray) -> Recording:
        """The calls of `run` that `steps` make, none of which runs now."""
        calls: list[RecordedCall] = []
        self._recorded = calls
        try:
            steps()
        finally:
            self._recorded = None
        return Recording(calls, until)

    def repeat(self, recording: Recording) -> None:
        """Run a recording again and again, until it is done."""
        at, flag = 0, recording.flag_address
        while at >= 0:
            if (parts := recording.calls[at].parts.item()) > 1:
                self._start_workers(parts)
            at = _repeat(self._control, recording.addresses, flag, at, self._started, self._exits)

    def _start_workers(self, threads: int) -> None:
        control = self._control
        if self._process_id != os.getpid():  # At first, and after a fork, which leaves the workers behind.
            _work(control, 0, 0)  # Compiles here, where an error is seen.
            self._process_id, control[_IS_RUNNING::_LINE] = os.getpid(), 0
        exits = control.item(_EXITS)
        if threads <= self._started and exits == self._exits:
            return
        for thread in range(1, threads):
            if not control.item(_IS_RUNNING + _LINE * thread):
                control[_IS_RUNNING + _LINE * thread] = 1
                # Not the back end's executor, whose tasks would queue behind busy workers.
                submit("waveboost-spinning", core_count(), partial(_work, control, thread, _IDLE_YIELDS))
        self._started, self._exits = threads, exits
