"""Collectives between GPUs through NCCL, with a communicator that never blocks and so can be aborted."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np

from waveboost.backends.cuda.backend import CudaBackend
from waveboost.backends.cuda.runtime.handles import Event
from waveboost.collectives.base import Reduction
from waveboost.collectives.devices import DeviceCollective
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
        super().__init__(host, backend)
        self._nccl = nccl
        self._communicator: Any = None
        try:
            self._connect()
        except BaseException as error:
            self.abort(error)
            self.close()
            raise

    def _connect(self) -> None:
        nccl = self._nccl
        self.host.agree({"the NCCL version": nccl.get_version()})
        probe = self.backend.zeros(self.size, np.int64)
        settings = nccl.Config()
        settings.blocking = 0
        with self._reporting():
            address = self.host.share("NCCL's start", b"" if self.rank else bytes(nccl.get_unique_id()))[0]
            unique_id = nccl.UniqueId.from_buffer(bytearray(address))
            self._communicator = nccl.comm_init_rank_config(self.size, unique_id, self.rank, settings)
            self.host.poll_until(self._is_ready)
        # Links open, and NCCL's kernels load, at the first use.
        self.reduce(probe)
        self.reduce(probe, "max")
        self.reduce_scatter(probe)
        self.backend.wait()
        self.host.barrier()

    def reduce(self, array: Array, reduction: Reduction = "sum") -> None:
        operator = self._nccl.RedOp.Sum if reduction == "sum" else self._nccl.RedOp.Max
        self._queue(self._nccl.all_reduce, array, array, operator)

    def reduce_scatter(self, array: Array) -> None:
        self._queue(self._nccl.reduce_scatter, array, self._own_part(array), self._nccl.RedOp.Sum)

    def _queue(self, operation: Any, source: Array, target: Array, operator: int) -> None:
        self.host.count_device_call()
        if not target.size:
            return
        addresses = self.backend.address(source), self.backend.address(target)
        int64 = self._nccl.DataType.Int64
        with self._reporting():
            operation(*addresses, target.size, int64, operator, self._communicator, self.backend.stream.ptr)
            # The call may return before its kernel is on the stream, and later work must come after it.
            self.host.poll_until(self._is_ready)

    def _wait_for(self, event: Event) -> None:
        with self._reporting():
            self.host.poll_until(lambda: self._is_ready() and event.done)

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
            self.host.fail_on_link(f"NCCL reports {error}. {detail} (NCCL_DEBUG=WARN shows more.)")

    def close(self) -> None:
        """Abort, even after a good run: the stream is idle then, and destroying would wait for the peers."""
        super().close()
        communicator, self._communicator = self._communicator, None
        if communicator is not None:
            self._nccl.comm_abort(communicator)
