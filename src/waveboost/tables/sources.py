"""The user's raw table, in the few forms that every kind of input comes down to. None is a copy."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np

from waveboost.backends.cuda.runtime.context import current_gpu_of
from waveboost.structs.schema import FileLayout, TimeKind
from waveboost.structs.streams import Selection
from waveboost.tables.columns import Column, precision_of

__all__ = [
    "Dense",
    "DeviceMatrix",
    "Frame",
    "Matrix",
    "Selection",
    "Source",
    "Sparse",
    "TableKey",
    "indexer",
    "pick",
]

_GATHER_BYTES = 2**20


def indexer(selection: Selection) -> slice | np.ndarray:
    return slice(selection.start, selection.stop) if isinstance(selection, range) else selection


def pick(selection: Selection, positions: Selection) -> Selection:
    if isinstance(positions, range):
        return selection[positions.start : positions.stop]
    if isinstance(selection, range):
        return positions + selection.start if selection.start else positions
    return selection[positions]


@dataclass(frozen=True)
class TableKey:
    """A copy of a table's content, which is equal only for tables that read alike in every way."""

    description: str
    values: tuple[bytes, ...] = field(hash=False, repr=False)
    """Comparing them is several times as quick as hashing them."""

    @classmethod
    def of(cls, description: object, arrays: Sequence[np.ndarray]) -> Self:
        forms = [(array.dtype.str, array.shape) for array in arrays]
        return cls(repr([description, forms]), tuple(array.tobytes() for array in arrays))


class Source(ABC):
    """The user's table, whatever its library."""

    shape: tuple[int, int]
    names: tuple[str, ...] | None = None
    is_ordered = True
    """Whether the order of its columns means something, so that it may stand in for their names."""
    device: int | None = None
    """The GPU that holds it."""
    by_column = False
    """Whether whole columns are quicker to read than whole rows."""
    holds_values = False
    """Whether a number in a column with levels is a level, as in a data frame, rather than a code."""
    file_layout: FileLayout | None = None
    """Of the file that it was read from."""

    @abstractmethod
    def column(self, position: int, rows: Selection) -> Column:
        """One column on the host."""

    def outline(self, position: int) -> Column:
        """A column with its kind and its dictionary, but without rows if those would have to be read."""
        return self.column(position, range(self.shape[0]))

    def coded_columns(self, columns: Selection) -> list[int]:
        """Where among these the columns with a dictionary are."""
        return []

    def time_columns(self, columns: Selection) -> dict[int, TimeKind]:
        """Where among these the dates and durations are."""
        return {}

    def key(self) -> TableKey | None:
        """None unless it is dense and in host memory."""
        return None

    def loaded(self, rows: Selection) -> "tuple[Source, Selection]":
        """A source that can give these rows many times at little cost, and their numbers in it."""
        return self, rows

    def parts(self, rows: Selection) -> "Iterator[tuple[Source, Selection]]":
        """Like `loaded`, but a few rows at a time. Each part is valid until the next is asked for."""
        yield self, rows


class Dense(Source):
    """A source that can write any of its rows and columns into an array."""

    @abstractmethod
    def precision(self, columns: Selection) -> np.dtype:
        """float32 where it keeps these columns' values, and otherwise float64."""

    @abstractmethod
    def fill(self, out: np.ndarray, rows: Selection, columns: Selection) -> None:
        """Write the numbers into `out` [rows][columns], which may have any strides. Safe in threads."""


class Matrix(Dense):
    """A two-dimensional NumPy array of numbers."""

    def __init__(self, array: Any, names: tuple[str, ...] | None = None) -> None:
        self.array = array
        self.shape = array.shape
        self.names = names
        self.holds_values = names is not None
        self.by_column = min(array.shape) > 1 and abs(array.strides[0]) < abs(array.strides[1])

    def precision(self, columns: Selection) -> np.dtype:
        return precision_of(self.array.dtype)

    def key(self) -> TableKey | None:
        array = self.array.T if self.by_column else self.array
        return TableKey.of((self.names, self.by_column), [array]) if self.device is None else None

    def part(self, rows: Selection, columns: Selection) -> Any:
        if isinstance(rows, range) or isinstance(columns, range):
            return self.array[indexer(rows), indexer(columns)]
        return self.array[rows[:, None], columns]

    def column(self, position: int, rows: Selection) -> Column:
        return Column(self.array[indexer(rows), position])

    def fill(self, out: np.ndarray, rows: Selection, columns: Selection) -> None:
        array = self.array
        if isinstance(rows, range) and isinstance(columns, range):
            np.copyto(out, self.part(rows, columns), casting="unsafe")
        elif self.by_column:
            for target, position in zip(out.T, columns, strict=True):
                target[...] = array[:, position][indexer(rows)]
        elif self._takes_rows_directly(out, columns):
            np.take(array, rows, axis=0, out=out, mode="clip")
        else:
            step = max(1, _GATHER_BYTES // (8 * len(columns)))  # Keeps each gathered copy in the cache.
            for start in range(0, len(rows), step):
                out[start : start + step] = self.part(rows[start : start + step], columns)

    def _takes_rows_directly(self, out: np.ndarray, columns: Selection) -> bool:
        """`np.take` would first copy the whole of any other array."""
        flags = self.array.flags
        every_column = isinstance(columns, range) and len(columns) == self.shape[1]
        return every_column and flags.c_contiguous and flags.aligned and out.dtype == self.array.dtype


class DeviceMatrix(Matrix):
    """A CuPy array. Its own GPU reads it in place; any other device, through the host."""

    def __init__(self, array: Any) -> None:
        super().__init__(array)
        self.device = array.device.id

    def column(self, position: int, rows: Selection) -> Column:
        with current_gpu_of(self.array):
            return Column(self.array[indexer(rows), position].get())

    def fill(self, out: np.ndarray, rows: Selection, columns: Selection) -> None:
        with current_gpu_of(self.array):
            out[...] = self.part(rows, columns).get()


class Frame(Dense):
    """Columns of different types. Each is converted when first used, so one that is not cannot fail."""

    by_column = True

    def __init__(
        self,
        shape: tuple[int, int],
        names: tuple[str, ...] | None,
        convert: Callable[[int, str], Column],
        holds_values: bool = True,
    ) -> None:
        self.shape = shape
        self.names = names
        self.holds_values = holds_values
        self._convert = convert
        self._columns: dict[int, Column] = {}

    def _whole(self, position: int) -> Column:
        if position not in self._columns:
            name = f"Column {position}" if self.names is None else f"Column {self.names[position]!r}"
            self._columns[position] = self._convert(int(position), name)
        return self._columns[position]

    def column(self, position: int, rows: Selection) -> Column:
        return self._whole(position)[indexer(rows)]

    def coded_columns(self, columns: Selection) -> list[int]:
        return [at for at, position in enumerate(columns) if self._whole(position).dictionary is not None]

    def time_columns(self, columns: Selection) -> dict[int, TimeKind]:
        return {at: kind for at, position in enumerate(columns) if (kind := self._whole(position).time_kind)}

    def key(self) -> TableKey | None:
        columns = [self._whole(position) for position in range(self.shape[1])]
        kinds = [(one.kind.value, one.dictionary, one.time_kind, one.missing is None) for one in columns]
        arrays = [array for one in columns for array in (one.values, one.missing) if array is not None]
        return TableKey.of((self.names, self.is_ordered, self.holds_values, kinds), arrays)

    def precision(self, columns: Selection) -> np.dtype:
        return np.result_type(np.float32, *{self._whole(position).precision for position in columns})

    def fill(self, out: np.ndarray, rows: Selection, columns: Selection) -> None:
        for target, position in zip(out.T, columns, strict=True):
            self.column(position, rows).write_to(target)


class Sparse(Source):
    """A SciPy CSR array whose indices are in range, ascending in each row and not repeated."""

    def __init__(self, matrix: Any, names: tuple[str, ...] | None = None) -> None:
        self.matrix = matrix
        self.shape = matrix.shape
        self.names = names

    def entries(self, rows: Selection) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The int64 row starts, int32 columns and values of some rows."""
        matrix = self.matrix if isinstance(rows, range) else self.matrix[rows]
        starts = matrix.indptr[rows.start : rows.stop + 1] if isinstance(rows, range) else matrix.indptr
        span = slice(starts[0], starts[-1])
        columns = np.ascontiguousarray(matrix.indices[span], np.int32)
        return starts.astype(np.int64) - starts[0], columns, matrix.data[span]

    def entry_counts(self, rows: Selection) -> np.ndarray:
        starts = self.matrix.indptr
        return starts[1:][indexer(rows)] - starts[:-1][indexer(rows)]

    def loaded(self, rows: Selection) -> tuple[Source, Selection]:
        return Sparse(self.matrix[indexer(rows)], self.names), range(len(rows))

    @cached_property
    def _by_column(self) -> Any:
        return self.matrix.tocsc()

    def column(self, position: int, rows: Selection) -> Column:
        return Column(self._by_column[:, position : position + 1].toarray()[indexer(rows), 0])
