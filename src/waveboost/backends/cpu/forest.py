"""Reading a table's raw values, and deciding a split on one. The twin of `kernels/prediction/forest.cuh`."""

from typing import TypeAlias

import numpy as np

from waveboost.backends.cpu.runtime.compiler import helper
from waveboost.model.forest import BY_CATEGORY, NAN_GOES_RIGHT, ZERO_IS_MISSING, ZERO_MARGIN
from waveboost.structs.chunks import DenseChunk, SparseChunk

Rows: TypeAlias = tuple[np.ndarray, np.ndarray, np.ndarray, int, int]
"""Flat values; row starts and features, empty when dense; the strides of a row and of a feature.

One type for both kinds of chunk spares a second compilation.
"""

_DENSE = np.empty(0, np.int64), np.empty(0, np.int32)


def rows_of(chunk: DenseChunk | SparseChunk) -> Rows:
    if isinstance(chunk, SparseChunk):
        return chunk.values, chunk.row_starts, chunk.features, 0, 0
    line = chunk.values.shape[1]
    return (
        (chunk.values.ravel(), *_DENSE, 1, line)
        if chunk.by_column
        else (chunk.values.ravel(), *_DENSE, line, 1)
    )


@helper
def gather(
    rows: Rows, first: int, count: int, features: np.ndarray, columns: np.ndarray, block: np.ndarray
) -> None:
    """Copy the features that the model reads into `block` [column][row], which `forget` left ready."""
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
def forget(rows: Rows, first: int, count: int, columns: np.ndarray, block: np.ndarray) -> None:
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
