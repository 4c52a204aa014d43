"""A second process that kills a frozen task, which Spark then runs again.

Ranks notice a frozen peer, but none is left to when all freeze, or when there is only one. Spark notices only
a frozen executor. This file is also that process's program, so it imports nothing of waveboost.
"""

import os
import select
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_MOST_BEAT_SECONDS = 1.0


@contextmanager
def killed_if_frozen(seconds: float) -> Iterator[None]:
    """Within the block, this process is killed if its threads stand still for this long."""
    command, ended = [sys.executable, "-I", "-S", __file__, str(os.getpid()), str(seconds)], threading.Event()
    # In a session of its own, so that stopping our process group does not stop it too.
    with subprocess.Popen(command, bufsize=0, stdin=subprocess.PIPE, start_new_session=True) as watchdog:

        def beat() -> None:
            assert watchdog.stdin is not None
            with suppress(BrokenPipeError):
                while not ended.wait(min(_MOST_BEAT_SECONDS, seconds / 4)):
                    watchdog.stdin.write(b".")

        heartbeat = threading.Thread(target=beat, name="waveboost-heartbeat", daemon=True)
        heartbeat.start()
        try:
            yield
        finally:
            ended.set()
            heartbeat.join()
            watchdog.kill()  # A forked child may hold the pipe open.


def _watch(parent: int, seconds: float) -> None:
    while select.select([sys.stdin], [], [], min(seconds, threading.TIMEOUT_MAX))[0]:
        if not os.read(sys.stdin.fileno(), 4096):
            return
    if os.getppid() == parent:
        print(f"waveboost ends worker {parent}, which has been frozen for {seconds:g} s.", file=sys.stderr)
        os.kill(parent, signal.SIGKILL)


if __name__ == "__main__":
    _watch(int(sys.argv[1]), float(sys.argv[2]))
