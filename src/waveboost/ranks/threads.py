"""Several ranks in one process, each on a thread, behind the interface of a single run."""

import os
import threading
import time
import weakref
from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, Future, wait
from contextlib import nullcontext
from functools import cache
from itertools import pairwise
from queue import SimpleQueue
from typing import Any, NoReturn, TypeVar

import numpy as np

from waveboost.collectives.host import HostCollective, describe_error
from waveboost.collectives.transport import Failure, FailureKind, thread_transports
from waveboost.data.interface import TrainingData
from waveboost.errors import ClusterError, DeviceError, InputError, LightGBMError
from waveboost.metrics.base import MetricValue
from waveboost.model.model import Model
from waveboost.model.tree import Tree
from waveboost.parameters import Config
from waveboost.ranks.placement import Placement, split_rows
from waveboost.ranks.run import RankRun, synchronized
from waveboost.structs.arrays import Array
from waveboost.utils.locks import interruptible_wait

Result = TypeVar("Result")
_CLOSING_SECONDS = 5.0
_WAKING_SECONDS = 0.1
"""Windows delivers Ctrl-C only between waits."""


@cache
def _gpu_lock(process_id: int) -> threading.Lock:
    """Two fits whose collectives reach the GPUs in different orders would deadlock, so fits take turns."""
    return threading.Lock()


class _RankThread(threading.Thread):
    """The thread of one rank. It is a daemon, so that a frozen rank cannot keep the process alive."""

    def __init__(self, place: Placement, host: HostCollective) -> None:
        super().__init__(name=f"waveboost-rank-{host.rank}", daemon=True)
        self.host = host
        self.rank_run = RankRun(place, host)
        self.tasks: SimpleQueue[tuple[Callable[[RankRun], Any], Future] | None] = SimpleQueue()

    def submit(self, task: Callable[[RankRun], Result]) -> Future[Result]:
        future: Future[Result] = Future()
        self.tasks.put((task, future))
        return future

    def run(self) -> None:
        interruptible_wait.set(self.host.poll_until)
        while self._run_next_task():
            pass
        self.rank_run.close()

    def _run_next_task(self) -> bool:
        """A frame for each task, so that an idle thread holds on to nothing of its run's owner."""
        if (entry := self.tasks.get()) is None:
            return False
        task, future = entry
        try:
            result = task(self.rank_run)
            # Ranks watch each other only while they wait, so each waits for the last.
            self.host.share("the end of a step", None)
            future.set_result(result)
        except BaseException as error:
            self.host.abort(error)
            future.set_exception(error)
        return True


def _all_succeed(futures: list[Future]) -> bool:
    """Returns at the first failure."""
    while True:
        done, pending = wait(futures, _WAKING_SECONDS, FIRST_EXCEPTION)
        has_failed = any(future.exception() for future in done)
        if has_failed or not pending:
            return not has_failed


def _stop_threads(threads: list[_RankThread]) -> None:
    for thread in threads:
        thread.tasks.put(None)


class ThreadedRun:
    """A `Run` whose caller sees all rows. No collective is in flight between two of its calls."""

    def __init__(self, places: list[Placement], timeout: float) -> None:
        self._on_gpus = places[0].gpu is not None
        self._transports = thread_transports([place.name for place in places])
        self._hosts = [HostCollective(transport, timeout) for transport in self._transports]
        self._threads = [_RankThread(*pair) for pair in zip(places, self._hosts, strict=True)]
        self.first = self._threads[0].rank_run
        self._stop_threads = weakref.finalize(self, _stop_threads, self._threads)
        self._stop_threads.atexit = False
        for thread in self._threads:
            thread.start()

    def _on_every_rank(self, task: Callable[[RankRun], Result]) -> list[Result]:
        if not (self._stop_threads.alive and self._threads[0].is_alive()):
            raise LightGBMError("This training run has ended, or belongs to the process before a fork.")
        with _gpu_lock(os.getpid()) if self._on_gpus else nullcontext():
            try:
                futures = [thread.submit(task) for thread in self._threads]
                succeeded = _all_succeed(futures)
            except BaseException as interruption:
                self.abort(interruption)
                self.close()
                raise
            if not succeeded:
                self.close()
                self._raise_cause(futures)
        return [future.result() for future in futures]

    def _raise_cause(self, futures: list[Future]) -> NoReturn:
        for rank, future in enumerate(futures):
            error = future.exception() if future.done() else None
            if error is not None and not isinstance(error, ClusterError):
                kind = type(error) if type(error) in (InputError, DeviceError) else ClusterError
                raise kind(self._hosts[rank].failure_of(error).message) from error
        raise ClusterError(next(host.failure.message for host in self._hosts if host.failure))

    def begin(self, config: Config, train_set: TrainingData, start_model: Model | None) -> None:
        self._on_every_rank(lambda run: run.configure(config, start_model))
        self._distribute(train_set, RankRun.take_training)

    def add_validation(self, dataset: TrainingData) -> None:
        self._distribute(dataset, RankRun.take_validation)

    def _distribute(self, dataset: TrainingData, take: Callable[..., None]) -> None:
        ranges = split_rows(dataset.row_count(self.first.config), dataset.get_group(), len(self._threads))
        start = self.first.predict_start(dataset)
        self._on_every_rank(lambda run: take(run, dataset, ranges[run.collective.rank], start))

    def update(self, gradients: Array | None = None, hessians: Array | None = None) -> bool:
        if gradients is None or hessians is None:
            return self._on_every_rank(RankRun.update)[0]
        gradients, hessians = synchronized(gradients), synchronized(hessians)

        def update(run: RankRun) -> bool:
            own = _own(run, gradients), _own(run, hessians)
            run.collective.barrier()  # No rank may allocate while another is in a reduction.
            return run.update(*own)

        return self._on_every_rank(update)[0]

    def rollback(self) -> None:
        self._on_every_rank(RankRun.rollback)

    def reconfigure(self, config: Config) -> None:
        self._on_every_rank(lambda run: run.reconfigure(config))

    def evaluate(self, set_number: int) -> list[MetricValue]:
        return self._on_every_rank(lambda run: run.evaluate(set_number))[0]

    def scores(self, set_number: int, on_device: bool = False) -> Array:
        return self._join(self._on_every_rank(lambda run: run.scores(set_number, on_device)), on_device)

    def scores_to_fit(self, on_device: bool = False) -> Array:
        return self._join(self._on_every_rank(lambda run: run.scores_to_fit(on_device)), on_device)

    def _join(self, parts: list[Array], on_device: bool) -> Array:
        """All ranks' scores side by side, on the host or on the first rank's device."""
        if not on_device:
            return np.concatenate(parts, axis=1)
        edges = np.cumsum([0, *(part.shape[1] for part in parts)]).tolist()
        with self.first.working():
            whole = self.first.backend.empty((len(parts[0]), edges[-1]), np.float64)
            for part, (start, stop) in zip(parts, pairwise(edges), strict=True):
                for target, source in zip(whole, part, strict=True):
                    self.first.backend.copy(target[start:stop], source)
        return whole

    def round_count(self) -> int:
        return self.first.round_count()

    def trees(self) -> list[Tree]:
        return self.first.trees()

    def snapshot(self) -> dict[str, np.ndarray]:
        return self.first.snapshot()

    def restore(self, snapshot: dict[str, np.ndarray]) -> None:
        self._on_every_rank(lambda run: run.restore(snapshot))

    def combine(self, measure: Callable[[], list[MetricValue]], set_number: int) -> list[MetricValue]:
        return measure()

    def fingerprint(self, with_rows: bool) -> dict[str, object]:
        return self._on_every_rank(lambda run: run.fingerprint(with_rows))[0]

    def finish(self) -> None:
        """Every call has already waited for every rank."""

    def abort(self, cause: BaseException) -> None:
        for transport in self._transports:
            transport.interrupt(Failure(FailureKind.ERROR, f"Training was stopped: {describe_error(cause)}"))

    def close(self) -> None:
        """A rank that does not come back in time is left behind, and closes itself if it ever does."""
        if not self._stop_threads.alive:
            return
        self._stop_threads()
        froze = any(host.failure and host.failure.kind == FailureKind.FROZE for host in self._hosts)
        deadline = time.monotonic() + (_WAKING_SECONDS if froze else _CLOSING_SECONDS)
        for thread in self._threads:
            thread.join(max(0.0, deadline - time.monotonic()))


def _own(run: RankRun, values: Array) -> Array:
    """A rank's columns of the caller's [trees a round][all rows]."""
    part = values[:, run.rows_of(0)]
    if type(part) is np.ndarray:
        return np.ascontiguousarray(part)
    with run.working():
        own = run.backend.empty(part.shape, part.dtype)
        for target, source in zip(own, part, strict=True):
            run.backend.copy(target, source)
    return own
