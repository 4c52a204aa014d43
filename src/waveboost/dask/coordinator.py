"""The client's side of a fit: it distributes the rows, starts a rank on each worker and watches them."""

import secrets
import time
import traceback
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import cloudpickle
from distributed import Client, Future, Semaphore

from waveboost.callback import Callback
from waveboost.collectives.host import pause_after
from waveboost.collectives.transport import FailureKind
from waveboost.dask.partitions import ShardedSet
from waveboost.dask.worker import STOP, Fit, Job, Report, Rows, run_rank
from waveboost.errors import ClusterError, InputError
from waveboost.parameters import Config
from waveboost.training.checkpoints import SavedRun
from waveboost.utils import log

RETRIES = 3
_ROLL_SECONDS = 0.25
_REPORTING_SECONDS = 3.0
"""How long the other ranks get to report once one has failed, and the scheduler to notice a death."""
_HEARTBEAT_SECONDS = 5.0
"""The longest pause between the heartbeats of a healthy worker."""


class _WorkerLost(Exception):
    """A failure that another attempt may survive."""


def fit_on_workers(
    client: Client,
    fit: Fit,
    sets: list[Rows],
    callbacks: Iterable[Callback] | None,
    config: Config,
    workers: Iterable[str] | None = None,
    retries: int = RETRIES,
) -> Any:
    """The result of `fit` on the first rank. The callbacks end in the state that they reached there."""
    if not isinstance(client, Client) or client.asynchronous:
        raise InputError(f"client must be a synchronous distributed.Client, not {client!r}.")
    if not isinstance(retries, int) or retries < 0:
        raise InputError(f"retries must be a whole number, not {retries!r}.")
    log.set_verbosity(config.verbosity)
    callbacks = list(callbacks or ())
    coordinator = _Coordinator(client, 60 * config.time_out, workers, cloudpickle.dumps((fit, callbacks)))
    try:
        report = coordinator.run(sets, retries)
    except BaseException as error:
        _drop_futures(error)
        raise
    stateful: list[Any] = [callback for callback in callbacks if hasattr(callback, "get_state")]
    for callback, state in zip(stateful, report.callback_states, strict=True):
        callback.set_state(state)
    return report.result


def _drop_futures(error: BaseException | None) -> None:
    """The client or a notebook may keep an error, whose frames would keep the rows on the workers."""
    while error is not None:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__


class _Coordinator:
    """Runs one fit on the workers, and runs it again after losing one."""

    def __init__(self, client: Client, timeout: float, allowed: Iterable[str] | None, work: bytes) -> None:
        self._client = client
        self._patience = timeout
        self._work = work
        self._saved: SavedRun | None = None
        self._ranks: list[str] = []
        self._heartbeats: dict[str, tuple[float, float]] = {}
        """Each worker's latest heartbeat by the scheduler's clock, and when that was first seen by ours."""
        self._next_roll = 0.0
        allowed = [allowed] if isinstance(allowed, str) else allowed
        self._allowed = None if allowed is None else set(allowed)
        if self._allowed is not None and not (self._allowed and self._allowed <= set(client.nthreads())):
            raise InputError(f"workers must be addresses from {list(client.nthreads())}, not {allowed}.")

    def run(self, sets: list[Rows], retries: int) -> Report:
        sharded = [ShardedSet(self._client, rows, self._results) for rows in sets]
        for remaining in range(retries, -1, -1):
            try:
                return self._attempt(sharded)
            except _WorkerLost as loss:
                self._ranks = []
                if not remaining or not self._wait(lambda: bool(self._workers()), _REPORTING_SECONDS):
                    raise ClusterError(str(loss)) from None
                log.warning(f"{loss} Training goes on with the workers that remain.")
                try:
                    for each in sharded:
                        self._results(each.lengths())
                except Exception as error:
                    raise ClusterError(f"{loss} Its partitions cannot be computed again.") from error
        raise AssertionError

    def _workers(self) -> list[str]:
        return self._allowed_among(self._client.nthreads())

    def _allowed_among(self, workers: Iterable[str]) -> list[str]:
        return sorted(worker for worker in workers if not self._allowed or worker in self._allowed)

    def _attempt(self, sharded: list[ShardedSet]) -> Report:
        with self._reserved() as workers:
            self._ranks = workers = sharded[0].nearest_order(workers)
            # All rows arrive first: a rank holds its worker's thread, which computing them may need.
            shards = [each.distribute(workers) for each in sharded]
            self._await([future for futures in shards for future in futures])
            job = Job(
                f"waveboost-{uuid.uuid4().hex}", workers, secrets.token_bytes(32), self._patience, self._work
            )
            ranks = [
                self._client.submit(
                    run_rank,
                    job,
                    rank,
                    list(sets),
                    None if rank else self._saved,
                    key=f"{job.name}-{rank}",
                    workers=[worker],
                )
                for rank, (worker, *sets) in enumerate(zip(workers, *shards, strict=True))
            ]
            try:
                return self._supervise(job, ranks)
            finally:
                if self._client.status == "running":
                    self._client.set_metadata([job.name], {STOP: "The client stopped the fit."})
                    self._client.cancel(ranks)

    @contextmanager
    def _reserved(self) -> Iterator[list[str]]:
        """The workers, once no other fit has them. A dead client's leases lapse by themselves."""
        with ExitStack() as locks:
            workers = self._workers()
            if not workers:
                raise ClusterError("The cluster has no workers.")
            for worker in workers:
                locks.enter_context(self._lock(worker))
            yield workers

    @contextmanager
    def _lock(self, worker: str) -> Iterator[None]:
        lock = Semaphore(1, f"waveboost-{worker}", self._client.scheduler, self._client.loop)
        try:
            while not lock.acquire(timeout=1):
                pass
            try:
                yield
            finally:
                lock.release()
        finally:
            lock.refresh_leases = False
            if refresher := getattr(lock, "refresh_callback", None):
                lock.loop.add_callback(refresher.stop)

    def _supervise(self, job: Job, ranks: list[Future]) -> Report:
        reports: dict[int, Report] = {}

        def have_reported(count: int) -> bool:
            for rank, future in enumerate(ranks):
                if rank not in reports and future.status == "finished":
                    with suppress(TimeoutError):  # Its worker may have died since.
                        reports[rank] = future.result(_REPORTING_SECONDS)
            return len(reports) >= count

        def is_over() -> bool:
            return have_reported(len(ranks)) or any(report.failure for report in reports.values())

        trouble: Exception | None = None
        try:
            self._await(ranks, is_over)
        except (_WorkerLost, ClusterError) as error:
            trouble = error
        if 0 in reports and reports[0].failure is None:
            return reports[0]  # It has seen every rank finish.
        first = next((report.failure for report in reports.values() if report.failure), None)
        self._client.set_metadata([job.name, STOP], first.message if first else str(trouble))
        if isinstance(trouble, _WorkerLost) or (first and first.kind == FailureKind.DIED):
            self._wait(lambda: bool(self._missing()), _REPORTING_SECONDS)
            self._wait(lambda: have_reported(len(ranks) - len(self._missing())), _REPORTING_SECONDS)
        elif first and first.kind == FailureKind.ERROR:
            self._wait(lambda: have_reported(len(ranks)), _REPORTING_SECONDS)
        saves = [self._saved, *(report.saved for report in reports.values())]
        self._saved = max(filter(None, saves), key=lambda saved: saved.rounds_done, default=None)
        raise _cause(list(reports.values()), trouble)

    def _results(self, futures: list[Future]) -> list[Any]:
        self._await(futures)
        return list(self._client.gather(futures))

    def _await(self, futures: list[Future], is_done: Callable[[], bool] | None = None) -> None:
        """A task pinned to a dead worker stays pending for ever, so the workers are watched too."""
        start = time.monotonic()
        while not (is_done() if is_done else all(future.status == "finished" for future in futures)):
            broken = next((future for future in futures if future.status in ("error", "cancelled")), None)
            if broken or time.monotonic() > self._next_roll:
                self._check_workers_answer(time.monotonic() - start)
            if broken:
                broken.result()
            time.sleep(pause_after(time.monotonic() - start))

    def _check_workers_answer(self, waited: float) -> None:
        now = time.monotonic()
        self._next_roll = now + _ROLL_SECONDS
        workers = self._client.scheduler_info(n_workers=-1)["workers"]
        if missing := [worker for worker in self._ranks if worker not in workers]:
            raise _WorkerLost(f"Lost {self._describe(missing)}: its worker died, or left the cluster.")
        limit = f"time_out ({self._patience / 60:g} minutes)"
        if not workers and waited > self._patience:
            raise ClusterError(f"The cluster has had no workers for {limit}.")
        for worker, facts in workers.items():
            if self._heartbeats.get(worker, (None,))[0] != facts["last_seen"]:
                self._heartbeats[worker] = facts["last_seen"], now
        longest = max(self._patience, _HEARTBEAT_SECONDS)
        watched = self._ranks or self._allowed_among(workers)
        if silent := [worker for worker in watched if now - self._heartbeats[worker][1] > longest]:
            raise ClusterError(f"No answer from {self._describe(silent)} within {limit}: frozen, or cut off.")

    def _describe(self, workers: list[str]) -> str:
        ranks = self._ranks
        return ", ".join(f"rank {ranks.index(worker)} ({worker})" if ranks else worker for worker in workers)

    def _missing(self) -> set[str]:
        return set(self._ranks) - set(self._client.nthreads())

    @staticmethod
    def _wait(is_done: Callable[[], bool], seconds: float) -> bool:
        start = time.monotonic()
        while not (done := is_done()) and (waited := time.monotonic() - start) < seconds:
            time.sleep(pause_after(waited))
        return done


def _cause(reports: list[Report], trouble: Exception | None) -> Exception:
    """A rank's own error explains the others' failures, and the scheduler knows best who died."""
    failures = [(report, report.failure) for report in reports if report.failure]
    for report, failure in failures:
        if report.traceback:
            error = report.error_type(failure.message)
            error.add_note(f"On that worker:\n{report.traceback}")
            return error
    if trouble is not None:
        return trouble
    failure = failures[0][1]
    return (_WorkerLost if failure.kind == FailureKind.DIED else ClusterError)(failure.message)
