"""Working out a schema from some rows of each rank, so that it does not depend on the sharding."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from waveboost.collectives.base import Collective
from waveboost.errors import InputError
from waveboost.structs.schema import MAX_LEVELS, Level, Levels, Schema, default_names
from waveboost.tables.columns import Column, ColumnKind
from waveboost.tables.sources import Selection, Source

LARGEST_PLAIN_ID = 2**20 - 1
"""A split stores one bit for every code up to its largest, so larger ids are given codes."""


@dataclass(frozen=True)
class _LocalSchema:
    """What one rank sees."""

    rank: int
    names: tuple[str, ...]
    columns: tuple[str, ...] | None
    declared: tuple[int, ...] | None
    dictionaries: dict[int, tuple[ColumnKind, Levels]]
    ids: dict[int, np.ndarray]


def feature_names(source: Source, given: Iterable[Any] | None) -> tuple[str, ...]:
    if given is None:
        return source.names or default_names(source.shape[1])
    return checked_names(given, source.shape[1])


def checked_names(given: Iterable[Any], count: int) -> tuple[str, ...]:
    names = tuple(map(str, given))
    if len(names) != count:
        raise InputError(f"feature_name has {len(names)} names, but the data has {count} features.")
    if len(set(names)) < count:
        raise InputError(f"feature_name repeats the name {Counter(names).most_common(1)[0][0]!r}.")
    return names


def feature_positions(
    wanted: Iterable[Any], names: tuple[str, ...], columns: tuple[str, ...] | None
) -> tuple[int, ...]:
    """The ascending positions of the features that `categorical_feature` names or numbers."""
    positions = {name: position for labels in (columns or (), names) for position, name in enumerate(labels)}
    found = set()
    for item in wanted:
        is_position = (
            isinstance(item, Integral) and not isinstance(item, bool) and 0 <= int(item) < len(names)
        )
        if not is_position and not (isinstance(item, str) and item in positions):
            raise InputError(f"categorical_feature has {item!r}, which is none of the {len(names)} features.")
        found.add(int(item) if is_position else positions[item])
    return tuple(sorted(found))


def infer_schema(
    source: Source,
    rows: Selection,
    collective: Collective,
    names: Iterable[Any] | None = None,
    categorical: Iterable[Any] | None = None,
) -> Schema:
    """Text and large ids get a level for each value in `rows`, on any rank. Other values count as missing."""
    by_rank = collective.gather(_local_schema(source, rows, collective.rank, names, categorical))
    # A rank without rows often has columns of no particular type, or none at all.
    with_rows = collective.gather(source.shape[0] > 0)
    by_rank = [local for local, counts in zip(by_rank, with_rows, strict=True) if counts] or by_rank[:1]
    first = by_rank[0]
    for local in by_rank[1:]:
        _check_agreement(first, local)
    merged = {feature: _merge_dictionaries(by_rank, feature) for feature in _coded_features(by_rank)}
    chosen = {ColumnKind.TEXT} if first.declared is not None else {ColumnKind.TEXT, ColumnKind.CATEGORY}
    features = {
        *(first.declared or ()),
        *(feature for feature, (kind, _) in merged.items() if kind in chosen),
    }
    levels = {feature: levels for feature, (_, levels) in merged.items()}
    for feature in set(first.declared or ()) - set(levels):
        found = [local.ids[feature] for local in by_rank if feature in local.ids]
        if any(int(own.max(initial=0)) > LARGEST_PLAIN_ID for own in found):
            # Code 0 must stay id 0, which sparse data leaves out.
            ids = {0, *(int(value) for own in found for value in own.tolist())}
            levels[feature] = Levels(tuple(sorted(ids)), "ids")
    for feature, known in levels.items():
        if len(known.values) > MAX_LEVELS:
            raise InputError(
                f"Column {first.names[feature]!r} has over {MAX_LEVELS:,} categories, the limit."
            )
    return Schema(first.names, tuple(sorted(features)), levels, first.columns)


def _local_schema(
    source: Source, rows: Selection, rank: int, given: Iterable[Any] | None, categorical: Iterable[Any] | None
) -> _LocalSchema:
    if source.shape == (0, 0):
        return _LocalSchema(rank, (), None, None, {}, {})
    names = feature_names(source, given)
    declared = None if categorical is None else feature_positions(categorical, names, source.names)
    dictionaries = {
        feature: _dictionary(source.column(feature, rows))
        for feature in source.coded_columns(range(len(names)))
    }
    plain = [feature for feature in declared or () if feature not in dictionaries]
    ids = {feature: _ids(source.column(feature, rows)) for feature in plain}
    return _LocalSchema(rank, names, source.names, declared, dictionaries, ids)


def _dictionary(column: Column) -> tuple[ColumnKind, Levels]:
    levels = column.dictionary
    assert levels is not None
    if column.kind is ColumnKind.TEXT:
        present = np.flatnonzero(np.bincount(column.values[column.values >= 0]))
        levels = Levels(_ascending(levels.values[position] for position in present.tolist()), levels.origin)
    return column.kind, levels


def _ids(column: Column) -> np.ndarray:
    values = np.unique(column.values if column.missing is None else column.values[~column.missing])
    return values[np.isfinite(values) & (values > 0)]


def _ascending(values: Iterable[Level]) -> tuple[Level, ...]:
    return tuple(sorted(set(values), key=lambda value: (isinstance(value, str), value)))


def _check_agreement(first: _LocalSchema, other: _LocalSchema) -> None:
    ours, theirs = first.columns or first.names, other.columns or other.names
    if len(ours) != len(theirs):
        cause = f"has {len(theirs)} feature columns, but rank {first.rank} has {len(ours)}"
    elif ours != theirs:
        at = next(at for at in range(len(ours)) if ours[at] != theirs[at])
        cause = f"has {theirs[at]!r} as column {at}, but rank {first.rank} has {ours[at]!r}"
    elif first.names != other.names:
        cause = f"has another feature_name than rank {first.rank}"
    elif first.declared != other.declared:
        cause = f"has another categorical_feature than rank {first.rank}"
    else:
        return
    raise InputError(f"The data of rank {other.rank} {cause}.")


def _coded_features(by_rank: list[_LocalSchema]) -> list[int]:
    """Where one rank's part of a column is all missing, its type says nothing about the others'."""
    on_every_rank = set.intersection(*(set(local.dictionaries) for local in by_rank))
    entries = (entry for local in by_rank for entry in local.dictionaries.items())
    return sorted(on_every_rank | {feature for feature, (_, levels) in entries if levels.values})


def _merge_dictionaries(by_rank: list[_LocalSchema], feature: int) -> tuple[ColumnKind, Levels]:
    """Levels keep their declared order where all ranks declare the same, and otherwise are sorted."""
    found = {local.rank: local.dictionaries[feature] for local in by_rank if feature in local.dictionaries}
    found = {rank: entry for rank, entry in found.items() if entry[1].values} or found
    first_rank, (kind, levels) = next(iter(found.items()))
    for rank, (other_kind, other) in found.items():
        if other_kind is not kind:
            cause = f"holds {other_kind.value} on rank {rank}, but {kind.value} on rank {first_rank}"
        elif kind is ColumnKind.ORDERED and other != levels:
            cause = f"has other ordered categories on rank {rank} than on rank {first_rank}"
        else:
            continue
        raise InputError(f"Column {by_rank[0].names[feature]!r} {cause}.")
    if all(other == levels for _, other in found.values()):
        return kind, levels
    values = _ascending(value for _, other in found.values() for value in other.values)
    return kind, Levels(values, max(other.origin for _, other in found.values()))
