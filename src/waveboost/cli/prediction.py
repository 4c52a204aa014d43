"""`waveboost predict`."""

import codecs
import re
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from waveboost.booster import Booster
from waveboost.errors import InputError
from waveboost.parameters import resolve
from waveboost.readers.files import read_features
from waveboost.utils import log
from waveboost.utils.atomic_files import atomic_writer

_SETTINGS = ("header", "device_type", "gpu_device_id", "num_threads", "verbosity")
# What a spreadsheet would run as a formula, or turn into a number or a date.
_NOT_TEXT_TO_A_SPREADSHEET = re.compile(r"\s*[=+\-@].*|[\t\r].*|\d[\d.,:/\-eE% ]*", re.DOTALL)


def predict_file(model_path: Path, path: Path, output: Path, params: dict[str, Any]) -> None:
    if unknown := [name for name in params if name not in _SETTINGS]:
        raise InputError(f"predict does not take {unknown[0]}. It takes {', '.join(_SETTINGS)}.")
    config = resolve(params)
    log.set_verbosity(config.verbosity)
    booster = Booster(model_file=model_path)
    model = booster._model
    # Like the training file, unless told otherwise: only one with a header gives names.
    header = config.header if "header" in params else model.schema.has_names
    features = read_features(path, model.schema, header, model.parameters)
    machine = {name: value for name, value in params.items() if name != "header"}
    outputs = np.asarray(booster.predict(features, **machine))
    _write_csv(output, _columns(outputs, model.classes))
    log.info(f"Wrote {len(outputs):,} predictions to {output}.")


def _columns(outputs: np.ndarray, classes: tuple[Any, ...] | None) -> dict[str, Any]:
    if classes is None:
        if outputs.ndim == 1:
            return {"prediction": outputs}
        return {f"prediction_{number}": column for number, column in enumerate(outputs.T)}
    probabilities = np.column_stack([1 - outputs, outputs]) if outputs.ndim == 1 else outputs
    names = pa.array([_as_text(name) if isinstance(name, str) else name for name in classes])
    return {"prediction": names.take(probabilities.argmax(axis=1))} | {
        f"probability_{_plain(name)}": column for name, column in zip(classes, probabilities.T, strict=True)
    }


def _plain(name: Any) -> str:
    return str(name).removesuffix(".0") if isinstance(name, float) else str(name)


def _as_text(text: str) -> str:
    return f"'{text}" if _NOT_TEXT_TO_A_SPREADSHEET.fullmatch(text) else text


def _write_csv(path: Path, columns: dict[str, Any]) -> None:
    with atomic_writer(path) as file:
        if not "".join(columns).isascii():
            file.write(codecs.BOM_UTF8)  # Without it, Excel shows other letters.
        pyarrow.csv.write_csv(pa.table(columns), file)
