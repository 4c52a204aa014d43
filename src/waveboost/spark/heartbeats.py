"""The rows of the training stage: each task's heartbeats, and at last its result.

Ranks notice a frozen peer, but none is left to when all freeze, or when there is only one. Spark notices only
a frozen executor, and its idle timeout for workers sends SIGTERM, which a stopped process does not act on.
But it does tell the driver how many rows a stage has written, so a task keeps writing some.
"""

import os
import pickle
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from typing import Any, TypeVar

import pyarrow as pa
from pyspark.sql import DataFrame

Value = TypeVar("Value")

SCHEMA = "result binary, padding binary"
PERIOD_SECONDS = 2.0
_DEFAULT_BUFFER_BYTES = 65536


def in_background(work: Callable[[], Value]) -> Future[Value]:
    """In a daemon thread, since the work may never end."""
    outcome: Future[Value] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name="waveboost-task", daemon=True).start()
    return outcome


def with_heartbeats(work: Callable[[], object]) -> Iterator[pa.RecordBatch]:
    """A task's output, which ends with the result of `work`."""
    # The worker writes through a buffer that it does not flush, so each heartbeat pushes out the last one.
    heartbeat = _row(None, bytes(int(os.environ.get("SPARK_BUFFER_SIZE", _DEFAULT_BUFFER_BYTES))))
    outcome = in_background(work)
    while not wait([outcome], PERIOD_SECONDS).done:
        yield heartbeat
    yield _row(pickle.dumps(outcome.result()), None)


def _row(result: bytes | None, padding: bytes | None) -> pa.RecordBatch:
    return pa.record_batch(
        [pa.array([value], pa.binary()) for value in (result, padding)], ["result", "padding"]
    )


def collect_results(stage: DataFrame) -> list[Any]:
    """Run the stage. Spark retries a barrier stage only if a shuffle follows it."""
    # Spark would move a filter ahead of that shuffle, where the heartbeats are counted.
    rows = stage.select("result").repartition(1).collect()
    return [pickle.loads(row.result) for row in rows if row.result is not None]
