"""Launching the kernels with which ranks sum through each other's memory. They have no CPU twin."""

from collections.abc import Callable

import numpy as np

from waveboost.backends.cuda.backend import CudaBackend
from waveboost.backends.cuda.workspace import Workspace
from waveboost.backends.interface.growth import RecordedExchange
from waveboost.backends.interface.growth_records import GrowthSpec
from waveboost.backends.interface.records import CANDIDATE, record
from waveboost.structs.arrays import Array

MAX_PEERS = 64
"""As in peer_exchange.cu, like `_HEADER_WORDS`."""
REDUCTION_WORDS = 2**20
"""A longer array is reduced in pieces."""
_REDUCTION_FILE, _EXCHANGE_FILE = "ranks/peer_reduction", "ranks/peer_exchange"
_SHORT_WORDS = 8192
_HEADER_WORDS = 4
_THREADS = 256
_LONGEST_TIMEOUT = 2**62

SIGNALS = np.dtype([("aborted", np.int32), ("late_rank", np.int32)])
PEERS = np.dtype(
    [(name, np.uint64) for name in ("flags", "progress", "signals", "timeout")]
    + [("rank", np.int32), ("size", np.int32)]
)
BUFFER = np.dtype([("of_rank", np.uint64), ("half", np.int64)])


class Peers:
    """One rank's side of the barrier, and of the reduction of arrays.

    `flags` and `buffers` hold the addresses of every rank's zeroed flags, and twice `REDUCTION_WORDS`.
    """

    def __init__(self, backend: CudaBackend, rank: int, flags: Array, buffers: Array) -> None:
        backend.load(_REDUCTION_FILE, _EXCHANGE_FILE)
        self.backend = backend
        self._tables, self._progress = (flags, buffers), backend.zeros(2, np.uint64)
        self._buffer = record(BUFFER, of_rank=backend.address(buffers), half=REDUCTION_WORDS)
        self.signals = backend.pinned(1, SIGNALS)
        self.signals[0] = 0, -1
        addresses = {"flags": backend.address(flags), "progress": backend.address(self._progress)}
        self.record = record(PEERS, **addresses, signals=self.signals.ctypes.data, rank=rank, size=len(flags))

    def set_timeout(self, seconds: float) -> None:
        """For the barriers that are queued or recorded from now on."""
        self.record["timeout"] = int(min(seconds * 1e9, _LONGEST_TIMEOUT))

    def abort(self) -> None:
        """Release every barrier that this rank's GPU waits at, now or later."""
        self.signals["aborted"] = 1

    def reduce(self, array: Array, maximum: bool) -> None:
        backend, launch = self.backend, self.backend.launch
        for start in range(0, len(array), REDUCTION_WORDS):
            piece = array[start : start + REDUCTION_WORDS]
            arguments = self.record, self._buffer, piece, np.int64(len(piece))
            if len(piece) <= _SHORT_WORDS:
                launch(_REDUCTION_FILE, "reduce_short", 1, 2 * _THREADS, *arguments, np.int32(maximum))
                continue
            blocks = backend.blocks(len(piece), _THREADS, 4)
            launch(_REDUCTION_FILE, "publish_long", blocks, _THREADS, *arguments)
            launch(_REDUCTION_FILE, "barrier", 1, 32, self.record)
            launch(_REDUCTION_FILE, "collect_long", blocks, _THREADS, *arguments, np.int32(maximum))

    def leave(self) -> None:
        self.backend.launch(_REDUCTION_FILE, "leave", 1, 32, self.record)


class PeerExchange(RecordedExchange):
    """`RecordedExchange` through peer memory.

    `share(words)` gives every rank a buffer of that length, and returns a device array of their addresses.
    """

    def __init__(
        self, peers: Peers, spec: GrowthSpec, space: Workspace, share: Callable[[int], Array]
    ) -> None:
        self._peers, self._spec, self._space = peers, spec, space
        entries = spec.batch * 2 * spec.rule("max_jobs")
        if spec.row_ranks > 1:
            words = entries * (_HEADER_WORDS + 2 * space.plane_cells)
            # Where the search is divided, the winners' barrier separates two uses.
            self._histograms = self._buffer(share, words, words if spec.parts == 1 else 0)
        if spec.parts > 1:
            words = entries * (1 + CANDIDATE.itemsize // 8 + spec.rule("set_words"))
            self._winners = self._buffer(share, words, words)

    def _buffer(self, share: Callable[[int], Array], words: int, half: int) -> np.ndarray:
        return record(BUFFER, of_rank=self._peers.backend.address(share(half + words)), half=half)

    def _barrier(self) -> None:
        arguments = self._space.record, self._peers.record, np.int32(self._spec.batch)
        self._peers.backend.launch(_EXCHANGE_FILE, "wave_barrier", 1, 32, *arguments, early=True)

    def _grid(self, cells: int) -> tuple[int, int]:
        """Blocks for each list, and lists at a time."""
        lists = min(self._spec.rule("max_jobs"), 16)
        return max(1, self._space.blocks(cells * lists, 2 * _THREADS, 4) // lists), lists

    def sum_array(self, array: Array) -> None:
        self._peers.reduce(array, maximum=False)

    def sum_histograms(self) -> None:
        spec, launch, cells = self._spec, self._space.launch, self._space.plane_cells
        buffer = self._peers.record, self._histograms
        launch(
            _EXCHANGE_FILE, "publish_histograms", self._grid(cells), _THREADS, *buffer, np.int32(spec.parts)
        )
        self._barrier()
        grid, part = self._grid(2 * cells // spec.parts), np.int32(spec.rank % spec.parts)
        launch(_EXCHANGE_FILE, "sum_histograms", grid, _THREADS, *buffer, part)

    def gather_winners(self) -> None:
        grid = -(-2 * self._spec.rule("max_jobs") // _THREADS), 1
        buffer = self._peers.record, self._winners
        self._space.launch(_EXCHANGE_FILE, "publish_winners", grid, _THREADS, *buffer)
        self._barrier()
        self._space.launch(_EXCHANGE_FILE, "gather_winners", grid, _THREADS, *buffer)
