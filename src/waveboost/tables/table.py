"""Any input as numbers, a chunk of rows at a time, in a back end's memory."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any, Self

import numpy as np

from waveboost.backends import Backend
from waveboost.collectives.base import Collective
from waveboost.errors import InputError
from waveboost.structs.arrays import Array
from waveboost.structs.blocks import Block
from waveboost.structs.chunks import DenseChunk, SparseChunk
from waveboost.structs.schema import Schema
from waveboost.tables.columns import Column, precision_of
from waveboost.tables.inputs import open_source
from waveboost.tables.matching import Encoder, create_encoders, match_columns
from waveboost.tables.schema_inference import infer_schema
from waveboost.tables.sources import Dense, Frame, Matrix, Selection, Source, Sparse, indexer, pick

_RESIDENT_CHUNK_BYTES = 256 * 2**20
_SPARSE_CHUNK_ENTRIES = 2**22
_COLUMN_CHUNK_ROWS = 2**19


@dataclass(frozen=True)
class Table:
    """Some rows of a source, read as a schema says. Making one copies no rows."""

    source: Source
    schema: Schema
    rows: Selection
    columns: Selection
    """The source's column for each feature."""
    encoders: Mapping[int, Encoder]

    @classmethod
    def matched(cls, source: Source, schema: Schema, validate_features: bool = False) -> Self:
        if source.shape[0] == 0:  # Its columns say nothing, and it may have none.
            source = source if isinstance(source, Sparse) else Matrix(np.empty((0, schema.feature_count)))
            return cls(source, schema, range(0), range(schema.feature_count), {})
        columns = match_columns(source, schema, validate_features)
        if isinstance(source, Sparse) and not (
            isinstance(columns, range) and len(columns) == source.shape[1]
        ):
            source = Sparse(source.matrix[:, indexer(columns)].sorted_indices())
            columns = range(len(columns))
        return cls(source, schema, range(source.shape[0]), columns, create_encoders(source, columns, schema))

    @property
    def row_count(self) -> int:
        return len(self.rows)

    @property
    def device(self) -> int | None:
        """The GPU that holds the user's data, or None for the host."""
        return self.source.device

    @property
    def on_gpu(self) -> bool:
        return self.source.device is not None

    @property
    def is_sparse(self) -> bool:
        return isinstance(self.source, Sparse)

    def slice(self, start: int, stop: int) -> Self:
        return replace(self, rows=self.rows[start:stop])

    def take(self, rows: Selection) -> Self:
        """The rows with these ascending numbers."""
        return replace(self, rows=pick(self.rows, rows))

    def select(self, features: range) -> "Table":
        """A dense table whose chunks hold only these features."""
        encoders = {
            feature - features.start: encoder
            for feature, encoder in self.encoders.items()
            if feature in features
        }
        return replace(self, columns=pick(self.columns, features), encoders=encoders)

    def precision(self) -> np.dtype:
        """The type of the chunks' values, for a table that does not come in batches."""
        source = self.source
        if isinstance(source, Sparse):
            return precision_of(source.matrix.dtype)
        assert isinstance(source, Dense)
        own = source.precision(self.columns)
        return (
            np.result_type(own, *{encoder.precision for encoder in self.encoders.values()})
            if self.encoders
            else own
        )

    def ready_chunk(self) -> DenseChunk | None:
        """All rows as one chunk on the host, if there are some and the user's array already has that form."""
        source = self.source
        values = self._ready(self.rows, source.precision(self.columns)) if type(source) is Matrix else None
        return DenseChunk(0, len(values), values) if values is not None and len(values) else None

    def chunks(
        self, backend: Backend, max_rows: int | None = None, any_order: bool = False
    ) -> Iterator[DenseChunk | SparseChunk]:
        """All rows in order. Work on a chunk must be queued before the next is asked for, and not write it.

        `any_order` allows dense chunks to be `by_column`, which spares the host a transposition.
        """
        first_row = 0
        for source, rows in self.source.parts(self.rows):
            part = self if source is self.source else replace(self, source=source, rows=rows)
            limit = max(1, len(rows) if max_rows is None else max_rows)
            if isinstance(source, Sparse):
                yield from part._sparse_chunks(backend, limit)
            else:
                yield from part._dense_chunks(backend, first_row, limit, any_order and source.by_column)
            first_row += len(rows)

    def _dense_chunks(
        self, backend: Backend, first_row: int, limit: int, by_column: bool
    ) -> Iterator[DenseChunk]:
        staging, source, dtype = backend.staging, self.source, self.precision()
        in_place = source.device is not None and source.device == backend.gpu and not self.encoders
        budget = _RESIDENT_CHUNK_BYTES if in_place else staging.block_bytes
        step = max(1, min(limit, budget // (max(1, len(self.columns)) * dtype.itemsize)))
        step = min(step, _COLUMN_CHUNK_ROWS) if by_column and not in_place else step
        starts = range(0, len(self.rows), step)
        spans = [self.rows[start : start + step] for start in starts]
        arrays: Iterator[Array]
        if in_place:
            assert isinstance(source, Matrix)
            parts = (source.part(rows, self.columns) for rows in spans)
            arrays = (backend.xp.ascontiguousarray(part.T if by_column else part, dtype) for part in parts)
        else:
            arrays = staging.stage([self._block(rows, dtype, by_column) for rows in spans])
        for values, start, rows in zip(arrays, starts, spans, strict=True):
            yield DenseChunk(first_row + start, len(rows), values, by_column)

    def _block(self, rows: Selection, dtype: np.dtype, by_column: bool) -> Block:
        count, width = len(rows), len(self.columns)
        if by_column:
            return Block((width, count), dtype, partial(self._fill_features, rows))
        return Block((count, width), dtype, partial(self._fill_rows, rows), self._ready(rows, dtype))

    def _ready(self, rows: Selection, dtype: np.dtype) -> np.ndarray | None:
        source = self.source
        if type(source) is Matrix and isinstance(rows, range) and isinstance(self.columns, range):
            part = source.part(rows, self.columns)
            if part.dtype == dtype and part.flags.c_contiguous and part.flags.aligned and not self.encoders:
                return np.asarray(part)
        return None

    def _fill_rows(self, rows: Selection, out: np.ndarray, lines: range) -> None:
        self.fill(out, pick(rows, lines), range(len(self.columns)))

    def _fill_features(self, rows: Selection, out: np.ndarray, lines: range) -> None:
        self.fill(out.T, rows, lines)

    def fill(self, out: np.ndarray, rows: Selection, features: range) -> None:
        """Write the numbers of some of the source's rows into a host array [rows][features]."""
        assert isinstance(self.source, Dense)
        for run in self._unencoded_runs(features):
            own = out[:, run.start - features.start : run.stop - features.start]
            self.source.fill(own, rows, pick(self.columns, run))
        for feature, encoder in self.encoders.items():
            if feature in features:
                out[:, feature - features.start] = encoder.encode(
                    self.source.column(self.columns[feature], rows)
                )

    def _unencoded_runs(self, features: range) -> list[range]:
        """A source that is read by row gives all its columns sooner than some."""
        skipped = sorted(filter(features.__contains__, self.encoders)) if self.source.by_column else []
        bounds = pairwise([features.start - 1, *skipped, features.stop])
        return [range(before + 1, after) for before, after in bounds if after > before + 1]

    def entries(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A sparse table's row starts, features and values on the host, as in `SparseChunk`."""
        assert isinstance(self.source, Sparse)
        row_starts, features, raw = self.source.entries(self.rows)
        values = raw.astype(self.precision(), order="C", copy=bool(self.encoders))
        for feature, encoder in self.encoders.items():
            own = np.flatnonzero(features == feature)
            values[own] = encoder.encode(Column(raw[own]))
        return row_starts, features, values

    def _sparse_chunks(self, backend: Backend, limit: int) -> Iterator[SparseChunk]:
        assert isinstance(self.source, Sparse)
        place = backend.staging.place
        ends = np.cumsum(self.source.entry_counts(self.rows))
        start = 0
        while start < len(ends):
            fitting = int(
                ends.searchsorted((ends[start - 1] if start else 0) + _SPARSE_CHUNK_ENTRIES, "right")
            )
            stop = min(max(fitting, start + 1), start + limit)
            arrays = self.slice(start, stop).entries()
            yield SparseChunk(start, stop - start, *(place(array) for array in arrays))
            start = stop


@dataclass(frozen=True)
class StagedTable(Table):
    """A small dense table that stays in one back end's memory to be read twice. Its rows cannot be cut."""

    chunk: DenseChunk

    @classmethod
    def of(cls, table: Table, backend: Backend) -> Self | None:
        """None unless it is a single chunk that takes little of the free memory."""
        if table.is_sparse or not 0 < table.row_count <= _COLUMN_CHUNK_ROWS:
            return None
        size = table.row_count * len(table.columns) * table.precision().itemsize
        if size > backend.staging.block_bytes or size > backend.free_bytes() // 16:
            return None
        [chunk] = table.chunks(backend, any_order=True)
        assert isinstance(chunk, DenseChunk)
        return cls(**vars(table), chunk=chunk)

    def chunks(
        self, backend: Backend, max_rows: int | None = None, any_order: bool = False
    ) -> Iterator[DenseChunk | SparseChunk]:
        assert any_order and max_rows is None and self.row_count == self.chunk.count
        yield self.chunk

    def select(self, features: range) -> Table:
        if len(features) == len(self.columns):
            return self
        part = Table(self.source, self.schema, self.rows, self.columns, self.encoders).select(features)
        assert self.chunk.by_column
        values = self.chunk.values[features.start : features.stop]
        return StagedTable(**vars(part), chunk=replace(self.chunk, values=values))


def as_table(
    data: Any, schema: Schema | None = None, *, check_shape: bool = True, validate_features: bool = False
) -> Table:
    """The user's data in memory, read as `schema` says or else as its own columns suggest.

    Without `check_shape`, a table whose columns go by position may have any number of them: further ones
    are left out, and absent ones are zero.
    """
    source = open_source(data)
    if schema is None:
        return Table.matched(source, infer_schema(source, range(source.shape[0]), Collective()))
    goes_by_position = source.is_ordered and not (source.names and schema.columns)
    if not check_shape and source.shape[1] != schema.feature_count and goes_by_position:
        source = _with_width(source, schema.feature_count)
    return Table.matched(source, schema, validate_features)


def _with_width(source: Source, width: int) -> Source:
    count, own_width = source.shape
    if isinstance(source, Sparse):
        matrix = source.matrix.copy()
        matrix.resize((count, width))
        return Sparse(matrix)
    if not isinstance(source, Dense) and source.names is None:
        raise InputError(f"The data has {own_width} features, but the training data had {width}.")
    zeros = Column(np.broadcast_to(np.float32(0), count))

    def convert(position: int, name: str) -> Column:
        return source.column(position, range(count)) if position < own_width else zeros

    return Frame((count, width), None, convert, source.holds_values)
