"""Letting the threads of small fits take turns at driving their GPUs.

Such a fit is mostly Python, and gives up the interpreter's lock in each of its short calls to CuPy and NumPy.
Several at once would pass the interpreter from core to core thousands of times a fit. So a thread waits for a
turn, and keeps it until it must wait for its GPU. Nothing depends on a turn but speed, so nobody waits for
one that has gone on too long.
"""

import threading
import time

from waveboost.backends.cuda.runtime.handles import Event

MOST_ROWS = 2**17
"""The calls on a larger table are long enough to run side by side."""
_LONGEST_SECONDS = 0.03
_LONGEST_WAIT_SECONDS = 0.25
"""The lock is not fair, so a thread could be passed over again and again."""
_SHORT_WAIT_SECONDS = 2e-4
"""Passing the turn to another thread and back would take longer."""


class _Own(threading.local):
    has_turn = False


class Turns:
    """A lock that only holds the others back while its holder is quick."""

    def __init__(self) -> None:
        self._lock, self._own = threading.Lock(), _Own()
        self._due = 0.0
        """When the present turn should have ended."""

    def take(self) -> bool:
        """Returns whether this began a turn: the thread may have one, or may have to go on without."""
        if self._own.has_turn:
            return False
        deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
        while not self._lock.acquire(timeout=max(min(self._due, deadline) - time.monotonic(), 0)):
            if time.monotonic() >= min(self._due, deadline):
                return False
        self._due, self._own.has_turn = time.monotonic() + _LONGEST_SECONDS, True
        return True

    def give_up(self) -> bool:
        """Returns whether the thread had the turn."""
        had_turn, self._own.has_turn = self._own.has_turn, False
        if had_turn:
            self._lock.release()
        return had_turn

    def wait_for(self, event: Event) -> None:
        late = time.monotonic() + _SHORT_WAIT_SECONDS
        while self._own.has_turn and time.monotonic() < late:
            if event.done:
                return
        had_turn = self.give_up()
        event.synchronize()
        if had_turn:
            self.take()


TURNS = Turns()
