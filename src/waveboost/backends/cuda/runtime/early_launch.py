"""Launching a kernel while the one before it still runs: CUDA's programmatic dependent launch.

A tree is a chain of dozens of short kernels, and this hides the start of each. CuPy cannot ask for it.
"""

import ctypes
from typing import Any

import numpy as np

from waveboost.backends.cuda.runtime import driver

_PROGRAMMATIC_STREAM_SERIALIZATION = 6


class _Attribute(ctypes.Structure):
    _fields_ = (("kind", ctypes.c_int), ("padding", ctypes.c_int), ("value", ctypes.c_int * 16))


class _Configuration(ctypes.Structure):
    _fields_ = (
        ("grid", ctypes.c_uint * 3),
        ("block", ctypes.c_uint * 3),
        ("shared_bytes", ctypes.c_uint),
        ("stream", ctypes.c_void_p),
        ("attributes", ctypes.POINTER(_Attribute)),
        ("attribute_count", ctypes.c_uint),
    )


_EARLY = ctypes.pointer(_Attribute(_PROGRAMMATIC_STREAM_SERIALIZATION, 0, (1,)))


def is_available(architecture: int) -> bool:
    """Hopper was the first card to have it, and CUDA 12.3 the first driver to record it in a graph."""
    return architecture >= 90 and driver.is_at_least((12, 3))


def launch(
    kernel: int, grid: tuple[int, ...], threads: int, arguments: tuple[Any, ...], shared: int, stream: int
) -> None:
    """`kernel` and `stream` are the driver's handles."""
    values = [_by_value(argument) for argument in arguments]
    addresses = (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values))
    configuration = _Configuration((*grid, 1, 1)[:3], (threads, 1, 1), shared, stream, _EARLY, 1)
    driver.call("cuLaunchKernelEx", ctypes.byref(configuration), ctypes.c_void_p(kernel), addresses, None)


def _by_value(argument: Any) -> np.ndarray:
    if isinstance(argument, np.ndarray | np.generic):
        return np.asarray(argument)
    return np.array(0 if argument is None else argument.data.ptr, np.uint64)
