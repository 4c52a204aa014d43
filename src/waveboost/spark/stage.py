"""The driver's side of a fit: it checks that a barrier stage can run, and runs it."""

import re
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import pyarrow as pa
from py4j.protocol import Py4JJavaError
from pyspark import SparkContext
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame
from pyspark.sql.pandas.types import to_arrow_schema

from waveboost.errors import ClusterError, InputError
from waveboost.spark import heartbeats, supervision
from waveboost.spark.task import Job, Report, run_task


def check_slots(context: SparkContext, workers: int, timeout: float) -> None:
    """Spark itself would try for ten minutes."""
    is_local = heartbeats.is_local(context)
    if not is_local and context.getConf().get("spark.dynamicAllocation.enabled", "false").lower() == "true":
        raise ClusterError(
            "Spark runs no barrier stage under dynamic allocation. Set spark.dynamicAllocation.enabled=false."
        )
    deadline = time.monotonic() + min(timeout, supervision.STARTING_SECONDS)
    while (slots := supervision.slot_count(context)) < workers:
        if is_local or time.monotonic() > deadline:
            raise ClusterError(
                f"num_workers is {workers}, but the cluster has slots for {slots} tasks, and all must "
                "run at once. Lower num_workers, or add executors. A task takes spark.task.cpus cores and "
                "spark.task.resource.gpu.amount GPUs."
            )
        time.sleep(supervision.POLL_SECONDS)


def fit_in_stage(rows: DataFrame, fit: Callable[[pa.Table], Any], timeout: float) -> Any:
    """The result of `fit` on the first rank, where each partition of `rows` is one rank's."""
    with supervision.supervised(rows.sparkSession.sparkContext, timeout) as supervisor:
        job = Job(fit, to_arrow_schema(rows.schema), timeout, supervisor.heartbeat_file)
        output = heartbeats.Output(rows.mapInArrow(partial(run_task, job), heartbeats.SCHEMA, barrier=True))
        supervisor.training_rdd = output.rdd_id
        reports = _reports(output, supervisor)
    if not reports:
        raise InputError("The data has no rows.")
    for report in sorted(reports, key=lambda report: report.traceback is None):
        if report.failure is not None:
            failure = report.error_type(report.failure)
            if report.traceback:
                failure.add_note(f"In that task:\n{report.traceback}")
            raise failure
    return next(report.result for report in reports if report.result is not None)


def _reports(output: heartbeats.Output, supervisor: supervision.Supervisor) -> list[Report]:
    try:
        return output.collect()
    except (Py4JJavaError, PySparkException) as error:
        if "BarrierJobSlotsNumberCheckFailed" in str(error):
            raise supervisor.no_slots_error("Spark's own limit") from error
        # A failed attempt can take an executor's rows with it, and the next then only misses those.
        earlier = supervisor.failure_reasons() if "FetchFailed" in str(error) else []
        accounts = [text for text in (*earlier, str(error)) if "barrier task" in text]
        if not accounts:
            raise  # Computing the rows failed, which Spark explains best.
        raise ClusterError(f"Spark gave up on the training stage. {_last_failure(accounts[-1])}") from error


def _last_failure(text: str) -> str:
    """Spark's account, without the stack traces."""
    if ours := re.findall(r"ClusterError: (.*)", text):
        return str(ours[-1])
    if killed := re.search(r"TaskKilled \((.*)\)", text):
        return killed[1]
    if "worker exited unexpectedly" in text:
        return (
            "A Python worker exited unexpectedly: it crashed, or was killed for its memory or from outside. "
            "Its executor's log may say which."
        )
    if raised := re.search(r"Traceback \(most recent call last\):\n(?: .*\n)+(.+)", text):
        return raised[1]
    lines = text[text.index("barrier task") :].splitlines()[1:]
    return next((line.strip() for line in lines if line.strip()), text)
