"""Launching a kernel while the one before it still runs: CUDA's programmatic dependent launch.

A tree is a chain of dozens of short kernels, and this hides the start of each. CuPy cannot ask for it.
"""

from collections.abc import Sequence

import numpy as np

from waveboost.backends.cuda.runtime import driver
from waveboost.backends.cuda.runtime.bindings import bindings, checked, load_bindings
from waveboost.backends.cuda.runtime.handles import KernelArgument
from waveboost.structs.arrays import as_cupy


def is_available(architecture: int) -> bool:
    """Hopper was the first card to have it, and CUDA 12.3 the first driver to record it in a graph."""
    return architecture >= 90 and driver.is_at_least((12, 3)) and load_bindings() is not None


def launch(
    kernel: int,
    grid: tuple[int, ...],
    threads: int,
    arguments: Sequence[KernelArgument],
    shared: int,
    stream: int,
) -> None:
    """`kernel` and `stream` are the driver's handles."""
    cuda = bindings()
    early = cuda.CUlaunchAttribute()
    early.id = cuda.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
    early.value.programmaticStreamSerializationAllowed = 1
    config = cuda.CUlaunchConfig()
    config.gridDimX, config.gridDimY, config.gridDimZ = (*grid, 1, 1)[:3]
    config.blockDimX, config.blockDimY, config.blockDimZ = threads, 1, 1
    config.sharedMemBytes, config.hStream, config.attrs, config.numAttrs = shared, stream, [early], 1
    values = [_by_value(argument) for argument in arguments]
    addresses = np.array([value.ctypes.data for value in values], np.uint64)
    checked(cuda.cuLaunchKernelEx(config, kernel, addresses.ctypes.data, 0))


def _by_value(argument: KernelArgument) -> np.ndarray:
    if isinstance(argument, np.ndarray | np.generic):
        return np.asarray(argument)
    return np.array(0 if argument is None else as_cupy(argument).data.ptr, np.uint64)
