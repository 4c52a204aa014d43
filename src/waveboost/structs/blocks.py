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
    locate: Callable[[], np.ndarray] | None = None
    """Where that memory holds its bytes in runs of one length, gives the int64 address of each."""

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


def run_addresses(array: np.ndarray, lines: range | np.ndarray) -> np.ndarray:
    """`Block.locate` for some lines of an array in which each is contiguous."""
    if isinstance(lines, range):
        is_one_run = array.flags.c_contiguous
        lines = np.arange(lines.start, lines.start + 1 if is_one_run else lines.stop)
    return array.ctypes.data + array.strides[0] * lines.astype(np.int64, copy=False)
