"""Raw data as arrays that CPU kernels can read. It is copied only where its type or layout calls for that."""

from collections.abc import Iterator

import numpy as np

from waveboost.backends.cpu.backend import CpuBackend
from waveboost.structs.blocks import Block

BLOCK_BYTES = 32 * 2**20


def gpu_of(backend: CpuBackend) -> int | None:
    return None


def place(backend: CpuBackend, host: np.ndarray) -> np.ndarray:
    """A contiguous host array in the back end's memory, for reading only."""
    return host


def stage(backend: CpuBackend, blocks: list[Block]) -> Iterator[np.ndarray]:
    """Each block in turn, valid until the next is asked for. All have one type, and the first is largest."""
    buffer = None
    for block in blocks:
        if block.ready is not None:
            yield block.ready
            continue
        buffer = np.empty(block.size, block.dtype) if buffer is None else buffer
        array = buffer[: block.size].reshape(block.shape)
        backend.run(_fill_share, min(backend.parts(block.size, 250_000), len(array)), block, array)
        yield array


def _fill_share(part: int, parts: int, block: Block, array: np.ndarray) -> None:
    start, stop = len(array) * part // parts, len(array) * (part + 1) // parts
    block.fill(array[start:stop], range(start, stop))
