"""Moving the user's raw data into a back end's memory."""

from collections.abc import Iterator
from typing import Protocol

import numpy as np

from waveboost.structs.arrays import Array
from waveboost.structs.blocks import Block


class StagingOperations(Protocol):
    """Host-to-device transfers of tables."""

    block_bytes: int
    """The size of the blocks that `stage` handles best."""

    def place(self, host: np.ndarray) -> Array:
        """A contiguous host array in the back end's memory, for reading only."""

    def stage(self, blocks: list[Block]) -> Iterator[Array]:
        """Yield each block in the back end's memory. One is valid until the next is asked for.

        All blocks have one type, and the first is the largest.
        """
