"""Host arrays that are aligned for the processor's cache."""

import math

import numpy as np
from numpy.typing import DTypeLike


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """An array that starts on a pair of cache lines, which processors fetch together."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    block = np.zeros(size + 128, np.uint8)
    return block[-block.ctypes.data % 128 :][:size].view(dtype).reshape(shape)
