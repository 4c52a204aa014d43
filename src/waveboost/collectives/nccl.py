"""Collectives between GPUs through NCCL, with a communicator that never blocks and so can be aborted."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from waveboost.backends.cuda.backend import CudaBackend
from waveboost.backends.cuda.runtime.handles import Event
from waveboost.collectives.base import Reduction
from waveboost.collectives.devices import DeviceCollective, RouteError
from waveboost.collectives.host import HostCollective
from waveboost.structs.arrays import Array


@cache
def load_nccl() -> Any:
    """nccl4py's low-level binding, or None where it or the library is missing."""
    try:
        from nccl.bindings import nccl

        nccl.get_version()
    except (ImportError, RuntimeError):
        return None
    return nccl


class NcclCollective(DeviceCollective):
    """Reduces with NCCL, between ranks that each have a GPU of their own."""

    route = "NCCL"

    def __init__(self, host: HostCollective, backend: CudaBackend, nccl: Any) -> None:
        host.agree({"the NCCL version": nccl.get_version()})
        self._nccl = nccl
        self._communicator: Any = None
        self._address = host.share("NCCL's start", None if host.rank else self._listen())[0]
        super().__init__(host, backend)

    def _listen(self) -> bytes | str | None:
        """The address at which the ranks meet, or why there is none."""
        try:
            return bytes(self._nccl.get_unique_id())
        except self._nccl.NCCLError as error:
            return f"NCCL reports {error}"

    def open(self) -> None:
        if not isinstance(self._address, bytes):
            raise RouteError(self._address)
        nccl = self._nccl
        settings = nccl.Config()
        settings.blocking = 0
        with self._reporting():
            unique_id = nccl.UniqueId.from_buffer(bytearray(self._address))
            self._communicator = nccl.comm_init_rank_config(self.size, unique_id, self.rank, settings)
            self.watch.poll_until(self._is_ready)

    def reduce(self, array: Array, reduction: Reduction = "sum") -> None:
        operator = self._nccl.RedOp.Sum if reduction == "sum" else self._nccl.RedOp.Max
        self._queue(self._nccl.all_reduce, array, array, operator)

    def reduce_scatter(self, array: Array) -> None:
        self._queue(self._nccl.reduce_scatter, array, self._own_part(array), self._nccl.RedOp.Sum)

    def _queue(self, operation: Any, source: Array, target: Array, operator: int) -> None:
        self.watch.count_device_call()
        if not target.size:
            return
        addresses = self.backend.address(source), self.backend.address(target)
        int64 = self._nccl.DataType.Int64
        with self._reporting():
            operation(*addresses, target.size, int64, operator, self._communicator, self.backend.stream.ptr)
            # The call may return before its kernel is on the stream, and later work must come after it.
            self.watch.poll_until(self._is_ready)

    def _wait_for(self, event: Event) -> None:
        with self._reporting():
            self.watch.poll_until(lambda: self._is_ready() and event.done)

    def _is_ready(self) -> bool:
        state = self._nccl.comm_get_async_error(self._communicator)
        self._nccl.check_status(state)
        return bool(state == self._nccl.Result.Success)

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except self._nccl.NCCLError as error:
            detail = "" if self._communicator is None else self._nccl.get_last_error(self._communicator)
            self.watch.fail_on_link(f"NCCL reports {error}. {detail} (NCCL_DEBUG=WARN shows more.)")

    def close(self) -> None:
        """Abort, even after a good run: the stream is idle then, and destroying would wait for the peers."""
        super().close()
        communicator, self._communicator = self._communicator, None
        if communicator is not None:
            self._nccl.comm_abort(communicator)
