"""Reading a table's raw values, and deciding a split on one. The twin of `kernels/prediction/forest.cuh`."""

from typing import NamedTuple

import numpy as np

from waveboost.backends.cpu.runtime.compiler import helper
from waveboost.model.forest import BY_CATEGORY, NAN_GOES_RIGHT, ZERO_IS_MISSING, ZERO_MARGIN
from waveboost.structs.chunks import Chunk, SparseChunk


class RawRows(NamedTuple):
    """A dense or a sparse chunk. One type for both spares a second compilation."""

    values: np.ndarray
    """Flattened."""
    row_starts: np.ndarray
    """Empty for a dense chunk, like `features`."""
    features: np.ndarray
    row_stride: int
    feature_stride: int


_DENSE = np.empty(0, np.int64), np.empty(0, np.int32)


def rows_of(chunk: Chunk) -> RawRows:
    if isinstance(chunk, SparseChunk):
        return RawRows(chunk.values, chunk.row_starts, chunk.features, 0, 0)
    line = chunk.values.shape[1]
    strides = (1, line) if chunk.by_column else (line, 1)
    return RawRows(chunk.values.ravel(), *_DENSE, *strides)


@helper
def gather(
    rows: RawRows, first: int, count: int, features: np.ndarray, columns: np.ndarray, block: np.ndarray
) -> None:
    """Copy the features that the model reads into `block` [column][row], which `clear_entries` left ready."""
    values, row_starts, entry_features, row_stride, feature_stride = rows
    for row in range(count):
        if len(row_starts):
            for entry in range(row_starts[first + row], row_starts[first + row + 1]):
                if columns[entry_features[entry]] >= 0:
                    block[columns[entry_features[entry]], row] = values[entry]
        else:
            start = (first + row) * row_stride
            for column in range(len(features)):
                block[column, row] = values[np.uint64(start + features[column] * feature_stride)]


@helper
def clear_entries(rows: RawRows, first: int, count: int, columns: np.ndarray, block: np.ndarray) -> None:
    """Zero the entries of sparse rows again, which costs less than clearing a wide block."""
    _, row_starts, entry_features, _, _ = rows
    for row in range(count if len(row_starts) else 0):
        for entry in range(row_starts[first + row], row_starts[first + row + 1]):
            if columns[entry_features[entry]] >= 0:
                block[columns[entry_features[entry]], row] = 0


@helper
def goes_right(value: float, threshold: float, rule: int, category_sets: np.ndarray) -> bool:
    if rule & (BY_CATEGORY | ZERO_IS_MISSING):
        if rule & BY_CATEGORY:
            place = int(threshold)
            if not (value > -1 and value < 32.0 * category_sets[place]):
                return True
            category = int(value)
            return category_sets[place + 1 + (category >> 5)] >> (category & 31) & 1 == 0
        if abs(value) <= ZERO_MARGIN:
            return rule & NAN_GOES_RIGHT != 0
    # Without `or` and `and`, so that there is no branch to mispredict.
    return (value > threshold) | ((value != value) & (rule & NAN_GOES_RIGHT != 0))
