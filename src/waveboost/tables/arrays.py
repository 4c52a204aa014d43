"""Moving the user's small arrays between the host and the GPU library that they chose."""

import sys
from typing import Any

import numpy as np

from waveboost.backends.cuda.runtime.context import current_gpu_of
from waveboost.tables.inputs import as_array


def to_host(values: Any) -> np.ndarray:
    array = as_array(values)
    if isinstance(array, np.ndarray):
        return array
    with current_gpu_of(array):
        return array.get()


def library_of(array: Any) -> Any:
    """NumPy, CuPy or PyTorch."""
    return np if isinstance(array, np.ndarray) else sys.modules[type(array).__module__.partition(".")[0]]


def to_device_of(array: Any, host: np.ndarray) -> Any:
    """Host values in the library of `array`, and on its device."""
    library = library_of(array)
    if library.__name__ != "cupy":
        return library.asarray(host, device=array.device)
    with current_gpu_of(array):
        return library.asarray(host)
