"""Some rows of a table as numbers in a back end's memory, which binning and prediction read."""

from dataclasses import dataclass
from typing import TypeAlias

from waveboost.structs.arrays import Array


@dataclass(frozen=True)
class DenseChunk:
    """Consecutive rows with every feature's value."""

    first_row: int
    count: int
    values: Array
    """Contiguous float32 or float64 [rows][features]: categories as codes, and NaN for missing."""
    by_column: bool = False
    """Whether the values are [features][rows] instead. Only for a caller that allows it."""


@dataclass(frozen=True)
class SparseChunk:
    """Compressed rows. An absent entry is zero."""

    first_row: int
    count: int
    row_starts: Array
    """int64, from 0, one more than the rows."""
    features: Array
    """int32, ascending within a row."""
    values: Array
    """float32 or float64, as in `DenseChunk`."""


Chunk: TypeAlias = DenseChunk | SparseChunk
