"""NCCL's binding for ranks that are threads on the emulator, with the rules that real NCCL imposes."""

import ctypes
import threading
from collections import defaultdict
from dataclasses import dataclass, field
from types import SimpleNamespace

import numpy as np
import pytest

real = pytest.importorskip("nccl.bindings.nccl")


def integers_at(address, count):
    return np.ctypeslib.as_array((ctypes.c_int64 * count).from_address(address))


@dataclass
class Communicator:
    rank: int
    size: int
    thread: int = field(default_factory=threading.get_ident)
    calls: int = 0
    state: int = real.Result.InProgress
    is_aborted: bool = False


class FakeNccl:
    """Every call stays in progress until all ranks have made it. Types and errors are the real binding's."""

    Config, UniqueId, NCCLError = real.Config, real.UniqueId, real.NCCLError
    DataType, RedOp, Result = real.DataType, real.RedOp, real.Result

    def __init__(self, version=lambda: 22809):
        self.get_version = version
        self.communicators = []
        self.is_stalled = False
        self.broken_rank = None
        self._lock = threading.Lock()
        self._calls = defaultdict(dict)
        self._id = real.UniqueId.from_buffer(bytearray(range(128)))

    def get_unique_id(self):
        return self._id

    def comm_init_rank_config(self, size, unique_id, rank, config):
        assert config.blocking == 0 and bytes(unique_id) == bytes(range(128))
        communicator = Communicator(rank, size, state=real.Result.Success)
        self.communicators.append(communicator)
        self._enter(communicator, np.zeros(0), np.zeros(0), real.RedOp.Sum, 0)
        return communicator

    def all_reduce(self, source, target, count, data_type, operator, communicator, stream):
        assert data_type == real.DataType.Int64
        self._enter(communicator, integers_at(source, count), integers_at(target, count), operator, 0)

    def reduce_scatter(self, source, target, count, data_type, operator, communicator, stream):
        offset = communicator.rank * count
        assert data_type == real.DataType.Int64 and target == source + 8 * offset, "not in place"
        arrays = integers_at(source, count * communicator.size), integers_at(target, count)
        self._enter(communicator, *arrays, operator, offset)

    def _enter(self, communicator, source, target, operator, offset):
        assert communicator.state == real.Result.Success and not communicator.is_aborted
        with self._lock:
            communicator.state = real.Result.InProgress
            communicator.calls += 1
            entries = self._calls[communicator.calls]
            entries[communicator.rank] = communicator, source, target, offset
            if len(entries) == communicator.size and not self.is_stalled:
                combine = {real.RedOp.Sum: np.sum, real.RedOp.Max: np.max}[operator]
                result = combine([entry[1] for entry in entries.values()], axis=0)
                for other, _, out, start in self._calls.pop(communicator.calls).values():
                    out[:] = result[start : start + len(out)]
                    other.state = real.Result.Success

    def comm_get_async_error(self, communicator):
        assert not communicator.is_aborted
        return int(real.Result.RemoteError if communicator.rank == self.broken_rank else communicator.state)

    def check_status(self, status):
        if status not in (real.Result.Success, real.Result.InProgress):
            error = real.NCCLError.__new__(real.NCCLError)  # Its constructor needs the library.
            error.args = (real.Result(status).name,)
            raise error

    def get_last_error(self, communicator):
        return "Connection closed by remote peer"

    def comm_abort(self, communicator):
        assert not communicator.is_aborted and communicator.thread == threading.get_ident()
        communicator.is_aborted = True


def install(patch, **options):
    from support import emulator
    from waveboost.collectives import nccl

    emulator.install(patch)
    fake = FakeNccl(**options)
    patch.setattr(emulator.EmulatedBackend, "stream", SimpleNamespace(ptr=0), raising=False)
    patch.setattr(nccl, "load_nccl", lambda: fake)
    return fake
