"""Raw data as arrays that CPU kernels can read. It is copied only where its type or layout calls for that."""

from collections.abc import Iterator

import numpy as np

from waveboost.backends.cpu.backend import CpuOperations
from waveboost.backends.interface.staging import StagingOperations
from waveboost.structs.blocks import Block


def _fill_share(part: int, parts: int, block: Block, array: np.ndarray) -> None:
    start, stop = len(array) * part // parts, len(array) * (part + 1) // parts
    block.fill(array[start:stop], range(start, stop))


class CpuStaging(CpuOperations, StagingOperations):
    """`StagingOperations` on the CPU."""

    block_bytes = 32 * 2**20

    def place(self, host: np.ndarray) -> np.ndarray:
        return host

    def stage(self, blocks: list[Block]) -> Iterator[np.ndarray]:
        buffer = None
        for block in blocks:
            if block.ready is not None:
                yield block.ready
                continue
            buffer = np.empty(block.size, block.dtype) if buffer is None else buffer
            array = buffer[: block.size].reshape(block.shape)
            self.backend.run(
                _fill_share, min(self.backend.parts(block.size, 250_000), len(array)), block, array
            )
            yield array
