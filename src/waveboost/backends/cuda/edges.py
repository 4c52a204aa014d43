"""Bin edges from a sample, by LightGBM's rules. The twin in `backends.cpu` says what each operation does."""

import numpy as np

from waveboost.backends.cuda.backend import CudaBackend
from waveboost.structs.arrays import Array
from waveboost.structs.bin_tables import EdgeRules, Summary

SAMPLE_BYTES = 2 * 2**30
_TILE = 32
_SORT_THREADS = 512


def prepare(backend: CudaBackend) -> None:
    backend.load("binning/sample_sorting", "binning/edges", "binning/binning")


def copy_columns(
    backend: CudaBackend, values: Array, by_column: bool, columns: Array, first_row: int
) -> None:
    features, rows = values.shape if by_column else values.shape[::-1]
    strides = (1, rows) if by_column else (features, 1)
    grid = backend.blocks(-(-rows // _TILE) * -(-features // _TILE), 1)
    sizes = map(np.int64, (*strides, rows, features, columns.shape[1], first_row))
    backend.launch(
        "binning/sample_sorting", f"copy_columns_{values.dtype.name}", grid, 256, values, *sizes, columns
    )


def sort_segments(backend: CudaBackend, values: Array, starts: np.ndarray) -> None:
    count = len(starts) - 1
    scratch = backend.empty(values.shape, values.dtype)
    arguments = values, scratch, backend.upload(starts), np.int32(count)
    grid = backend.blocks(count, 1, per_multiprocessor=16)
    backend.launch(
        "binning/sample_sorting", f"sort_segments_{values.dtype.name}", grid, _SORT_THREADS, *arguments
    )


def find_edges(
    backend: CudaBackend,
    values: Array,
    starts: np.ndarray,
    max_bins: np.ndarray,
    edge_starts: np.ndarray,
    rules: EdgeRules,
) -> tuple[np.ndarray, np.ndarray]:
    count = len(max_bins)
    edges = backend.zeros(int(edge_starts[-1]), np.float64)
    summaries = backend.empty((count, len(Summary)), np.float64)
    tables = [backend.upload(table) for table in (starts, max_bins, edge_starts)]
    arguments = values, *tables, np.int32(count), *map(np.int64, rules), edges, summaries
    # A feature is one thread's chain of dependent loads, so few features get a warp each.
    threads = 1 if count <= 32 * backend.multiprocessors else 32
    backend.launch(
        "binning/edges", f"find_edges_{values.dtype.name}", -(-count // threads), threads, *arguments
    )
    return backend.download(edges), backend.download(summaries)
