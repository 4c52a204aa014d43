"""Finding bin edges from a sample of rows."""

from typing import Protocol

import numpy as np

from waveboost.structs.arrays import Array
from waveboost.structs.bin_tables import EdgeRules


class EdgeOperations(Protocol):
    """LightGBM's binning rules. A segment holds one feature's sampled values."""

    sample_bytes: int
    """How much of the sample to work on at once."""

    def prepare(self) -> None:
        """Load the kernels of edges and of binning."""

    def copy_columns(self, values: Array, by_column: bool, columns: Array, first_row: int) -> None:
        """Copy a dense chunk into its place in `columns` [features][rows]."""

    def sort_segments(self, values: Array, starts: np.ndarray) -> None:
        """Sort each segment in place, with NaN last."""

    def find_edges(
        self,
        values: Array,
        starts: np.ndarray,
        max_bins: np.ndarray,
        edge_starts: np.ndarray,
        rules: EdgeRules,
    ) -> tuple[np.ndarray, np.ndarray]:
        """On the host: each sorted segment's edges, from its place in `edge_starts`, and an `EdgeSummary`."""
