"""`waveboost train`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from waveboost import engine
from waveboost.dataset import Dataset
from waveboost.errors import InputError
from waveboost.parameters import Config, resolve
from waveboost.parameters.choices import OBJECTIVES
from waveboost.parameters.objectives import MULTICLASS_OBJECTIVES
from waveboost.readers.cells import CellKind
from waveboost.readers.files import COLUMN_PARAMETERS, FileContents, holds_libsvm, read_file
from waveboost.structs.schema import Schema
from waveboost.utils import log

_FILE_PARAMETERS = ("header", *COLUMN_PARAMETERS)
_READER_PARAMETERS = (*_FILE_PARAMETERS, "categorical_feature", "interaction_constraints", "verbosity")
_CLASSIFIERS = ("binary", *MULTICLASS_OBJECTIVES)
_LABEL_KINDS: dict[str | None, CellKind] = {
    None: CellKind.UNKNOWN,
    **dict.fromkeys(_CLASSIFIERS, CellKind.CATEGORIES),
}
_CLASSES_SHOWN = 6


def train_on_file(
    path: Path, target: str | None, valid_paths: list[Path], model_path: Path, params: dict[str, Any]
) -> None:
    reading = _reading_config(path, target, params)
    log.set_verbosity(reading.verbosity)
    objective = (
        OBJECTIVES.names.get(params["objective"].lower(), "unknown") if "objective" in params else None
    )
    contents = read_file(path, reading, label_kind=_LABEL_KINDS.get(objective, CellKind.NUMBERS))
    has_text_labels = contents.label.dtype == object

    params = {name: value for name, value in params.items() if name not in _FILE_PARAMETERS}
    classes = np.unique(contents.label) if has_text_labels or objective in _CLASSIFIERS else None
    if classes is not None:
        params = _classifier_params(path, classes, len(contents.label), objective, params)
    train_set = _dataset(path, contents, classes, params)
    schema = train_set.schema
    _describe(path, len(contents.label), schema, resolve(params), classes)

    label_kind = CellKind.TEXT if has_text_labels else CellKind.NUMBERS
    valid_sets = [
        _dataset(valid, read_file(valid, reading, schema, label_kind), classes, params, train_set)
        for valid in valid_paths
    ]
    names = [str(valid) for valid in valid_paths]
    booster = engine.train(params, train_set, valid_sets=valid_sets, valid_names=names)
    if classes is not None:
        booster._source = replace(booster._model, classes=tuple(classes.tolist()))
    booster.save_model(model_path)
    for name, scores in booster.best_score.items():
        log.info(f"{name}: " + ", ".join(f"{metric} {value:g}" for metric, value in scores.items()))
    log.info(f"Wrote {booster.current_iteration()} rounds to {model_path}.")


def _reading_config(path: Path, target: str | None, params: dict[str, Any]) -> Config:
    given = {"header": True} | {name: params[name] for name in _READER_PARAMETERS if name in params}
    if target is not None and "label_column" in params:
        raise InputError("Pass --target or label_column, not both.")
    if target is not None:
        given["label_column"] = f"name:{target}"
    elif "label_column" not in params and not holds_libsvm(path):
        raise InputError(f"Say which column of {path} to predict, with --target COL.")
    return resolve(given)


def _classifier_params(
    path: Path, classes: np.ndarray, rows: int, objective: str | None, params: dict[str, Any]
) -> dict[str, Any]:
    count = len(classes)
    found = f"The target of {path} has {count} class{'es' * (count > 1)} ({_listed(classes)})"
    if count < 2 or (objective == "binary" and count > 2):
        raise InputError(f"{found}, but {objective or 'a classifier'} needs two.")
    if count > max(2, rows // 2) and "num_class" not in params:
        raise InputError(f"{found} in {rows} rows. If they really are classes, set num_class={count}.")
    if objective is None:
        params = {"objective": "binary" if count == 2 else "multiclass", **params}
    if objective == "binary" or params["objective"] == "binary":
        return params
    if str(params.get("num_class", count)) != str(count):
        raise InputError(f"{found}, but num_class is {params['num_class']}.")
    return params | {"num_class": count}


def _dataset(
    path: Path,
    contents: FileContents,
    classes: np.ndarray | None,
    params: dict[str, Any],
    reference: Dataset | None = None,
) -> Dataset:
    return Dataset(
        contents.features,
        label=contents.label if classes is None else _class_numbers(path, contents.label, classes),
        reference=reference,
        weight=contents.weight,
        group=contents.group,
        init_score=contents.init_score,
        params=params,
    )


def _class_numbers(path: Path, labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    numbers = np.searchsorted(classes, labels).clip(max=len(classes) - 1)
    if len(unknown := labels[classes[numbers] != labels]):
        raise InputError(f"{path} has the class {_listed(unknown[:1])}, which the training file lacks.")
    return numbers


def _describe(path: Path, rows: int, schema: Schema, config: Config, classes: np.ndarray | None) -> None:
    """What the file was taken to hold, so that a misreading shows before the model is used."""
    log.info(f"Read {rows:,} rows and {schema.feature_count:,} features from {path}.")
    if categories := [schema.names[feature] for feature in schema.categorical]:
        log.info(f"Categories: {', '.join(categories)}.")
    log.info(f"Objective: {config.objective}{'' if classes is None else f', of {_listed(classes)}'}.")


def _listed(classes: np.ndarray) -> str:
    shown = ", ".join(map(repr, classes[:_CLASSES_SHOWN].tolist()))
    return f"{shown}, ..." if len(classes) > _CLASSES_SHOWN else shown
