"""The rows of the training stage: each task's heartbeats, and at last its result.

Ranks notice a frozen peer, but none is left to when all freeze, or when there is only one. Spark notices only
a frozen executor, and its idle timeout for workers sends SIGTERM, which a stopped process does not act on.
But the driver learns how many rows a running stage has shuffled, so a task keeps writing some. A local master
does not report those, and there a file serves.
"""

import os
import pickle
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from typing import Any, TypeVar

import pyarrow as pa
from pyspark import SparkContext
from pyspark.sql import DataFrame

Value = TypeVar("Value")

SCHEMA = "result binary, padding binary"
PERIOD_SECONDS = 2.0
_DEFAULT_BUFFER_BYTES = 65536
_OWN_SHUFFLES = "sort", "tungsten-sort", "org.apache.spark.shuffle.sort.sortshufflemanager"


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


def with_heartbeats(work: Callable[[], object], local_file: str | None) -> Iterator[pa.RecordBatch]:
    """A task's output, which ends with the result of `work`."""
    # The worker writes through a buffer that it does not flush, so each heartbeat pushes out the last one.
    heartbeat = _row(b"", bytes(int(os.environ.get("SPARK_BUFFER_SIZE", _DEFAULT_BUFFER_BYTES))))
    outcome = in_background(work)
    while not wait([outcome], PERIOD_SECONDS).done:
        if local_file:
            os.utime(local_file)
        yield heartbeat
    yield _row(pickle.dumps(outcome.result()), b"")


def _row(result: bytes, padding: bytes) -> pa.RecordBatch:
    return pa.record_batch({"result": [result], "padding": [padding]})


def is_local(context: SparkContext) -> bool:
    return bool(context._jsc.sc().isLocal())


def are_reported(context: SparkContext) -> bool:
    """Only the writer that Spark's own shuffle uses for few partitions is known to count row by row."""
    setting = context.getConf().get
    is_own = setting("spark.shuffle.manager", "sort").lower() in _OWN_SHUFFLES
    return is_local(context) or (is_own and int(setting("spark.shuffle.sort.bypassMergeThreshold", "1")) > 0)


class Output:
    """The results of a barrier stage. Making it may already run the stages that lie before."""

    def __init__(self, stage: DataFrame) -> None:
        self._session = stage.sparkSession
        self._encoder = self._session._jvm.org.apache.spark.sql.Encoders.BINARY()
        # As an RDD, since a query's optimizer or a plugin may drop or batch the heartbeats before a shuffle.
        self._rows = getattr(stage.select("result")._jdf, "as")(self._encoder).javaRDD()
        self.rdd_id: int = self._rows.id()

    def collect(self) -> list[Any]:
        """Runs as a query, since the session can interrupt only those."""
        shuffled = self._rows.repartition(1).rdd()  # Spark retries a barrier stage only if a shuffle follows.
        query = self._session._jsparkSession.createDataset(shuffled, self._encoder).toDF()
        rows = DataFrame(query, self._session).where("length(value) > 0").collect()
        return [pickle.loads(row.value) for row in rows]
