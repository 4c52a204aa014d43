"""The steps of a radix select, for many groups of rows at once. The CPU's twin describes them."""

import numpy as np

from waveboost.backends.cuda.backend import CudaBackend
from waveboost.backends.cuda.runtime.loops import THREADS, covering_grid, launch_over
from waveboost.backends.cuda.targets import StoredTargets
from waveboost.structs.arrays import Array

FILE = "sampling/selection"
_SCAN_THREADS = 512


def prepare(backend: CudaBackend) -> None:
    backend.load(FILE)


def _scan(backend: CudaBackend, name: str, keys: Array, groups: Array, units: Array, *others: object) -> None:
    """Few large blocks, since each ends by flushing its shared memory."""
    grid = backend.blocks(len(keys), 4 * _SCAN_THREADS, 3)
    backend.launch(FILE, name, grid, _SCAN_THREADS, keys, groups, units, np.int64(len(keys)), *others)


def write_residuals(backend: CudaBackend, targets: StoredTargets, scores: Array | None, keys: Array) -> None:
    launch_over(backend, FILE, "write_residuals", targets.count, targets.argument, scores, keys)


def count_digits(
    backend: CudaBackend,
    keys: Array,
    groups: Array | None,
    units: Array | None,
    search: Array,
    shift: int,
    counts: Array,
) -> None:
    _scan(
        backend,
        "count_digits",
        keys,
        groups,
        units,
        search,
        np.int32(shift),
        np.int32(counts.shape[1]),
        counts,
    )


def choose_digits(
    backend: CudaBackend, counts: Array, shift: int, first: bool, alpha: float, offset: int, search: Array
) -> None:
    groups, digits = counts.shape
    options = (np.int32(digits), np.int32(shift), np.int32(first), np.float64(alpha), np.int64(offset))
    backend.launch(FILE, "choose_digits", groups, max(digits, 32), counts, *options, search)


def find_neighbours(
    backend: CudaBackend,
    keys: Array,
    groups: Array | None,
    units: Array | None,
    search: Array,
    neighbours: Array,
) -> None:
    _scan(backend, "find_neighbours", keys, groups, units, search, neighbours)


def write_quantiles(
    backend: CudaBackend,
    search: Array,
    neighbours: Array,
    alpha: float,
    offset: int,
    unit: float,
    values: Array,
) -> None:
    options = (np.int64(len(search)), np.float64(alpha), np.int64(offset), np.float64(unit))
    backend.launch(
        FILE, "write_quantiles", covering_grid(len(search)), THREADS, search, neighbours, *options, values
    )
