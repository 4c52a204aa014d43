"""One column of a data frame, from pandas, Arrow, Polars or Python objects, as NumPy arrays."""

import datetime
import sys
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from decimal import Decimal
from enum import Enum
from numbers import Real
from typing import Any

import numpy as np

from waveboost.errors import InputError
from waveboost.structs.schema import Level, Levels, TimeKind
from waveboost.tables import times

NUMBER_KINDS = "biuf"
"""NumPy's letters for the types that hold numbers."""


class ColumnKind(Enum):
    """What a column holds."""

    NUMBER = "numbers"
    TEXT = "text"
    """Also categories whose list says nothing, such as an Arrow dictionary in order of appearance."""
    CATEGORY = "categories"
    ORDERED = "ordered categories"
    MIXED = "text and numbers"
    """Codes, or numbers with a slip among them."""


@dataclass(frozen=True)
class Column:
    """One column on the host: numbers, or codes with their dictionary."""

    values: np.ndarray
    """Numbers, or positions in the dictionary with -1 for a missing value."""
    missing: np.ndarray | None = None
    """Marks the missing numbers, where their type has no NaN."""
    kind: ColumnKind = ColumnKind.NUMBER
    dictionary: Levels | None = None
    time_kind: TimeKind | None = None
    """What the numbers are the seconds of."""

    @property
    def precision(self) -> np.dtype:
        return np.dtype(np.float32) if self.dictionary is not None else precision_of(self.values.dtype)

    def __getitem__(self, rows: slice | np.ndarray) -> "Column":
        missing = None if self.missing is None else self.missing[rows]
        return Column(self.values[rows], missing, self.kind, self.dictionary, self.time_kind)

    def is_empty(self) -> bool:
        """Whether every number is missing. Readers give such a column any type."""
        absent = np.isnan(self.values)
        return bool(np.all(absent if self.missing is None else absent | self.missing))

    def write_to(self, out: np.ndarray) -> None:
        out[...] = self.values
        if self.missing is not None:
            out[self.missing] = np.nan


def precision_of(dtype: np.dtype) -> np.dtype:
    """The narrower of float32 and float64 that keeps these numbers apart."""
    return np.dtype(np.float32 if dtype.itemsize <= (4 if dtype.kind == "f" else 2) else np.float64)


def from_times(values: np.ndarray) -> Column:
    """From `datetime64` or `timedelta64`."""
    kind: TimeKind = "dates" if values.dtype.kind == "M" else "durations"
    return Column(times.seconds_of_array(values), time_kind=kind)


def from_pandas(series: Any, name: str) -> Column:
    import pandas as pd

    dtype = series.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        kind = ColumnKind.ORDERED if dtype.ordered else ColumnKind.CATEGORY
        return Column(series.array.codes, None, kind, levels_of(dtype.categories.tolist()))
    if isinstance(dtype, pd.ArrowDtype):
        return from_arrow(series.array.__arrow_array__(), name)
    if isinstance(dtype, pd.SparseDtype):
        return from_pandas(series.sparse.to_dense(), name)
    if isinstance(dtype, np.dtype) and dtype.kind in NUMBER_KINDS:
        return Column(series.to_numpy())
    if isinstance(dtype, pd.PeriodDtype):
        return from_pandas(series.dt.start_time, name)
    if isinstance(dtype, pd.DatetimeTZDtype):
        return from_pandas(series.dt.tz_convert(None), name)
    if dtype.kind in "mM":
        return from_times(series.to_numpy())
    if dtype.kind in NUMBER_KINDS:
        numbers = series.to_numpy(dtype.numpy_dtype, na_value=dtype.numpy_dtype.type(0))
        return Column(numbers, series.isna().to_numpy())
    if not pd.api.types.is_string_dtype(dtype):
        raise _unsupported(name, dtype)
    try:
        positions, distinct = series.factorize()
    except TypeError:
        return from_objects(series.to_numpy(), name)  # Names the row that holds a list or the like.
    return _from_distinct(positions, distinct.tolist(), name)


def from_arrow(array: Any, name: str) -> Column:
    """From a chunked array."""
    import pyarrow as pa

    types, dtype = pa.types, array.type
    if types.is_string_view(dtype):
        return from_arrow(array.cast(pa.large_string()), name)
    if types.is_string(dtype) or types.is_large_string(dtype):
        return from_arrow(array.dictionary_encode(), name)
    if types.is_dictionary(dtype):
        # Wide indices, since the chunks' dictionaries together may outgrow narrow ones.
        whole = array.cast(pa.dictionary(pa.int32(), dtype.value_type, dtype.ordered)).combine_chunks()
        positions = whole.indices.fill_null(-1).to_numpy()
        return _coded(
            positions, whole.dictionary.to_pylist(), ColumnKind.ORDERED if dtype.ordered else ColumnKind.TEXT
        )
    if types.is_time(dtype):
        return from_arrow(array.cast(pa.time64("ns")).cast(pa.int64()).cast(pa.duration("ns")), name)
    if types.is_timestamp(dtype) or types.is_date(dtype) or types.is_duration(dtype):
        return from_times(array.to_numpy())
    if types.is_decimal(dtype) or types.is_null(dtype):
        return from_arrow(array.cast(pa.float64()), name)
    if not (types.is_integer(dtype) or types.is_floating(dtype) or types.is_boolean(dtype)):
        raise _unsupported(name, dtype)
    if array.null_count == 0 or types.is_floating(dtype):
        return Column(array.to_numpy())
    return Column(array.fill_null(pa.scalar(0).cast(dtype)).to_numpy(), array.is_null().to_numpy())


def from_polars(series: Any, name: str) -> Column:
    import polars as pl

    dtype = series.dtype
    if dtype in (pl.String, pl.Categorical):
        text = series.cast(pl.String)
        return replace(
            from_polars(text.cast(pl.Enum(text.drop_nulls().unique(maintain_order=True))), name),
            kind=ColumnKind.TEXT,
        )
    if dtype == pl.Enum:
        positions = series.to_physical().cast(pl.Int32).fill_null(-1).to_numpy()
        return Column(positions, None, ColumnKind.CATEGORY, Levels(tuple(dtype.categories)))
    if dtype.is_temporal():
        return from_times((series.cast(pl.Duration("ns")) if dtype == pl.Time else series).to_numpy())
    if dtype in (pl.Decimal, pl.Null, pl.Int128):
        return from_polars(series.cast(pl.Float64), name)
    if not (dtype.is_numeric() or dtype == pl.Boolean):
        raise _unsupported(name, dtype)
    if series.null_count() == 0 or dtype.is_float():
        return Column(series.to_numpy())
    return Column(series.fill_null(strategy="zero").to_numpy(), series.is_null().to_numpy())


def from_objects(values: np.ndarray, name: str) -> Column:
    found: dict[Any, int] = {}
    positions = np.empty(len(values), np.int32)
    for row, value in enumerate(values.tolist()):
        try:
            positions[row] = -1 if _is_missing(value) else found.setdefault(value, len(found))
        except TypeError:
            raise _neither(name, row, value) from None
    return _from_distinct(positions, list(found), name)


def names_of(labels: Iterable[Any]) -> tuple[str, ...]:
    names = tuple(map(str, labels))
    if len(set(names)) < len(names):
        raise InputError(f"Two columns of the data have the name {Counter(names).most_common(1)[0][0]!r}.")
    return names


def levels_of(values: Iterable[Any]) -> Levels:
    items = [value.item() if isinstance(value, np.number | np.bool_) else value for value in values]
    if all(isinstance(item, Level) for item in items):
        return Levels(tuple(items))
    return Levels(tuple(item if isinstance(item, Level) else _printed(item) for item in items), "printed")


def as_text(value: Level) -> str:
    """A code that a reader took for a number."""
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _printed(value: Any) -> str:
    """One text for one moment, whatever its library, resolution or time zone."""
    if not isinstance(value, datetime.datetime):
        return str(value)
    moment = value.astimezone(datetime.UTC) if value.tzinfo else value
    return moment.isoformat().removesuffix("T00:00:00")


def _is_missing(value: Any) -> bool:
    if isinstance(value, float | np.floating | Decimal | np.datetime64 | np.timedelta64):
        return bool(value != value)
    return value is None or type(value).__name__ in ("NAType", "NaTType")


def _coded(positions: np.ndarray, values: list[Any], kind: ColumnKind) -> Column:
    """From a dictionary that may itself hold missing values."""
    present = np.array([not _is_missing(value) for value in values] + [False])
    if not present[:-1].all():
        positions = np.where(present, present.cumsum() - 1, -1)[positions]
    return Column(positions, None, kind, levels_of(value for value in values if not _is_missing(value)))


def _from_distinct(positions: np.ndarray, distinct: list[Any], name: str) -> Column:
    """A column of objects: text, numbers, both of those, or times."""
    is_text = [isinstance(value, str) for value in distinct]
    if distinct and all(is_text):
        return Column(positions, None, ColumnKind.TEXT, Levels(tuple(map(str, distinct))))
    kind = times.kind_of_object(distinct[0]) if distinct else None
    if kind and all(times.kind_of_object(value) == kind for value in distinct):
        return Column(np.append(times.seconds_of_objects(distinct), np.nan)[positions], time_kind=kind)
    for position, value in enumerate(distinct):
        if isinstance(value, int) and abs(value) > sys.float_info.max:
            raise InputError(
                f"{name} holds an integer beyond float64 in row {np.argmax(positions == position)}."
            )
        if not isinstance(value, str | Real | Decimal | np.bool_):
            raise _neither(name, int(np.argmax(positions == position)), value)
    if any(is_text):
        return Column(positions, None, ColumnKind.MIXED, levels_of(distinct))
    numbers = np.array([*distinct, 0])
    numbers = numbers if numbers.dtype.kind in NUMBER_KINDS else numbers.astype(np.float64)
    return Column(numbers[positions], positions < 0)


def mixture_error(column: Column, name: str) -> InputError:
    """About the first value of the rarer type."""
    assert column.dictionary is not None
    values = column.dictionary.values
    is_text = [isinstance(value, str) for value in values]
    odd = is_text.index(2 * sum(is_text) <= len(is_text))
    return InputError(
        f"{name} mixes text and numbers: row {np.argmax(column.values == odd)} holds {values[odd]!r}. "
        "Make it all numbers, with NaN for a missing one, or all text."
    )


def _neither(name: str, row: int, value: Any) -> InputError:
    return InputError(
        f"{name} holds a {type(value).__name__} in row {row}. Make it all numbers, all text or all dates."
    )


def _unsupported(name: str, dtype: Any) -> InputError:
    return InputError(f"{name} has the type {dtype}. Convert it to numbers, text or categories, or drop it.")
