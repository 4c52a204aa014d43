"""The process's pools of threads."""

import os
import threading
from collections.abc import Callable
from concurrent import futures
from functools import cache
from typing import TypeVar

Result = TypeVar("Result")


@cache
def _pool(name: str, size: int, process_id: int) -> futures.Executor:
    """One for each process: a forked child has none of its parent's threads."""
    return futures.ThreadPoolExecutor(size, thread_name_prefix=name)


def _run_into(future: futures.Future[Result], task: Callable[[], Result]) -> None:
    try:
        future.set_result(task())
    except BaseException as error:
        future.set_exception(error)


def submit(pool: str, size: int, task: Callable[[], Result]) -> futures.Future[Result]:
    """Python shuts its pools down when the main thread ends. From then on, each task gets a new thread."""
    try:
        return _pool(pool, size, os.getpid()).submit(task)
    except RuntimeError as error:
        if "shutdown" not in str(error):
            raise
    future: futures.Future[Result] = futures.Future()
    threading.Thread(target=_run_into, args=(future, task), name=pool).start()
    return future


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
