"""Waiting for a GPU in few polls, each of which costs the host as much as queuing a rank's tree."""

import time
from collections import defaultdict
from collections.abc import Callable

_SHARE = 0.85
_SHORTEST_SLEEP, _LONGEST_SLEEP = 1e-4, 0.05
_WAITS_A_TREE = 16


class WaitTimes:
    """Sleeps through most of a wait, judged by the same wait after each of the last two trees began."""

    def __init__(self) -> None:
        self._seconds: defaultdict[int, tuple[float, float]] = defaultdict(lambda: (0.0, 0.0))
        self._turn = 0

    def begin_tree(self) -> None:
        self._turn = 0

    def wait(self, is_done: Callable[[], bool], poll_until: Callable[[Callable[[], bool]], None]) -> None:
        self._turn = turn = min(self._turn + 1, _WAITS_A_TREE)
        earlier, start = self._seconds[turn], time.monotonic()
        if (expected := _SHARE * min(earlier)) > _SHORTEST_SLEEP and not is_done():
            time.sleep(min(expected, _LONGEST_SLEEP))
        has_overslept = is_done()
        poll_until(is_done)
        self._seconds[turn] = earlier[1], (time.monotonic() - start) * (_SHARE if has_overslept else 1)
