"""Drawing the rows that a round's trees see. The CPU's twin describes the operations."""

import numpy as np

from waveboost.backends.cuda.backend import CudaBackend
from waveboost.backends.cuda.runtime.loops import launch_over
from waveboost.backends.cuda.targets import StoredTargets, numbers
from waveboost.structs.arrays import Array

FILE = "sampling/sampling"


def prepare(backend: CudaBackend) -> None:
    backend.load(FILE)


def draw_rows(
    backend: CudaBackend,
    key: int,
    first_row: int,
    targets: StoredTargets | None,
    fractions: tuple[float, float],
    bag: Array,
) -> None:
    rows = (np.int64(first_row), numbers(backend, targets and targets.labels), np.int64(len(bag)))
    launch_over(backend, FILE, "draw_rows", len(bag), np.uint64(key), *rows, *map(np.float64, fractions), bag)


def draw_queries(
    backend: CudaBackend, key: int, first_row: int, starts: Array, fraction: float, bag: Array
) -> None:
    queries = len(starts) - 1
    arguments = (np.uint64(key), np.int64(first_row), starts, np.int64(queries), np.float64(fraction))
    launch_over(backend, FILE, "draw_queries", 32 * queries, *arguments, bag)


def write_importances(
    backend: CudaBackend, gradients: Array, first_row: int, row_bits: int, keys: Array
) -> None:
    sizes = (np.int32(len(gradients)), np.int64(len(keys)), np.int64(first_row), np.int32(row_bits))
    launch_over(backend, FILE, "write_importances", len(keys), gradients, *sizes, keys)


def draw_one_side(
    backend: CudaBackend,
    key: int,
    first_row: int,
    keys: Array,
    search: Array,
    fraction: float,
    gradients: Array,
    bag: Array,
) -> None:
    draw = (np.uint64(key), np.int64(first_row), keys, search, np.float64(fraction), np.float32(1 / fraction))
    sizes = (np.int32(len(gradients)), np.int64(len(bag)))
    launch_over(backend, FILE, "draw_one_side", len(bag), *draw, *sizes, gradients, bag)
