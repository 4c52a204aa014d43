"""The arithmetic of a reduction between GPUs. It has no CPU twin: host arrays are reduced by NumPy."""

import numpy as np

from waveboost.backends.cuda.backend import CudaBackend
from waveboost.structs.arrays import Array

FILE = "ranks/reduction"
_THREADS = 256


def combine(backend: CudaBackend, target: Array, source: Array, maximum: bool) -> None:
    """Replace int64 `target` with its sum with `source`, or with the greater of the two."""
    grid = backend.blocks(len(target), _THREADS)
    backend.launch(FILE, "combine", grid, _THREADS, target, source, np.int64(len(target)), np.int32(maximum))
