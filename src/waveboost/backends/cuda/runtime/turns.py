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
_LONGEST_SECONDS = 0.06
_LONGEST_WAIT_SECONDS = 0.5
"""The lock is not fair, so a thread could be passed over again and again."""
_SHORT_WAIT_SECONDS = 2e-3
"""The steps that set up a fit end within this. Passing the turn on for each would cost more."""


class _Own(threading.local):
    has_turn = keeps_turn = False


class Turns:
    """A lock that only holds the others back while its holder is quick."""

    def __init__(self) -> None:
        self._lock, self._own = threading.Lock(), _Own()
        self._due = 0.0
        """When the present turn should have ended."""
        self._contended_until = 0.0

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
        """Returns whether this began a turn: the thread may have one, or may have to go on without."""
        if self._own.has_turn:
            if self._own.keeps_turn and time.monotonic() > self._due:
                self._own.keeps_turn = False  # Or it would take the next turn too, before any waiter wakes.
                self.give_up()
            return False
        deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
        if self._lock.locked():
            self._contended_until = deadline
        while not self._lock.acquire(timeout=max(min(self._due, deadline) - time.monotonic(), 0)):
            if time.monotonic() >= min(self._due, deadline):
                return False
        self._due, self._own.has_turn = time.monotonic() + _LONGEST_SECONDS, True
        return True

    def end_use(self) -> None:
        """Follows a `take` that began a turn."""
        if not self._own.keeps_turn:
            self.give_up()

    def give_up(self) -> bool:
        """Returns whether the thread had the turn."""
        had_turn, self._own.has_turn = self._own.has_turn, False
        if had_turn:
            self._lock.release()
        return had_turn

    def wait_for(self, event: Event) -> None:
        """For one that is likely to come soon, before which a contended turn is not passed on."""
        late = time.monotonic() + _SHORT_WAIT_SECONDS
        while self._own.has_turn and self.is_contended and time.monotonic() < late:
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
