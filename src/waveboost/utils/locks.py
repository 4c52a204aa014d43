"""A lock over what rank threads share, whose holder may freeze like any other rank."""

import threading
from collections.abc import Callable
from contextvars import ContextVar

_PLAIN_SECONDS = 0.1

interruptible_wait: ContextVar[Callable[[Callable[[], bool]], None] | None] = ContextVar("wait", default=None)
"""How a rank thread waits for a condition: it answers the other ranks, and gives up at `time_out`."""


class RankLock:
    """A reentrant lock. A rank thread that waits for it still hears of other ranks' failures."""

    def __init__(self) -> None:
        self._lock = threading.RLock()

    def __enter__(self) -> None:
        wait_until = interruptible_wait.get()
        if wait_until is None:
            self._lock.acquire()
        elif not self._lock.acquire(timeout=_PLAIN_SECONDS):
            wait_until(lambda: self._lock.acquire(timeout=_PLAIN_SECONDS))

    def __exit__(self, *exception: object) -> None:
        self._lock.release()
