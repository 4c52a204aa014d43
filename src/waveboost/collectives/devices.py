"""Collectives over GPU memory that need no NCCL."""

from collections.abc import Callable
from typing import NoReturn, Protocol

import numpy as np

from waveboost.backends.cuda import reduction as operations
from waveboost.backends.cuda.backend import CudaBackend
from waveboost.backends.cuda.runtime.handles import Event
from waveboost.collectives.base import Collective, Reduction, Value
from waveboost.collectives.host import HostCollective, part_of
from waveboost.structs.arrays import Array

_SCRATCH_ITEMS = 1 << 20


class RouteError(Exception):
    """A route that is on trial does not work. The run goes on by another."""


class Watch(Protocol):
    """How a route waits and fails: through the `HostCollective`, or while on trial through a stand-in."""

    def poll_until(self, is_done: Callable[[], bool]) -> None: ...

    def count_device_call(self) -> None: ...

    def fail_on_link(self, trouble: str) -> NoReturn: ...

    def fail_on_absence(self, rank: int) -> NoReturn: ...


class DeviceCollective(Collective):
    """Reduces through host memory, which works between any GPUs. Subclasses take quicker ways."""

    route = "host memory"

    def __init__(self, host: HostCollective, backend: CudaBackend) -> None:
        backend.load(operations.FILE)
        self.host = host
        self.watch: Watch = host
        self.backend = backend
        self.rank = host.rank
        self.size = host.size
        self._plain_waiter = backend.waiter
        backend.waiter = self._wait_for

    def open(self) -> None:
        """Make the links, or raise `RouteError`. Only the constructor may exchange host messages."""

    def trust(self) -> None:
        """End the trial: from now on a failure ends the run."""
        self.watch = self.host

    def _wait_for(self, event: Event) -> None:
        self.watch.poll_until(lambda: event.done)

    def reduce(self, array: Array, reduction: Reduction = "sum") -> None:
        values = self.backend.download(array)
        self.host.reduce(values, reduction)
        self.backend.write(array, values)

    def reduce_scatter(self, array: Array) -> None:
        values = self.backend.download(array)
        self.host.reduce_scatter(values)
        self.backend.write(self._own_part(array), self._own_part(values))

    def _own_part(self, array: Array) -> Array:
        return part_of(array.reshape(-1), self.rank, self.size)

    def reduce_host(self, array: np.ndarray, reduction: Reduction = "sum") -> np.ndarray:
        return self.host.reduce_host(array, reduction)

    def gather(self, value: Value) -> list[Value]:
        return self.host.gather(value)

    def agree(self, facts: dict[str, object]) -> None:
        self.host.agree(facts)

    def barrier(self) -> None:
        self.host.barrier()

    def abort(self, cause: BaseException) -> None:
        self.host.abort(cause)

    def finish(self) -> None:
        self.backend.wait()
        self.host.finish()

    def close(self) -> None:
        self.backend.waiter = self._plain_waiter


class CopyCollective(DeviceCollective):
    """Ranks in one process: each reduces one part from copies of the others', then fetches the other parts.

    Streams wait only for events that are already recorded, so a failed rank leaves no GPU waiting.
    """

    route = "device-to-device copies"
    has_device_links = True

    def __init__(self, host: HostCollective, backend: CudaBackend) -> None:
        super().__init__(host, backend)
        self._scratch = backend.empty(_SCRATCH_ITEMS, np.int64)

    def reduce(self, array: Array, reduction: Reduction = "sum") -> None:
        arrays = self._reduce_own_part(array, reduction)
        for peer in self.host.peers:
            self.backend.copy(*(part_of(arrays[rank], peer, self.size) for rank in (self.rank, peer)))
        self._synchronize("the end of a reduction", None)

    def reduce_scatter(self, array: Array) -> None:
        self._reduce_own_part(array, "sum")

    def _reduce_own_part(self, array: Array, reduction: Reduction) -> list[Array]:
        arrays = self._synchronize(f"a {reduction} of {array.size} numbers", array.reshape(-1))
        own = self._own_part(array)
        for peer in self.host.peers:
            theirs = self._own_part(arrays[peer])
            for start in range(0, len(own), _SCRATCH_ITEMS):
                piece = slice(start, start + _SCRATCH_ITEMS)
                fetched = self._scratch[: len(own[piece])]
                self.backend.copy(fetched, theirs[piece])
                operations.combine(self.backend, own[piece], fetched, maximum=reduction == "max")
        self._synchronize("reduced parts", None)
        return arrays

    def _synchronize(self, tag: str, array: Value) -> list[Value]:
        """Put this stream's later work after every rank's work so far, and swap arrays."""
        offers = self.host.share(tag, (self.backend.event(), array))
        for peer in self.host.peers:
            self.backend.follow(offers[peer][0])
        return [offered for _, offered in offers]

    def close(self) -> None:
        super().close()
        vars(self).pop("_scratch", None)
