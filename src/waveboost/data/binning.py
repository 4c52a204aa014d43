"""Turning a table into binned rows in a back end's memory. Only the bins need fit there."""

from functools import cache, partial

import numpy as np

from waveboost.backends import Backend
from waveboost.structs.bin_tables import BinField, BinTable
from waveboost.structs.chunks import DenseChunk, SparseChunk
from waveboost.structs.rows import COLUMN_ALIGNMENT, BinLayout, BinnedRows, FeatureBins, Missing, SparseBins
from waveboost.tables.sources import Sparse
from waveboost.tables.table import Table

BYTE_BINS = 256
_COLUMNS_AT_ONCE = 32
"""Where a table is read by column, this keeps each read long however wide the table is."""


def column_shapes(layout: BinLayout, count: int, is_sparse: bool) -> tuple[tuple[int, int], tuple[int, int]]:
    """Of the byte columns and of the short columns."""
    padded = -(-count // COLUMN_ALIGNMENT) * COLUMN_ALIGNMENT
    shorts = int(np.count_nonzero(layout.bin_counts > BYTE_BINS))
    return (
        ((0, padded), (0, padded)) if is_sparse else ((len(layout.used) - shorts, padded), (shorts, padded))
    )


def entry_count(table: Table) -> int:
    return int(table.source.entry_counts(table.rows).sum()) if isinstance(table.source, Sparse) else 0


def bin_bytes(layout: BinLayout, count: int, is_sparse: bool, entries: int) -> int:
    if is_sparse:
        return 8 * (count + 1) + (4 + 2) * entries  # Row starts, features and bins.
    (byte_columns, length), (short_columns, _) = column_shapes(layout, count, is_sparse)
    return (byte_columns + 2 * short_columns) * length


def bin_rows(table: Table, layout: BinLayout, backend: Backend) -> BinnedRows:
    byte_shape, short_shape = column_shapes(layout, table.row_count, table.is_sparse)
    rows = BinnedRows(
        layout,
        table.row_count,
        backend.zeros(byte_shape, np.uint8),
        backend.zeros(short_shape, np.uint16),
        _bin_sparse(table, layout, entry_count(table), backend) if table.is_sparse else None,
    )
    if not table.is_sparse:
        _bin_dense(table, rows, backend)
    backend.wait()  # A later fit may read them from another stream.
    return rows


def _bin_dense(table: Table, rows: BinnedRows, backend: Backend) -> None:
    used, count = rows.layout.used, table.schema.feature_count
    if len(used) == 0:
        return
    tables = cache(partial(_placed, _host_table(rows.layout), backend))
    operations = backend.binning
    step = _COLUMNS_AT_ONCE if table.source.by_column else count
    for first in range(0, count, step):
        features = range(first, min(first + step, count))
        own = range(*used.searchsorted([features.start, features.stop]).tolist())
        for chunk in table.select(features).chunks(backend, any_order=True) if own else ():
            assert isinstance(chunk, DenseChunk)
            values = chunk.values, chunk.by_column, first, own, tables(chunk.values.dtype)
            operations.bin_dense(*values, rows.byte_columns, rows.short_columns, chunk.first_row)


def _bin_sparse(table: Table, layout: BinLayout, entries: int, backend: Backend) -> SparseBins:
    place = backend.staging.place
    positions = np.full(len(layout.features), -1, np.int32)
    positions[layout.used] = np.arange(len(layout.used))
    lookup = place(positions), _placed(_host_table(layout), backend, table.precision())
    features, bins = backend.empty(entries, np.int32), backend.empty(entries, np.uint16)
    row_starts = np.zeros(table.row_count + 1, np.int64)
    for chunk in table.chunks(backend) if len(layout.used) else ():
        assert isinstance(chunk, SparseChunk)
        filled = int(row_starts[chunk.first_row])
        counts = backend.binning.bin_sparse(
            chunk.row_starts, chunk.features, chunk.values, *lookup, features[filled:], bins[filled:]
        )
        row_starts[chunk.first_row + 1 :][: chunk.count] = filled + np.cumsum(counts)
    kept = int(row_starts[-1])
    return SparseBins(place(row_starts), features[:kept], bins[:kept])


def _host_table(layout: BinLayout) -> BinTable:
    features = [layout.features[feature] for feature in layout.used.tolist()]
    own_keys = [_keys(feature) for feature in features]
    keys = np.concatenate([np.empty(0), *own_keys])
    starts = np.cumsum([0, *map(len, own_keys)])
    counts = layout.bin_counts[layout.used]
    is_short = counts > BYTE_BINS
    facts = np.zeros((len(features), len(BinField)), np.int32)
    facts[:, BinField.FEATURE] = layout.used
    facts[:, BinField.SLOT] = np.where(is_short, -np.cumsum(is_short), np.cumsum(~is_short) - 1)
    facts[:, BinField.ZERO_BIN] = np.add.reduceat(keys < 0, starts[:-1], dtype=np.int32)
    has_nan_bin = np.array([feature.missing == Missing.NAN for feature in features], bool)
    facts[:, BinField.NAN_BIN] = np.where(has_nan_bin, counts - 1, facts[:, BinField.ZERO_BIN])
    category_bins = np.zeros(len(keys), np.uint16)
    for position, feature in enumerate(features):
        if feature.categories is not None:
            facts[position, [BinField.IS_CATEGORICAL, BinField.ZERO_BIN]] = 1, feature.zero_bin
            category_bins[starts[position] : starts[position + 1] - 1] = np.argsort(feature.categories) + 1
    return BinTable(facts, starts, keys, category_bins)


def _keys(feature: FeatureBins) -> np.ndarray:
    if feature.categories is not None:
        return np.append(np.sort(feature.categories), np.inf)
    assert feature.edges is not None
    return feature.edges


def _placed(table: BinTable, backend: Backend, dtype: np.dtype) -> BinTable:
    place = backend.staging.place
    return BinTable(*(place(array) for array in table.for_values(dtype)))
