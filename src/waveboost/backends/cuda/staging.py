"""Raw data into GPU memory at the speed of the host link.

One thread cannot copy that fast, and pinning the user's memory costs more than copying it. So several
threads fill the next few pinned buffers, while earlier ones cross the link and kernels use them. Bytes that
only need copying go a small piece at a time; a block that needs converting is one piece.
"""

import os
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from waveboost.backends.cuda.backend import CudaBackend
from waveboost.backends.cuda.runtime.copying import NativeCopiers, load_routines
from waveboost.structs.arrays import Array
from waveboost.structs.blocks import Block, run_addresses
from waveboost.utils.threads import core_count

BLOCK_BYTES = 32 * 2**20
SHARE_BYTES = 4 * 2**20
"""What one thread converts at a time. No more than this in all is sent without pinning."""
BLOCKS_AHEAD = 3
PIECE_BYTES = 8 * 2**20
PIECES_AHEAD = 2
"""These and the one that is being sent should fit in the processor's cache."""

# Pinning is slow and unpinning stalls every GPU, so buffers are kept for the life of the process.
_spare_buffers: defaultdict[tuple[type, int], deque[np.ndarray]] = defaultdict(deque)


class _Piece(NamedTuple):
    block: Block
    skipped: int
    size: int
    target: Array
    """The block's, as bytes."""


def gpu_of(backend: CudaBackend) -> int | None:
    return backend.device


def place(backend: CudaBackend, host: np.ndarray) -> Array:
    """A contiguous host array in the back end's memory, for reading only."""
    array = backend.empty(host.shape, host.dtype)
    source, target, step = host.reshape(-1), array.reshape(-1), BLOCK_BYTES // host.itemsize
    spans = [slice(start, start + step) for start in range(0, len(source), step)]
    blocks = [_block_of(source[span].reshape(-1, 1)) for span in spans]
    for _ in _send(backend, blocks, [target[span] for span in spans]):
        pass
    return array


def _block_of(part: np.ndarray) -> Block:
    def fill(out: np.ndarray, lines: range) -> None:
        np.copyto(out, part[lines.start : lines.stop])

    return Block((len(part), 1), part.dtype, fill, part, partial(run_addresses, part, range(len(part))))


def stage(backend: CudaBackend, blocks: list[Block]) -> Iterator[Array]:
    """Each block in turn, valid until the next is asked for. All have one type, and the first is largest."""
    if not blocks:
        return
    buffer = backend.empty(blocks[0].size, blocks[0].dtype)
    arrays = {shape: buffer[: shape[0] * shape[1]].reshape(shape) for shape in {one.shape for one in blocks}}
    for block in _send(backend, blocks, [arrays[block.shape] for block in blocks]):
        yield arrays[block.shape]


def _send(backend: CudaBackend, blocks: list[Block], targets: list[Array]) -> Iterator[Block]:
    """Queues the copy of each block to its target, and then yields it."""
    total = sum(block.nbytes for block in blocks)
    if total <= SHARE_BYTES or blocks[0].nbytes > BLOCK_BYTES:
        for block, target in zip(blocks, targets, strict=True):
            backend.write(target, _whole(block))
            yield block
    elif all(block.locate for block in blocks) and (routines := load_routines()):
        pieces = _cut(blocks, targets, PIECE_BYTES)
        threads = min(_copier_count(), 4 * total // SHARE_BYTES)
        copiers = NativeCopiers(routines, _copiers(os.getpid()), threads, len(pieces))
        yield from _through_buffers(backend, pieces, copiers, PIECE_BYTES, PIECES_AHEAD)
    else:
        pieces = _cut(blocks, targets, BLOCK_BYTES)
        yield from _through_buffers(backend, pieces, _Converters(), BLOCK_BYTES, BLOCKS_AHEAD)


def _whole(block: Block) -> np.ndarray:
    if block.ready is not None:
        return block.ready
    values = np.empty(block.shape, block.dtype)
    block.fill(values, range(len(values)))
    return values


def _cut(blocks: list[Block], targets: list[Array], most: int) -> deque[_Piece]:
    as_bytes = (target.reshape(-1).view(np.uint8) for target in targets)
    return deque(
        _Piece(block, skipped, min(most, block.nbytes - skipped), target)
        for block, target in zip(blocks, as_bytes, strict=True)
        for skipped in range(0, block.nbytes, most)
    )


def _copier_count() -> int:
    """Not a thread for every core: the one that feeds the GPU must never wait for its turn."""
    return core_count() - core_count() // 4


@cache
def _copiers(process_id: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_copier_count(), thread_name_prefix="waveboost-copier")


class _Converters:
    """The twin of `NativeCopiers` for whole blocks, which threads `fill`."""

    def __init__(self) -> None:
        self._unfinished: set[Future[None]] = set()

    def start(self, block: Block, skipped: int, buffer: np.ndarray) -> Callable[[], None]:
        values = buffer.view(block.dtype).reshape(block.shape)
        count, copiers = len(values), _copiers(os.getpid())
        step = -(-count // -(-values.nbytes // SHARE_BYTES))
        spans = [range(start, min(start + step, count)) for start in range(0, count, step)]
        shares = [copiers.submit(block.fill, values[span.start : span.stop], span) for span in spans]
        self._unfinished.update(shares)
        return partial(self._finish, shares)

    def _finish(self, shares: list[Future[None]]) -> None:
        for share in reversed(shares):  # The last ends last, so this thread wakes once.
            share.result()
        self._unfinished.difference_update(shares)

    def close(self) -> None:
        wait(self._unfinished)


def _through_buffers(
    backend: CudaBackend,
    waiting: deque[_Piece],
    copiers: NativeCopiers | _Converters,
    buffer_bytes: int,
    ahead: int,
) -> Iterator[Block]:
    spare = _spare_buffers[type(backend), buffer_bytes]
    filling: deque[tuple[_Piece, np.ndarray, Callable[[], None]]] = deque()
    sending: deque[tuple[Any, np.ndarray]] = deque()

    def free_buffer() -> np.ndarray:
        if len(sending) > 1:
            backend.waiter(sending[0][0])
            return sending.popleft()[1]
        try:
            return spare.pop()
        except IndexError:
            return backend.pinned(buffer_bytes, np.uint8)

    try:
        while waiting or filling:
            while waiting and len(filling) < ahead:
                piece, buffer = waiting.popleft(), free_buffer()
                filling.append(
                    (piece, buffer, copiers.start(piece.block, piece.skipped, buffer[: piece.size]))
                )
            (block, skipped, size, target), buffer, finish = filling[0]
            finish()
            filling.popleft()
            backend.write(target[skipped : skipped + size], buffer[:size])
            sending.append((backend.event(), buffer))
            if skipped + size == block.nbytes:
                yield block
    finally:
        copiers.close()
        if sending:
            backend.waiter(sending[-1][0])
        spare.extend([buffer for _, buffer, _ in filling] + [buffer for _, buffer in sending])
