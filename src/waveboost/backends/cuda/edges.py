"""Finding bin edges from a sample of rows."""

import numpy as np

from waveboost.backends.cuda.backend import CudaOperations
from waveboost.backends.cuda.runtime.handles import KernelArguments
from waveboost.backends.interface.edges import EdgeOperations
from waveboost.structs.arrays import Array
from waveboost.structs.bin_tables import EdgeRules, EdgeSummary

_TILE = 32
_SORT_THREADS = 512


class CudaEdges(CudaOperations, EdgeOperations):
    """`EdgeOperations` on a GPU."""

    sample_bytes = 2 * 2**30

    def prepare(self) -> None:
        self.backend.load("binning/sample_sorting", "binning/edges", "binning/binning")

    def copy_columns(self, values: Array, by_column: bool, columns: Array, first_row: int) -> None:
        features, rows = values.shape if by_column else values.shape[::-1]
        strides = (1, rows) if by_column else (features, 1)
        grid = self.backend.blocks(-(-rows // _TILE) * -(-features // _TILE), 1)
        sizes = map(np.int64, (*strides, rows, features, columns.shape[1], first_row))
        self.backend.launch(
            "binning/sample_sorting", f"copy_columns_{values.dtype.name}", grid, 256, values, *sizes, columns
        )

    def sort_segments(self, values: Array, starts: np.ndarray) -> None:
        count = len(starts) - 1
        scratch = self.backend.empty(values.shape, values.dtype)
        arguments = values, scratch, self.backend.upload(starts), np.int32(count)
        grid = self.backend.blocks(count, 1, per_multiprocessor=16)
        self.backend.launch(
            "binning/sample_sorting", f"sort_segments_{values.dtype.name}", grid, _SORT_THREADS, *arguments
        )

    def find_edges(
        self,
        values: Array,
        starts: np.ndarray,
        max_bins: np.ndarray,
        edge_starts: np.ndarray,
        rules: EdgeRules,
    ) -> tuple[np.ndarray, np.ndarray]:
        count = len(max_bins)
        edges = self.backend.zeros(int(edge_starts[-1]), np.float64)
        summaries = self.backend.empty((count, len(EdgeSummary)), np.float64)
        tables = [self.backend.upload(table) for table in (starts, max_bins, edge_starts)]
        arguments: KernelArguments = values, *tables, np.int32(count), *map(np.int64, rules), edges, summaries
        # A feature is one thread's chain of dependent loads, so few features get a warp each.
        threads = 1 if count <= 32 * self.backend.multiprocessors else 32
        self.backend.launch(
            "binning/edges", f"find_edges_{values.dtype.name}", -(-count // threads), threads, *arguments
        )
        return self.backend.download(edges), self.backend.download(summaries)
