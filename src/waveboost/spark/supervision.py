"""The driver's watch over a fit's jobs, which ends the waits that Spark would keep up for ever."""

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


def no_slots_error(context: SparkContext, limit: str) -> ClusterError:
    return ClusterError(
        f"Spark found no free slot for each worker within {limit}. The cluster now has "
        f"{slot_count(context)}: executors were lost, or other jobs hold their slots."
    )


def _jvm_context(context: SparkContext) -> Any:
    return context._jsc.sc()


def _items(scala_collection: Any) -> Iterator[Any]:
    items = scala_collection.iterator()
    while items.hasNext():
        yield items.next()


class _Attempt(NamedTuple):
    """How far a stage with running tasks has come."""

    stage: int
    number: int
    shuffled_rows: int


class Supervisor:
    """Acts when the jobs with its `tag` stand still for longer than `timeout`."""

    def __init__(self, context: SparkContext, timeout: float) -> None:
        self.tag = f"waveboost-{uuid.uuid4().hex}"
        self.error: ClusterError | None = None
        """Why it has cancelled the jobs."""
        self._context, self._jvm = context, _jvm_context(context)
        self._timeout, self._limit = timeout, f"time_out ({timeout / 60:g} minutes)"
        reporting = self._jvm.getConf().getTimeAsMs("spark.executor.heartbeatInterval", "10s") / 1000
        self._longest_silence = timeout + _GRACE_SECONDS + 2 * (reporting + heartbeats.PERIOD_SECONDS)
        self._has_warned = self._has_killed = False

    def watch(self, ended: threading.Event) -> None:
        last, since = None, time.monotonic()
        while not ended.wait(POLL_SECONDS):
            attempts = self._running_attempts()
            if attempts != last:
                last, since, self._has_killed = attempts, time.monotonic(), False
            elif attempts:
                self._check_silence(attempts, time.monotonic() - since)
            elif attempts is not None:
                self._check_slots(time.monotonic() - since)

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

    def _running_attempts(self) -> list[_Attempt] | None:
        """None between jobs."""
        numbers = self._stage_numbers("RUNNING")
        stages = map(self._context.statusTracker().getStageInfo, numbers)
        running = [self._last_attempt(stage.stageId) for stage in stages if stage and stage.numActiveTasks]
        return running if numbers else None

    def _last_attempt(self, stage: int) -> _Attempt:
        data = self._jvm.statusStore().lastStageAttempt(stage)
        return _Attempt(stage, data.attemptId(), data.shuffleReadRecords() + data.shuffleWriteRecords())

    def _check_slots(self, seconds: float) -> None:
        if seconds > max(self._timeout, STARTING_SECONDS):
            self._cancel(no_slots_error(self._context, self._limit))
        elif seconds > _WARNING_SECONDS and not self._has_warned:
            self._has_warned = True
            log.warning("The fit waits until Spark has a free slot for each of its workers.")

    def _check_silence(self, attempts: list[_Attempt], seconds: float) -> None:
        """The stages that compute the user's rows send no heartbeats, and may take as long as they like."""
        if seconds < self._longest_silence or not (
            training := next(filter(self._is_barrier, attempts), None)
        ):
            return
        cause = f"No worker gave a sign of life: each was frozen for longer than {self._limit}."
        if not self._has_killed:
            self._has_killed = True
            self._kill_tasks(training, cause)
        elif seconds > self._longest_silence + STARTING_SECONDS:
            self._cancel(
                ClusterError(f"{cause} Spark could not end their tasks, so restart their executors.")
            )

    def _is_barrier(self, attempt: _Attempt) -> bool:
        graph = self._jvm.statusStore().operationGraphForStage(attempt.stage)
        return bool(graph.rootCluster().getBarrierClusters().nonEmpty())

    def _kill_tasks(self, attempt: _Attempt, reason: str) -> None:
        """Spark then kills their Python workers, and runs the stage again."""
        for task in _items(self._jvm.statusStore().taskList(attempt.stage, attempt.number, 2**31 - 1)):
            if task.status() == "RUNNING":
                self._jvm.killTaskAttempt(task.taskId(), True, reason)

    def _cancel(self, error: ClusterError) -> None:
        self.error = error
        self._context.cancelJobsWithTag(self.tag)


@contextmanager
def supervised(context: SparkContext, timeout: float) -> Iterator[Supervisor]:
    """The block's jobs end in an error if they get no slots, and start again if all their workers freeze."""
    supervisor, ended = Supervisor(context, timeout), threading.Event()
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
