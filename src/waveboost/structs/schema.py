"""What a model remembers of its table's columns: their names, and the values of their categories."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, Self, TypeAlias, get_args

from waveboost.errors import InputError

Level: TypeAlias = str | int | float
Origin: TypeAlias = Literal["plain", "printed", "ids"]

MAX_LEVELS = 2**24
"""Codes below this are exact in float32."""


@dataclass(frozen=True)
class Levels:
    """The values of one feature that trees know by a code. A value's code is its position."""

    values: tuple[Level, ...]
    origin: Origin = "plain"
    """`plain`: text and numbers from a data frame. An array of numbers gives their codes.

    `printed`: dates, intervals and the like, kept as text. LightGBM cannot match these.
    `ids`: category ids too large to serve as codes. An array gives the ids themselves.
    """

    @cached_property
    def codes(self) -> dict[Level, int]:
        return {value: code for code, value in enumerate(self.values)}

    @cached_property
    def has_text(self) -> bool:
        return any(isinstance(value, str) for value in self.values)


@dataclass(frozen=True)
class Schema:
    """A table's feature names, and which features are categories."""

    names: tuple[str, ...]
    categorical: tuple[int, ...] = ()
    """The features that split by category, ascending."""
    levels: Mapping[int, Levels] = field(default_factory=dict)
    """By feature. A categorical feature without levels holds its own codes, and a feature with levels
    that is not categorical is ordered by its codes."""
    columns: tuple[str, ...] | None = None
    """The column names of the training table, if it had any. `names` differ when the user gave others."""
    unplaced_levels: tuple[Levels, ...] = ()
    """From a LightGBM model, which lists the levels of category columns in order but not their features."""

    @property
    def feature_count(self) -> int:
        return len(self.names)

    @cached_property
    def has_names(self) -> bool:
        return self.names != default_names(len(self.names))

    @property
    def pandas_categorical(self) -> list[list[Level]]:
        """The levels as a LightGBM model lists them."""
        lists = self.unplaced_levels or [self.levels[feature] for feature in sorted(self.levels)]
        return [list(levels.values) for levels in lists]

    @classmethod
    def from_lightgbm(cls, names: Iterable[str], categorical: Iterable[int], pandas_categorical: Any) -> Self:
        """From the parts of a LightGBM model; `pandas_categorical` is that line's parsed JSON."""
        lists = _checked(pandas_categorical or [], list, "pandas_categorical")
        unplaced = tuple(_parse_levels(values, "plain") for values in lists)
        return cls(tuple(names), tuple(sorted(set(categorical))), unplaced_levels=unplaced)

    def to_json(self) -> dict[str, Any]:
        """Lists and dictionaries for `json.dumps`."""
        return {
            "names": list(self.names),
            "categorical": list(self.categorical),
            "levels": [
                {"feature": feature, "origin": levels.origin, "values": list(levels.values)}
                for feature, levels in sorted(self.levels.items())
            ],
            "columns": None if self.columns is None else list(self.columns),
            "unplaced_levels": [list(levels.values) for levels in self.unplaced_levels],
        }

    @classmethod
    def from_json(cls, stored: Any) -> Self:
        """The inverse of `to_json`. Anything else raises `InputError`."""
        if not isinstance(stored, dict):
            raise _damaged("features")
        names = _checked(stored.get("names"), str, "names")
        columns = None if stored.get("columns") is None else _checked(stored["columns"], str, "columns")
        if columns is not None and len(columns) != len(names):
            raise _damaged("columns")
        entries = _checked(stored.get("levels"), dict, "levels")
        coded = _parse_features([entry.get("feature") for entry in entries], len(names), "levels")
        levels = [_parse_levels(entry.get("values"), entry.get("origin")) for entry in entries]
        unplaced = _checked(stored.get("unplaced_levels"), list, "levels")
        return cls(
            names,
            _parse_features(stored.get("categorical"), len(names), "categorical features"),
            dict(zip(coded, levels, strict=True)),
            columns,
            tuple(_parse_levels(values, "plain") for values in unplaced),
        )


def default_names(count: int) -> tuple[str, ...]:
    return tuple(f"Column_{feature}" for feature in range(count))


def _damaged(part: str) -> InputError:
    return InputError(f"The stored list of {part} is damaged, so this model or Dataset cannot be used.")


def _checked(items: Any, kind: Any, part: str) -> tuple[Any, ...]:
    if not isinstance(items, list) or not all(isinstance(item, kind) for item in items):
        raise _damaged(part)
    return tuple(items)


def _parse_features(items: Any, feature_count: int, part: str) -> tuple[int, ...]:
    features = _checked(items, int, part)
    if list(features) != sorted(set(features)) or not all(0 <= item < feature_count for item in features):
        raise _damaged(part)
    return features


def _parse_levels(values: Any, origin: Any) -> Levels:
    levels = Levels(_checked(values, int if origin == "ids" else Level, "category levels"), origin)
    if origin not in get_args(Origin) or len(levels.codes) != len(levels.values):
        raise _damaged("category levels")
    if origin == "ids" and levels.values[:1] != (0,):
        raise _damaged("category ids")
    return levels
