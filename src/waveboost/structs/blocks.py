"""Host data on its way into a back end's memory."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Block(NamedTuple):
    """A two-dimensional array that need not exist yet."""

    shape: tuple[int, int]
    dtype: np.dtype
    fill: Callable[[np.ndarray, range], None]
    """Writes some lines, counted along the first axis, into a contiguous array. Threads call it at once."""
    ready: np.ndarray | None = None
    """The whole block, where the user's memory already holds it in this form."""

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize
