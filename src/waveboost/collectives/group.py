"""The ranks that one process drives. The host's part of a round is done once for all of them."""

import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Protocol, TypeVar

from waveboost.backends import Backend
from waveboost.backends.cuda.runtime.memory_pool import frees_postponed
from waveboost.collectives.base import Collective

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass
class Rank:
    """A device, and its link to the other ranks."""

    backend: Backend
    collective: Collective

    def close(self) -> None:
        with self.backend:
            # First, since freeing memory waits for the GPU, which may be stuck in a collective.
            self.collective.close()
            self.backend.release()


class RankGroup(Protocol):
    """Runs a task on each rank's own item, with that rank's back end entered. A failure ends the run."""

    ranks: Sequence[Rank]

    def working(self) -> AbstractContextManager[None]:
        """Must surround all use of the group. The first rank's back end is entered."""

    def reducing(self) -> AbstractContextManager[None]:
        """`working`, for work that reduces on the devices. Memory may not be freed before it ends."""

    def each(self, task: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """For a task that may wait for the other ranks."""

    def queue(self, task: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """For a task that waits for nothing once it has queued a reduction, except on the first rank."""

    def abort(self, cause: BaseException) -> None:
        """End the run on every rank."""

    def close(self) -> None:
        """Give back the devices' memory, and any threads."""


class SingleRank(RankGroup):
    """A process's only rank, alone or in a cluster."""

    def __init__(self, rank: Rank) -> None:
        self._rank = rank
        self.ranks = [rank]
        if rank.collective.size > 1:  # Other processes may address this rank's memory until it has closed.
            weakref.finalize(self, rank.close).atexit = False

    @contextmanager
    def working(self) -> Iterator[None]:
        with self._rank.backend as backend:
            try:
                yield
                if self._rank.collective.size > 1:
                    # The caller's own code may block on the GPU, and could not watch the other ranks.
                    backend.wait()
            except BaseException as error:
                self.abort(error)
                raise

    def reducing(self) -> AbstractContextManager[None]:
        is_alone = self._rank.collective.size == 1 or self._rank.backend.gpu is None
        return self.working() if is_alone else self._working_without_frees()

    @contextmanager
    def _working_without_frees(self) -> Iterator[None]:
        with frees_postponed(), self.working():
            yield

    def each(self, task: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        return list(map(task, items))

    queue = each

    def abort(self, cause: BaseException) -> None:
        with self._rank.backend:
            self._rank.collective.abort(cause)
            self._rank.collective.close()

    def close(self) -> None:
        self._rank.close()
