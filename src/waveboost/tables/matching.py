"""Reading a table as a schema says: columns by name, and categories by value."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from waveboost.errors import InputError
from waveboost.structs.schema import Levels, Schema, TimeFeature, composed, default_names
from waveboost.tables import times
from waveboost.tables.columns import Column, ColumnKind, as_text, mixture_error
from waveboost.tables.sources import Matrix, Selection, Source
from waveboost.utils import log

_ROWS_CHECKED = 1000
_ROWS_LOOKED_UP = 64
"""For a server's few rows, sorting a feature's levels would outlast all the rest."""


@dataclass(frozen=True)
class Encoder:
    """Turns a column into the numbers that trees compare, with NaN for a value that they do not know."""

    encode: Callable[[Column], np.ndarray]
    precision: type[np.floating] = np.float32


def match_columns(source: Source, schema: Schema, validate_features: bool) -> Selection:
    """The source's column for each feature. A table with names may have others too."""
    count, names = schema.feature_count, source.names
    needs_names = schema.columns or schema.has_names or not source.is_ordered
    if names is not None and names != schema.columns and needs_names:
        if (found := _by_name(names, schema)) is not None:
            return found
        if not source.is_ordered:
            raise _absence_error(names, schema)
        _check_order_may_decide(names, schema, validate_features)
    if source.shape[1] != count:
        raise InputError(f"The data has {source.shape[1]} features, but the training data had {count}.")
    return range(count)


def _by_name(names: tuple[str, ...], schema: Schema) -> Selection | None:
    # LightGBM stores a name with underscores for its spaces.
    positions = {composed(name).replace(" ", "_"): position for position, name in enumerate(names)}
    positions |= {composed(name): position for position, name in enumerate(names)}
    positions |= {name: position for position, name in enumerate(names)}
    for wanted in (schema.columns, schema.names):
        keys = [name if name in positions else composed(name) for name in wanted or ()]
        if keys and all(key in positions for key in keys):
            found = [positions[key] for key in keys]
            return range(len(found)) if found == list(range(len(found))) else np.array(found)
    return None


def _are_placeholders(names: tuple[str, ...]) -> bool:
    return names in (tuple(map(str, range(len(names)))), default_names(len(names)))


def _check_order_may_decide(names: tuple[str, ...], schema: Schema, validate_features: bool) -> None:
    """Columns go by position only where the names on one side cannot have been meant to match."""
    wanted = schema.columns or schema.names
    if _are_placeholders(names) or _are_placeholders(wanted):
        return
    if not validate_features and schema.is_renamed_in(names):
        if schema.columns is not None:
            log.warn_user(schema.renaming_warning(names))
        return
    raise _absence_error(names, schema)


def _absence_error(names: tuple[str, ...], schema: Schema) -> InputError:
    wanted, present = schema.columns or schema.names, set(map(composed, names))
    absent = [name for name in wanted if composed(name) not in present]
    more = f" and {len(absent) - 5} more" if len(absent) > 5 else ""
    listed = ", ".join(map(repr, absent[:5]))
    return InputError(
        f"The data lacks these feature columns of the training data: {listed}{more}. "
        "Columns are matched by name; rename them, or pass an array to match them by position."
    )


def create_encoders(source: Source, columns: Selection, schema: Schema) -> dict[int, Encoder]:
    """By feature, for those whose column does not already hold the right numbers."""
    coded = source.coded_columns(columns)
    encoders = _time_encoders(source, columns, schema, coded)
    coded = [feature for feature in coded if feature not in encoders]
    levels = _place_levels(schema, coded, source.holds_values) if schema.unplaced_levels else schema.levels
    for feature in coded:
        column = source.outline(columns[feature])
        encoders[feature] = _dictionary_encoder(column, levels.get(feature), schema.names[feature])
    if not source.holds_values and source.shape[0] > 1 and source.device is None:
        _warn_of_values_for_codes(source, columns, schema)
    for feature, known in levels.items():
        if feature in encoders or not (source.holds_values or known.origin == "ids"):
            continue
        if _is_all_text(known) and not _is_empty(source, columns[feature]):
            raise InputError(
                f"Column {schema.names[feature]!r} holds numbers, but in training it held categories "
                f"such as {known.values[0]!r}."
            )
        encoders[feature] = _number_encoder(known)
    return encoders


def _is_empty(source: Source, position: int) -> bool:
    return source.column(position, range(source.shape[0])).is_empty()


def _is_all_text(levels: Levels) -> bool:
    return levels.has_text and not levels.codes_of_numbers


def _time_encoders(
    source: Source, columns: Selection, schema: Schema, coded: list[int]
) -> dict[int, Encoder]:
    """For times that come as text. Numbers could be in any unit, so only an array may stand in for times."""
    found = source.time_columns(columns)
    if not found and not schema.times:
        return {}
    known = {time.feature: time for time in schema.times}
    for feature in sorted({*found, *known} - set(coded)):
        column = source.outline(columns[feature])
        wanted = known[feature].kind if feature in known else None
        differs = column.time_kind != wanted and (column.time_kind or source.holds_values)
        if differs and not _is_empty(source, columns[feature]):
            held = wanted or ("categories" if feature in schema.levels else "numbers")
            raise InputError(
                f"Column {schema.names[feature]!r} holds {column.time_kind or 'numbers'}, "
                f"but in training it held {held}. Give it the type that it had then."
            )
    return {
        feature: _text_time_encoder(source.outline(columns[feature]), known[feature], schema)
        for feature in coded
        if feature in known
    }


def _text_time_encoder(column: Column, time: TimeFeature, schema: Schema) -> Encoder:
    assert column.dictionary is not None
    seconds = times.seconds_of_texts(column.dictionary.values, time, schema.names[time.feature])
    table = np.array([*seconds, np.nan])
    return Encoder(lambda column: table[column.values], np.float64)


def _place_levels(schema: Schema, coded: list[int], holds_values: bool) -> Mapping[int, Levels]:
    """LightGBM's lists go to a frame's category columns in order, or else to the categorical features."""
    if len(coded) == len(schema.unplaced_levels):
        return dict(zip(coded, schema.unplaced_levels, strict=True))
    if not coded and not holds_values:
        return {}
    if not schema.placed_levels or not schema.placed_levels.keys() >= set(coded):
        raise InputError(
            f"The data has {len(coded)} columns of text or categories, but LightGBM trained this model "
            f"on {len(schema.unplaced_levels)}. Pass a frame in which the same columns are categories."
        )
    return schema.placed_levels


def _warn_of_values_for_codes(source: Source, columns: Selection, schema: Schema) -> None:
    """An array gives codes. A number that is no code, but is a category, shows that it was not meant to."""
    rows = range(min(source.shape[0], _ROWS_CHECKED))
    for feature, known in schema.placed_levels.items():
        if known.origin != "plain" or known.has_text or not isinstance(source, Matrix):
            continue
        values = source.column(columns[feature], rows).values
        for value in values[values >= len(known.values)].tolist():
            if value in known.codes:
                log.warn_user(
                    f"An array gives the codes of categories, but feature {schema.names[feature]!r} holds "
                    f"{value:g}, which is a category itself. Pass a data frame, which is matched by value."
                )
                break


def _dictionary_encoder(column: Column, known: Levels | None, name: str) -> Encoder:
    dictionary = column.dictionary
    assert dictionary is not None
    held_numbers = known is None or (bool(known.values) and not known.has_text)
    if held_numbers and column.kind is ColumnKind.MIXED:
        raise mixture_error(column, f"Column {name!r}")
    if held_numbers and dictionary.has_text:
        example = next(value for value in dictionary.values if isinstance(value, str))
        raise InputError(f"Column {name!r} holds text such as {example!r}, but in training it held numbers.")
    if known is not None and _is_all_text(known) and dictionary.values and not dictionary.has_text:
        raise InputError(
            f"Column {name!r} has numbers for categories, but in training it had text "
            f"such as {known.values[0]!r}."
        )
    # The last entry serves position -1, and NumPy reads None as NaN.
    if known is None:
        table = np.array([*dictionary.values, None], np.float64)
    else:
        values = map(as_text, dictionary.values) if column.kind is ColumnKind.MIXED else dictionary.values
        table = np.array([*map(known.code_of, values), None], np.float32)
    return _lookup_encoder(table)


def _lookup_encoder(table: np.ndarray) -> Encoder:
    """Most frames list their categories as the training frame did, and then the positions are the codes."""
    is_identity = table[:-1].tolist() == list(range(len(table) - 1))

    def encode(column: Column) -> np.ndarray:
        positions = column.values
        is_coded = is_identity and len(positions) > _ROWS_LOOKED_UP and positions.min() >= 0
        return positions if is_coded else table.take(positions)

    return Encoder(encode, table.dtype.type)


def _number_encoder(known: Levels) -> Encoder:
    tables: dict[type, tuple[np.ndarray, np.ndarray]] = {}

    def encode(column: Column) -> np.ndarray:
        if len(column.values) <= _ROWS_LOOKED_UP:
            return _looked_up(column, known)
        # Integers are compared as integers: float64 would merge ids beyond 2^53.
        kind = {"f": np.float64, "u": np.uint64}.get(column.values.dtype.kind, np.int64)
        if kind not in tables:
            tables[kind] = _sorted_levels(known, kind)
        keys, codes = tables[kind]
        values = column.values.astype(kind, copy=False)
        if known.origin == "ids" and kind is np.float64:
            values = np.trunc(values)
        found = np.searchsorted(keys[:-1], values)
        matches = keys[found] == values
        return np.where(
            matches if column.missing is None else matches & ~column.missing, codes[found], np.nan
        )

    return Encoder(encode)


def _looked_up(column: Column, known: Levels) -> np.ndarray:
    truncates = known.origin == "ids" and column.values.dtype.kind == "f"
    values = np.trunc(column.values) if truncates else column.values
    codes = np.array(list(map(known.codes_of_numbers.get, values.tolist())), np.float32)
    return codes if column.missing is None else np.where(column.missing, np.nan, codes)


def _sorted_levels(known: Levels, kind: type) -> tuple[np.ndarray, np.ndarray]:
    """The levels that a type can hold, ascending, and their codes. A last entry stands for all others."""
    pairs = sorted((value, code) for value, code in known.codes_of_numbers.items() if _holds(kind, value))
    keys: np.ndarray = np.array([*(value for value, _ in pairs), 0], kind)
    return keys, np.array([*(code for _, code in pairs), np.nan], np.float32)


def _holds(kind: type, value: str | float) -> bool:
    try:
        return not isinstance(value, str) and kind(value).item() == value
    except (OverflowError, ValueError):
        return False
