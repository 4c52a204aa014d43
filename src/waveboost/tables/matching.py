"""Reading a table as a schema says: columns by name, and categories by value."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from waveboost.errors import InputError
from waveboost.structs.schema import Levels, Schema, default_names
from waveboost.tables.columns import Column
from waveboost.tables.sources import Selection, Source


@dataclass(frozen=True)
class Encoder:
    """Turns a column into the numbers that trees compare, with NaN for a value that they do not know."""

    encode: Callable[[Column], np.ndarray]
    precision: type[np.floating] = np.float32


def match_columns(source: Source, schema: Schema) -> Selection:
    """The source's column for each feature. A table with names may have others too."""
    count, names = schema.feature_count, source.names
    if names is not None and names != schema.columns and (schema.columns or schema.has_names):
        if (found := _by_name(names, schema)) is not None:
            return found
        _check_names_mean_nothing(names, schema)
    if source.shape[1] != count:
        raise InputError(f"The data has {source.shape[1]} features, but the training data had {count}.")
    return range(count)


def _by_name(names: tuple[str, ...], schema: Schema) -> Selection | None:
    # LightGBM stores a name with underscores for its spaces.
    positions = {name.replace(" ", "_"): position for position, name in enumerate(names)}
    positions |= {name: position for position, name in enumerate(names)}
    for wanted in (schema.columns, schema.names):
        if wanted is not None and all(name in positions for name in wanted):
            found = [positions[name] for name in wanted]
            return range(len(found)) if found == list(range(len(found))) else np.array(found)
    return None


def _are_placeholders(names: tuple[str, ...]) -> bool:
    return names in (tuple(map(str, range(len(names)))), default_names(len(names)))


def _check_names_mean_nothing(names: tuple[str, ...], schema: Schema) -> None:
    """Columns go by position only where the names on one side cannot have been meant to match."""
    wanted = schema.columns or schema.names
    if _are_placeholders(names) or _are_placeholders(wanted):
        return
    if schema.columns is None and set(wanted).isdisjoint(names):
        return
    present = set(names)
    absent = [name for name in wanted if name not in present]
    more = f" and {len(absent) - 5} more" if len(absent) > 5 else ""
    listed = ", ".join(map(repr, absent[:5]))
    raise InputError(
        f"The data lacks these feature columns of the training data: {listed}{more}. "
        "Columns are matched by name; pass an array to match them by position."
    )


def create_encoders(source: Source, columns: Selection, schema: Schema) -> dict[int, Encoder]:
    """By feature, for those whose column does not already hold the right numbers."""
    coded = source.coded_columns(columns)
    levels = _place_levels(schema, coded) if schema.unplaced_levels else schema.levels
    encoders = {}
    for feature in coded:
        dictionary = source.column(columns[feature], range(0)).dictionary
        assert dictionary is not None
        encoders[feature] = _dictionary_encoder(dictionary, levels.get(feature), schema.names[feature])
    for feature, known in levels.items():
        if feature in encoders or not (source.holds_values or known.origin == "ids"):
            continue
        if _is_all_text(known) and not source.column(columns[feature], range(source.shape[0])).is_empty():
            raise InputError(
                f"Column {schema.names[feature]!r} holds numbers, but in training it held categories "
                f"such as {known.values[0]!r}."
            )
        encoders[feature] = _number_encoder(known)
    return encoders


def _is_all_text(levels: Levels) -> bool:
    return levels.has_text and all(isinstance(value, str) for value in levels.values)


def _place_levels(schema: Schema, coded: list[int]) -> Mapping[int, Levels]:
    if not coded:
        return {}
    if len(coded) != len(schema.unplaced_levels):
        raise InputError(
            f"The data has {len(coded)} columns of text or categories, but LightGBM trained this model "
            f"on {len(schema.unplaced_levels)}."
        )
    return dict(zip(coded, schema.unplaced_levels, strict=True))


def _dictionary_encoder(dictionary: Levels, known: Levels | None, name: str) -> Encoder:
    held_numbers = known is None or (bool(known.values) and not known.has_text)
    if held_numbers and dictionary.has_text:
        example = next(value for value in dictionary.values if isinstance(value, str))
        raise InputError(f"Column {name!r} holds text such as {example!r}, but in training it held numbers.")
    if known is not None and _is_all_text(known) and dictionary.values and not dictionary.has_text:
        raise InputError(
            f"Column {name!r} has numbers for categories, but in training it had text "
            f"such as {known.values[0]!r}."
        )
    # The last entry serves position -1.
    if known is None:
        table = np.array([*dictionary.values, np.nan], np.float64)
    else:
        table = np.array(
            [*(known.codes.get(value, np.nan) for value in dictionary.values), np.nan], np.float32
        )
    return Encoder(lambda column: table[column.values], table.dtype.type)


def _number_encoder(known: Levels) -> Encoder:
    tables: dict[type, tuple[np.ndarray, np.ndarray]] = {}

    def encode(column: Column) -> np.ndarray:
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


def _sorted_levels(known: Levels, kind: type) -> tuple[np.ndarray, np.ndarray]:
    """The levels that a type can hold, ascending, and their codes. A last entry stands for all others."""
    pairs = sorted((value, code) for value, code in known.codes.items() if _holds(kind, value))
    keys: np.ndarray = np.array([*(value for value, _ in pairs), 0], kind)
    return keys, np.array([*(code for _, code in pairs), np.nan], np.float32)


def _holds(kind: type, value: str | float) -> bool:
    try:
        return not isinstance(value, str) and kind(value).item() == value
    except (OverflowError, ValueError):
        return False
