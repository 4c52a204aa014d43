"""The driver's side of a fit: it checks that a barrier stage can run, runs it, and watches it."""

import pickle
import re
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import pyarrow as pa
from py4j.protocol import Py4JJavaError
from pyspark import SparkContext
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame
from pyspark.sql.pandas.types import to_arrow_schema

from waveboost.errors import ClusterError, InputError
from waveboost.spark.task import REPORT_SCHEMA, Job, Report, run_task
from waveboost.utils import log

_POLL_SECONDS = 0.25
_STARTING_SECONDS = 30.0
"""How long executors get to register, when the session is new or one is being replaced."""
_WARNING_SECONDS = 30.0


def check_slots(context: SparkContext, workers: int, timeout: float) -> None:
    """Spark itself would try for ten minutes."""
    is_local = re.fullmatch(r"local(\[.*\])?", context.master)
    if not is_local and context.getConf().get("spark.dynamicAllocation.enabled", "false").lower() == "true":
        raise ClusterError(
            "Spark runs no barrier stage under dynamic allocation. Set spark.dynamicAllocation.enabled=false."
        )
    deadline = time.monotonic() + min(timeout, _STARTING_SECONDS)
    while (slots := _slot_count(context)) < workers:
        if is_local or time.monotonic() > deadline:
            raise ClusterError(
                f"num_workers is {workers}, but the cluster has slots for {slots} tasks, and all must "
                "run at once. Lower num_workers, or add executors. A task takes spark.task.cpus cores and "
                "spark.task.resource.gpu.amount GPUs."
            )
        time.sleep(_POLL_SECONDS)


def _jvm_context(context: SparkContext) -> Any:
    return context._jsc.sc()


def _slot_count(context: SparkContext) -> int:
    inner = _jvm_context(context)
    return int(inner.maxNumConcurrentTasks(inner.resourceProfileManager().defaultResourceProfile()))


def fit_in_stage(rows: DataFrame, fit: Callable[[pa.Table], Any], timeout: float) -> Any:
    """The result of `fit` on the first rank, where each partition of `rows` is one rank's."""
    job = Job(fit, to_arrow_schema(rows.schema), timeout)
    # Spark retries a barrier stage only if a shuffle follows it.
    stage = rows.mapInArrow(partial(run_task, job), REPORT_SCHEMA, barrier=True).repartition(1)
    context = rows.sparkSession.sparkContext
    with _watched(context, timeout):
        try:
            reports: list[Report] = [pickle.loads(row.report) for row in stage.collect()]
        except (Py4JJavaError, PySparkException) as error:
            if "BarrierJobSlotsNumberCheckFailed" in str(error):
                raise _starved(context, "Spark's own limit") from error
            if "barrier task" not in str(error):
                raise  # Computing the rows failed, which Spark explains best.
            raise ClusterError(f"Spark gave up on the training stage. {_last_failure(str(error))}") from error
    if not reports:
        raise InputError("The data has no rows.")
    for report in sorted(reports, key=lambda report: report.traceback is None):
        if report.failure is not None:
            failure = report.error_type(report.failure)
            if report.traceback:
                failure.add_note(f"In that task:\n{report.traceback}")
            raise failure
    return next(report.result for report in reports if report.result is not None)


def _last_failure(text: str) -> str:
    """Spark's account, without the stack traces."""
    if ours := re.findall(r"ClusterError: (.*)", text):
        return str(ours[-1])
    if "worker exited unexpectedly" in text:
        return (
            "A Python worker exited unexpectedly: it crashed, was killed for its memory or from outside, "
            "or was frozen for longer than time_out. Its executor's log may say which."
        )
    lines = text[text.index("barrier task") :].splitlines()[1:]
    return next((line.strip() for line in lines if line.strip()), text)


@contextmanager
def _watched(context: SparkContext, timeout: float) -> Iterator[None]:
    """Cancel the block's jobs if they get no slots. Spark waits for ever for executors that it has lost."""
    tag, ended, starved = f"waveboost-{uuid.uuid4().hex}", threading.Event(), threading.Event()

    def watch() -> None:
        last_active, has_warned = time.monotonic(), False
        while not ended.wait(_POLL_SECONDS):
            if not _waits_for_slots(context, tag):
                last_active = time.monotonic()
            elif time.monotonic() - last_active > max(timeout, _STARTING_SECONDS):
                starved.set()
                context.cancelJobsWithTag(tag)
            elif time.monotonic() - last_active > _WARNING_SECONDS and not has_warned:
                has_warned = True
                log.warning("The fit waits until Spark has a free slot for each of its workers.")

    watcher = threading.Thread(target=watch, name="waveboost-watch", daemon=True)
    context.addJobTag(tag)
    watcher.start()
    try:
        yield
    except Exception:
        if not starved.is_set():
            raise
        raise _starved(context, f"time_out ({timeout / 60:g} minutes)") from None
    finally:
        ended.set()
        watcher.join()
        context.removeJobTag(tag)


def _starved(context: SparkContext, limit: str) -> ClusterError:
    return ClusterError(
        f"Spark found no free slot for each worker within {limit}. The cluster now has "
        f"{_slot_count(context)}: executors were lost, or other jobs hold their slots."
    )


def _waits_for_slots(context: SparkContext, tag: str) -> bool:
    tracker = context.statusTracker()
    jobs = map(tracker.getJobInfo, _jvm_context(context).statusTracker().getJobIdsForTag(tag))
    numbers = [number for job in jobs if job and job.status == "RUNNING" for number in job.stageIds]
    return bool(numbers) and not any(
        stage and stage.numActiveTasks for stage in map(tracker.getStageInfo, numbers)
    )
