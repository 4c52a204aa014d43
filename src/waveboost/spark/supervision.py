"""The driver's watch over a fit's jobs, which ends the waits that Spark would keep up for ever."""

import math
import os
import tempfile
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from pyspark import SparkContext

from waveboost.errors import ClusterError
from waveboost.spark import heartbeats
from waveboost.utils import log

POLL_SECONDS = 0.25
STARTING_SECONDS = 30.0
"""How long executors get to register, when the session is new or one is being replaced."""
_WARNING_SECONDS = 30.0
_GRACE_SECONDS = 10.0
"""Beyond `time_out`, so that a frozen rank's peers name it before it is killed."""


def slot_count(context: SparkContext) -> int:
    inner = _jvm_context(context)
    return int(inner.maxNumConcurrentTasks(inner.resourceProfileManager().defaultResourceProfile()))


def _jvm_context(context: SparkContext) -> Any:
    return context._jsc.sc()


def _items(scala_collection: Any) -> Iterator[Any]:
    items = scala_collection.iterator()
    while items.hasNext():
        yield items.next()


class _Progress(NamedTuple):
    """How far a stage with running tasks has come."""

    stage: int
    attempt: int
    is_training: bool
    signs_of_life: tuple[int, ...]


class Supervisor:
    """Acts when the jobs with its `tag` stand still for longer than `timeout`."""

    def __init__(self, context: SparkContext, timeout: float, heartbeat_file: str) -> None:
        self.tag = f"waveboost-{uuid.uuid4().hex}"
        self.heartbeat_file = heartbeat_file if heartbeats.is_local(context) else None
        self.training_rdd: int | None = None
        """Marks the stage that sends heartbeats. Those that compute the user's rows may take any time."""
        self.error: ClusterError | None = None
        """Why it has cancelled the jobs."""
        self._context, self._jvm = context, _jvm_context(context)
        self._timeout, self._limit = timeout, f"time_out ({timeout / 60:g} minutes)"
        reporting = self._jvm.getConf().getTimeAsMs("spark.executor.heartbeatInterval", "10s") / 1000
        grace = _GRACE_SECONDS + 2 * (reporting + heartbeats.PERIOD_SECONDS)
        self._longest_silence = timeout + grace if heartbeats.are_reported(context) else math.inf
        self._progress: list[_Progress] | None = None
        self._changed_at, self._has_killed = time.monotonic(), False
        self._warnings: set[str] = set()

    def watch(self, ended: threading.Event) -> None:
        while not ended.wait(POLL_SECONDS):
            try:
                self._poll()
            except Exception as error:
                self._warn_once(
                    f"The fit's workers could not be checked for a freeze ({type(error).__name__})."
                )

    def _poll(self) -> None:
        progress, seconds = self._running_stages(), time.monotonic() - self._changed_at
        waits_for_slots = progress == []
        if progress != self._progress:
            self._progress, self._changed_at, self._has_killed = progress, time.monotonic(), False
        elif waits_for_slots:
            self._check_slots(seconds)
        elif training := next((stage for stage in progress or () if stage.is_training), None):
            self._check_silence(training, seconds)

    def _warn_once(self, warning: str) -> None:
        if warning not in self._warnings:
            self._warnings.add(warning)
            log.warning(warning)

    def no_slots_error(self, limit: str) -> ClusterError:
        return ClusterError(
            f"Spark found no free slot for each worker within {limit}. The cluster now has "
            f"{slot_count(self._context)}: executors were lost, or other jobs hold their slots."
        )

    def failure_reasons(self) -> list[str]:
        """Spark's accounts of the attempts that have failed, in order."""
        store, gateway = self._jvm.statusStore(), self._context._gateway
        quantiles, numbers = (
            gateway.new_array(gateway.jvm.double, 0),
            self._stage_numbers("RUNNING", "FAILED"),
        )
        stages = [store.stageData(number, False, [], False, quantiles) for number in numbers]
        return [reason for stage in stages for one in _items(stage) for reason in _items(one.failureReason())]

    def _stage_numbers(self, *job_statuses: str) -> list[int]:
        numbers = self._jvm.statusTracker().getJobIdsForTag(self.tag)
        jobs = map(self._context.statusTracker().getJobInfo, numbers)
        return sorted(number for job in jobs if job and job.status in job_statuses for number in job.stageIds)

    def _running_stages(self) -> list[_Progress] | None:
        """Those with running tasks, or None between jobs."""
        numbers = self._stage_numbers("RUNNING")
        stages = map(self._context.statusTracker().getStageInfo, numbers)
        running = [self._progress_of(stage.stageId) for stage in stages if stage and stage.numActiveTasks]
        return running if numbers else None

    def _progress_of(self, stage: int) -> _Progress:
        data = self._jvm.statusStore().lastStageAttempt(stage)
        touched = os.stat(self.heartbeat_file).st_mtime_ns if self.heartbeat_file else 0
        # Spark takes no heartbeat from a task while it reads and sorts that task's rows.
        signs = data.shuffleReadRecords(), data.shuffleWriteRecords(), touched
        return _Progress(stage, data.attemptId(), data.rddIds().contains(self.training_rdd), signs)

    def _check_slots(self, seconds: float) -> None:
        if seconds > max(self._timeout, STARTING_SECONDS):
            self._cancel(self.no_slots_error(self._limit))
        elif seconds > _WARNING_SECONDS:
            self._warn_once("The fit waits until Spark has a free slot for each of its workers.")

    def _check_silence(self, training: _Progress, seconds: float) -> None:
        cause = f"No worker gave a sign of life: each was frozen for longer than {self._limit}."
        if seconds > self._longest_silence + STARTING_SECONDS:
            self._cancel(
                ClusterError(f"{cause} Spark could not end their tasks, so restart their executors.")
            )
        elif seconds > self._longest_silence and not self._has_killed:
            self._kill_tasks(training, cause)
            self._has_killed = True

    def _kill_tasks(self, training: _Progress, reason: str) -> None:
        """Spark then runs the stage again."""
        for task in _items(self._jvm.statusStore().taskList(training.stage, training.attempt, 2**31 - 1)):
            if task.status() == "RUNNING":
                self._jvm.killTaskAttempt(task.taskId(), True, reason)

    def _cancel(self, error: ClusterError) -> None:
        self.error = error
        self._context.cancelJobsWithTag(self.tag)


@contextmanager
def supervised(context: SparkContext, timeout: float) -> Iterator[Supervisor]:
    """The block's jobs end in an error if they get no slots, and start again if all their workers freeze."""
    with tempfile.NamedTemporaryFile(prefix="waveboost-heartbeat-") as file:
        supervisor, ended = Supervisor(context, timeout, file.name), threading.Event()
        watcher = threading.Thread(target=supervisor.watch, args=[ended], name="waveboost-watch", daemon=True)
        context.addJobTag(supervisor.tag)
        watcher.start()
        try:
            yield supervisor
        except Exception:
            if supervisor.error is None:
                raise
            raise supervisor.error from None
        finally:
            ended.set()
            watcher.join()
            context.removeJobTag(supervisor.tag)
