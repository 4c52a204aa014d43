"""Queueing many batches of trees on a GPU before the host reads any."""

from collections.abc import Callable
from functools import partial

import numpy as np

from waveboost.backends.cuda.backend import CudaBackend
from waveboost.backends.cuda.runtime.memory_pool import BlockEnd
from waveboost.backends.cuda.runtime.turns import TURNS
from waveboost.backends.cuda.scoring import table_record
from waveboost.backends.cuda.workspace import Workspace
from waveboost.backends.interface.grown_trees import FinishedBlock
from waveboost.backends.interface.growth import Backlog, Steps
from waveboost.structs.arrays import Array
from waveboost.structs.rows import BinnedRows

_THREADS = 512


class CudaBacklog(Backlog):
    """`Backlog` in a workspace's ring of host slots."""

    def __init__(self, backend: CudaBackend, space: Workspace) -> None:
        self._backend, self._space = backend, space
        self.block_size = space.host_slots // 2
        self._sums: list[np.ndarray] = []

    def add_trees(self, rows: BinnedRows, scores: Array) -> None:
        space = self._space
        table, grid = (
            table_record(self._backend, rows, space.features),
            (space.blocks(rows.count, _THREADS, 4), 1),
        )
        space.launch("rows/leaves", "add_delivered_trees", grid, _THREADS, table, scores)

    def sum_sender(self, sums: Array) -> Steps:
        backend, record = self._backend, self._space.record
        slots = backend.pinned((self._space.host_slots, sums.size), np.int64)
        self._sums.append(slots)
        arguments = record, sums, np.int32(sums.size), np.uint64(slots.ctypes.data)
        return lambda: backend.launch("rows/leaves", "send_sums", 1, 128, *arguments, early=True)

    def mark(self, batches: int) -> Callable[[], FinishedBlock]:
        space = self._space
        slots = np.arange(space.slot - batches + 1, space.slot + 1) % space.host_slots
        # No closure, which the traceback of a Ctrl-C would keep, with all the fit's memory.
        return partial(self._receive, self._backend.block_end(), slots)

    def _receive(self, end: BlockEnd, slots: np.ndarray) -> FinishedBlock:
        TURNS.pass_until(end.event)
        trees = self._space.trees_in(int(slots[0]), len(slots))
        finite = list(map(all, self._space.status["finite"][slots].tolist()))
        return FinishedBlock(trees, finite, [ring[slots] for ring in self._sums])
