"""Letting the threads of small fits take turns at driving their GPUs.

Such a fit is mostly Python, and gives up the interpreter's lock in each of its short calls to CuPy and NumPy.
Several at once would pass the interpreter from core to core thousands of times a fit. So a thread waits for a
turn, and keeps it until it must wait for its GPU. Nothing depends on a turn but speed, so nobody waits for
one that has gone on too long.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from waveboost.backends.cuda.runtime.handles import Event

MOST_ROWS = 2**17
"""The calls on a larger table are long enough to run side by side."""
_LONGEST_TURN_SECONDS = 0.1
_LONGEST_WAIT_SECONDS = 0.5
"""However many threads are ahead."""
_SHORT_WAIT_SECONDS = 2e-3
"""The steps that set up a fit end within this. Passing the turn on for each would cost more."""


class _Turn:
    """One thread's place in the queue, from when it asks until it gives the turn up."""

    def __init__(self) -> None:
        self.due = time.monotonic() + _LONGEST_WAIT_SECONDS + _LONGEST_TURN_SECONDS
        """When the next thread stops waiting for it."""
        self.lock = threading.Lock()
        self.lock.acquire()

    def begin_after(self, earlier: "_Turn") -> None:
        deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
        # In steps, since `earlier` becomes due sooner when it begins.
        while (left := min(earlier.due, deadline) - time.monotonic()) > 0:
            if earlier.lock.acquire(timeout=min(left, _LONGEST_TURN_SECONDS)):
                break
        self.due = time.monotonic() + _LONGEST_TURN_SECONDS


class _Own(threading.local):
    turn: _Turn | None = None
    keeps_turn = False


class Turns:
    """A fair lock that passes to the next thread, and only to that one, when its holder is slow."""

    def __init__(self) -> None:
        self._own, self._last = _Own(), _Turn()
        self._last.lock.release()
        self._contended_until = 0.0

    @property
    def is_held(self) -> bool:
        """Whether the calling thread has the turn."""
        return self._own.turn is not None

    @property
    def is_contended(self) -> bool:
        """Whether a thread has lately had to wait."""
        return time.monotonic() < self._contended_until

    @contextmanager
    def kept(self) -> Iterator[None]:
        """In this block the thread keeps a turn between its uses of a GPU, so no slow code may lie there."""
        outer, self._own.keeps_turn = self._own.keeps_turn, True
        try:
            yield
        finally:
            self._own.keeps_turn = outer
            self.end_use()

    def take(self) -> bool:
        """Wait for the turn, or for another if a kept one is overdue. Returns whether the thread had none."""
        turn = self._own.turn
        if turn is None or (self._own.keeps_turn and time.monotonic() > turn.due):
            self.give_up()
            self._queue()
        return turn is None

    def _queue(self) -> None:
        turn = _Turn()
        earlier, self._last = self._last, turn
        if earlier.lock.locked() and time.monotonic() < earlier.due:
            self._contended_until = time.monotonic() + _LONGEST_WAIT_SECONDS
        try:
            turn.begin_after(earlier)
        except BaseException:
            turn.lock.release()
            raise
        self._own.turn = turn

    def end_use(self) -> None:
        """Follows a `take` that began a turn."""
        if not self._own.keeps_turn:
            self.give_up()

    def give_up(self) -> bool:
        """Returns whether the thread had the turn."""
        turn, self._own.turn = self._own.turn, None
        if turn is not None:
            turn.lock.release()
        return turn is not None

    def wait_for(self, event: Event) -> None:
        """For one that is likely to come soon, before which a contended turn is not passed on."""
        late = time.monotonic() + _SHORT_WAIT_SECONDS
        while self.is_held and self.is_contended and time.monotonic() < late:
            if event.done:
                return
        self.pass_until(event)

    def pass_until(self, event: Event) -> None:
        """Wait for an event, while other threads have their turns."""
        if event.done:
            return
        had_turn = self.give_up()
        event.synchronize()
        if had_turn:
            self.take()


TURNS = Turns()
