"""Reading a data file, for `Dataset(path)`, `predict(path)` and the command line."""

import os
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from waveboost.errors import InputError
from waveboost.parameters import Config, resolve
from waveboost.readers.cells import CellKind, TextColumn
from waveboost.readers.columns import FileColumns, read_delimited, read_parquet
from waveboost.readers.delimited import first_lines
from waveboost.readers.features import column_names, known_features, known_kinds, positions_by_name
from waveboost.readers.libsvm import is_libsvm, read_libsvm
from waveboost.structs.schema import Schema
from waveboost.utils import log

COLUMN_PARAMETERS = ("label_column", "weight_column", "group_column", "ignore_column")

FilePath = str | os.PathLike[str]


@dataclass(frozen=True)
class FileContents:
    """The features and fields that a data file holds."""

    features: Any
    """An Arrow table, or a SciPy CSR matrix from a LibSVM file."""
    label: np.ndarray
    weight: np.ndarray | None = None
    group: np.ndarray | None = None
    """The number of rows in each query."""
    init_score: np.ndarray | None = None


@dataclass(frozen=True)
class _Roles:
    """The position of each column that has a job."""

    label: int
    weight: int | None
    group: int | None
    features: list[int]


def read_file(
    path: FilePath, config: Config, schema: Schema | None = None, label_kind: CellKind = CellKind.NUMBERS
) -> FileContents:
    """A training file, or with the training set's `schema` a validation file."""
    path = Path(path)
    with _readable(path):
        found = _open_columns(path, config.header, column_names(schema) if schema else ())
        if found is None:
            contents = _read_sparse(path, config, schema)
        else:
            contents = _read_columns(found, config, schema, label_kind)
        return _with_side_files(path, contents)


def read_features(
    path: FilePath, schema: Schema, header: bool = False, parameters: Mapping[str, Any] | None = None
) -> Any:
    """A model's features from a file, which may also hold the columns that its `parameters` set aside."""
    path = Path(path)
    with _readable(path):
        found = _open_columns(path, header, column_names(schema))
        if found is None:
            return _read_sparse(path, Config(), schema).features
        if found.has_gaps:
            log.warning(f"{path} has blank rows, which get no prediction: later results move up.")
        positions = positions_by_name(found, schema) or _unnamed_features(found, schema, parameters or {})
        kinds = known_kinds(found, positions, schema)
        return known_features(found, found.typed(kinds), positions, schema)


def holds_libsvm(path: Path) -> bool:
    with _readable(path):
        return not _holds_parquet(path) and is_libsvm(first_lines(path))


def _holds_parquet(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(5) == b"PAR1\x15"  # The format's mark, and the start of its first record.


@contextmanager
def _readable(path: Path) -> Iterator[None]:
    try:
        if not path.is_file():
            raise InputError(f"{path} {'is not a file' if path.exists() else 'does not exist'}.")
        yield
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error}") from None


def _open_columns(path: Path, header: bool, known_names: Collection[str]) -> FileColumns | None:
    """None for a LibSVM file."""
    if holds_libsvm(path):
        return None
    found = read_parquet(path) if _holds_parquet(path) else read_delimited(path, header, known_names)
    if not found.columns or not len(found.columns[0]):
        raise InputError(f"{path} has a header but no rows.")
    return found


def _read_sparse(path: Path, config: Config, schema: Schema | None) -> FileContents:
    for name in COLUMN_PARAMETERS:
        if getattr(config, name) and (name, getattr(config, name)) != ("label_column", "0"):
            raise InputError(f"{name} does not apply to {path}: a LibSVM file has its label first.")
    features, label, queries = read_libsvm(path)
    if schema is not None:
        if features.shape[1] > schema.feature_count:
            log.warning(
                f"{path}: features from {schema.feature_count} on were not in training and are ignored."
            )
        features.resize(len(label), schema.feature_count)
    group = None if queries is None else _query_sizes(queries, lambda row: f"{path}, row {row + 1}")
    return FileContents(features, label, group=group)


def _read_columns(
    found: FileColumns, config: Config, schema: Schema | None, label_kind: CellKind
) -> FileContents:
    roles = _find_roles(found, config)
    if schema is None:
        positions, kinds = roles.features, _new_kinds(found, roles, config)
    else:
        positions = positions_by_name(found, schema) or roles.features
        kinds = known_kinds(found, positions, schema)
    jobs = [(roles.label, label_kind), (roles.weight, CellKind.NUMBERS), (roles.group, CellKind.CATEGORIES)]
    typed = found.typed(kinds | {position: kind for position, kind in jobs if position is not None})
    if schema is None:
        names = [found.name(at) if found.names else f"Column_{number}" for number, at in enumerate(positions)]
        features = pa.table([typed[position] for position in positions], names)
    else:
        features = known_features(found, typed, positions, schema)

    def complete(position: int) -> np.ndarray:
        column = TextColumn(found.name(position), found.columns[position], CellKind.UNKNOWN, found.place)
        missing = typed[position].is_null(nan_is_null=True)
        if pc.any(missing).as_py():
            raise column.error(missing, "is a missing value. Fill it in, or delete the row.")
        return typed[position].to_numpy()

    return FileContents(
        features,
        label=complete(roles.label),
        weight=None if roles.weight is None else complete(roles.weight),
        group=None if roles.group is None else _query_sizes(complete(roles.group), found.place),
    )


def _find_roles(found: FileColumns, config: Config) -> _Roles:
    """As in LightGBM, the numbers of all other columns do not count the label's."""
    everything = list(range(len(found.columns)))

    def find(parameter: str, column: int | str, among: list[int]) -> int:
        if isinstance(column, str):
            return found.position(column, parameter)
        if column >= len(among):
            raise InputError(f"{parameter}={column} is beyond the last column of {found.path}.")
        return among[column]

    label = find("label_column", _parse_column("label_column", config.label_column or "0"), everything)
    others = [position for position in everything if position != label]
    weight, group = (
        find(name, _parse_column(name, text), others) if text else None
        for name, text in (("weight_column", config.weight_column), ("group_column", config.group_column))
    )
    if label in (weight, group):
        raise InputError(f"Column {found.name(label)!r} cannot be the label and also weights or queries.")
    aside = {weight, group, *(find("ignore_column", column, others) for column in config.ignore_column)}
    return _Roles(label, weight, group, [position for position in others if position not in aside])


def _parse_column(parameter: str, text: str) -> int | str:
    if text.startswith("name:"):
        return text.removeprefix("name:")
    if not text.isdecimal():
        raise InputError(f"{parameter} must be a column's number or name:NAME, not {text!r}.")
    return int(text)


def _new_kinds(found: FileColumns, roles: _Roles, config: Config) -> dict[int, CellKind]:
    if not roles.features:
        raise InputError(
            f"{found.path} has no feature columns. Divide columns by commas, tabs or semicolons."
        )
    found.check_names(roles.features)
    numbered = [
        *config.categorical_feature,
        *(at for group in config.interaction_constraints for at in group),
    ]
    others = [position for position in range(len(found.columns)) if position != roles.label]
    if any(isinstance(at, int) and others[at : at + 1] != roles.features[at : at + 1] for at in numbered):
        raise InputError(
            f"{found.path}: feature numbers in categorical_feature or interaction_constraints are ambiguous, "
            "as weight, group and ignored columns are no features. Use names, or move those columns last."
        )
    declared = set(config.categorical_feature)
    return {
        position: CellKind.CATEGORIES if declared & {number, found.name(position)} else CellKind.UNKNOWN
        for number, position in enumerate(roles.features)
    }


def _unnamed_features(found: FileColumns, schema: Schema, parameters: Mapping[str, Any]) -> list[int]:
    if len(found.columns) <= schema.feature_count:
        return list(range(len(found.columns)))
    return _find_roles(found, resolve({name: parameters.get(name) for name in COLUMN_PARAMETERS})).features


def _query_sizes(queries: np.ndarray, place: Callable[[int], str]) -> np.ndarray:
    starts = np.flatnonzero(np.concatenate([[True], queries[1:] != queries[:-1]]))
    _, firsts = np.unique(queries[starts], return_index=True)
    if len(firsts) < len(starts):
        row = int(np.delete(starts, firsts)[0])
        raise InputError(f"{place(row)}: query {queries[row]} comes back. Keep each query's rows together.")
    return np.diff(starts, append=len(queries))


def _with_side_files(path: Path, contents: FileContents) -> FileContents:
    """LightGBM's `<file>.weight`, `.query` and `.init`. A column of the file itself wins."""
    if (positions := path.with_name(f"{path.name}.position")).exists():
        raise InputError(f"waveboost does not support position bias, which {positions} asks for.")
    for field, suffix in (("weight", "weight"), ("group", "query"), ("init_score", "init")):
        side = path.with_name(f"{path.name}.{suffix}")
        if getattr(contents, field) is None and side.exists():
            try:
                values = np.loadtxt(side, np.int64 if field == "group" else np.float64, ndmin=1)
            except ValueError as error:
                raise InputError(f"{side} must hold one number a line: {error}") from None
            contents = replace(contents, **{field: values})
    return contents
