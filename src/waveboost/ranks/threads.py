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
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

import numpy as np

from waveboost.collectives.host import HostCollective, describe_error
from waveboost.collectives.transport import Failure, Fault, thread_posts
from waveboost.errors import ClusterError, DeviceError, InputError, LightGBMError
from waveboost.metrics.base import Measurement
from waveboost.model.model import Model
from waveboost.model.tree import Tree
from waveboost.parameters import Config
from waveboost.ranks.placement import Place, split_rows
from waveboost.ranks.run import RankRun, settled
from waveboost.structs.arrays import Array
from waveboost.utils.locks import watchful_wait

if TYPE_CHECKING:
    from waveboost.dataset import Dataset

Result = TypeVar("Result")
_CLOSING_SECONDS = 5.0
_WAKING_SECONDS = 0.1
"""Windows delivers Ctrl-C only between waits."""


@cache
def _gpu_turn(process_id: int) -> threading.Lock:
    """Two fits whose collectives reach the GPUs in different orders would deadlock, so fits take turns."""
    return threading.Lock()


class _Driver(threading.Thread):
    """The thread of one rank. It is a daemon, so that a frozen rank cannot keep the process alive."""

    def __init__(self, place: Place, host: HostCollective) -> None:
        super().__init__(name=f"waveboost-rank-{host.rank}", daemon=True)
        self.host = host
        self.rank_run = RankRun(place, host)
        self.orders: SimpleQueue[tuple[Callable[[RankRun], Any], Future] | None] = SimpleQueue()

    def submit(self, order: Callable[[RankRun], Result]) -> Future[Result]:
        future: Future[Result] = Future()
        self.orders.put((order, future))
        return future

    def run(self) -> None:
        watchful_wait.set(self.host.poll_until)
        while self._obey_next():
            pass
        self.rank_run.close()

    def _obey_next(self) -> bool:
        """A frame for each order, so that an idle thread holds on to nothing of its run's owner."""
        if (entry := self.orders.get()) is None:
            return False
        order, future = entry
        try:
            result = order(self.rank_run)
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


def _dismiss(drivers: list[_Driver]) -> None:
    for driver in drivers:
        driver.orders.put(None)


class ThreadedRun:
    """A `Run` whose caller sees all rows. No collective is in flight between two of its calls."""

    def __init__(self, places: list[Place], patience: float) -> None:
        self._on_gpus = places[0].gpu is not None
        self._posts = thread_posts([place.name for place in places])
        self._hosts = [HostCollective(post, patience) for post in self._posts]
        self._drivers = [_Driver(*pair) for pair in zip(places, self._hosts, strict=True)]
        self.first = self._drivers[0].rank_run
        self._dismiss = weakref.finalize(self, _dismiss, self._drivers)
        self._dismiss.atexit = False
        for driver in self._drivers:
            driver.start()

    def _on_every_rank(self, order: Callable[[RankRun], Result]) -> list[Result]:
        if not (self._dismiss.alive and self._drivers[0].is_alive()):
            raise LightGBMError("This training run has ended, or belongs to the process before a fork.")
        with _gpu_turn(os.getpid()) if self._on_gpus else nullcontext():
            try:
                futures = [driver.submit(order) for driver in self._drivers]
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

    def begin(self, config: Config, train_set: "Dataset", start_model: Model | None) -> None:
        self._on_every_rank(lambda run: run.configure(config, start_model))
        self._deal(train_set, RankRun.take_training)

    def add_validation(self, dataset: "Dataset") -> None:
        self._deal(dataset, RankRun.take_validation)

    def _deal(self, dataset: "Dataset", take: Callable[..., None]) -> None:
        ranges = split_rows(dataset.row_count(self.first.config), dataset.get_group(), len(self._drivers))
        start = self.first.predict_start(dataset)
        self._on_every_rank(lambda run: take(run, dataset, ranges[run.collective.rank], start))

    def update(self, gradients: Array | None = None, hessians: Array | None = None) -> bool:
        if gradients is None:
            return self._on_every_rank(RankRun.update)[0]
        gradients, hessians = settled(gradients), settled(hessians)

        def update(run: RankRun) -> bool:
            own = _own(run, gradients), _own(run, hessians)
            run.collective.barrier()  # No rank may allocate while another is in a reduction.
            return run.update(*own)

        return self._on_every_rank(update)[0]

    def rollback(self) -> None:
        self._on_every_rank(RankRun.rollback)

    def reconfigure(self, config: Config) -> None:
        self._on_every_rank(lambda run: run.reconfigure(config))

    def evaluate(self, set_number: int) -> list[Measurement]:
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

    def combine(self, measure: Callable[[], list[Measurement]], set_number: int) -> list[Measurement]:
        return measure()

    def fingerprint(self, with_rows: bool) -> dict[str, object]:
        return self._on_every_rank(lambda run: run.fingerprint(with_rows))[0]

    def finish(self) -> None:
        """Every call has already waited for every rank."""

    def abort(self, cause: BaseException) -> None:
        for post in self._posts:
            post.interrupt(Failure(Fault.ERROR, f"Training was stopped: {describe_error(cause)}"))

    def close(self) -> None:
        """A rank that does not come back in time is left behind, and closes itself if it ever does."""
        if not self._dismiss.alive:
            return
        self._dismiss()
        froze = any(host.failure and host.failure.fault == Fault.FROZE for host in self._hosts)
        deadline = time.monotonic() + (_WAKING_SECONDS if froze else _CLOSING_SECONDS)
        for driver in self._drivers:
            driver.join(max(0.0, deadline - time.monotonic()))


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
