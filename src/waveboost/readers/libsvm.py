"""LibSVM files: `label qid:query feature:value ...`, with features numbered from 0."""

import io
import re
from pathlib import Path
from typing import Any

import numpy as np

from waveboost.errors import InputError
from waveboost.readers.delimited import open_text

_ROW = re.compile(r"\s*([-+\d.eE]+\s+)?(qid|\d+):[^\s:,;]+(\s+\d+:\S+)*\s*(#.*)?\s*")


def is_libsvm(first_lines: list[str]) -> bool:
    """A row of zeros is only a label, so the first row with more than that decides."""
    rows = (line for line in first_lines if len(line.split()) > 1 and not line.startswith("#"))
    return bool(_ROW.fullmatch(next(rows, "")))


def read_libsvm(path: Path) -> tuple[Any, np.ndarray, np.ndarray | None]:
    """The features as CSR, the labels, and each row's query if the file has them."""
    with open_text(path) as text:
        content = text.read().encode(errors="surrogateescape")
    try:
        features, labels, queries = _parse(content)
    except (ValueError, OverflowError):
        raise _faulty_line(path, content) from None
    if 0 < len(queries) < len(labels):
        raise InputError(f"{path}: only {len(queries)} of {len(labels)} rows have a qid.")
    return features, labels, queries if len(queries) else None


def _parse(content: bytes) -> tuple[Any, np.ndarray, np.ndarray]:
    from sklearn.datasets import load_svmlight_file

    return load_svmlight_file(io.BytesIO(content), zero_based=True, query_id=True)


def _faulty_line(path: Path, content: bytes) -> InputError:
    for number, line in enumerate(content.split(b"\n"), 1):
        try:
            _parse(line)
        except (ValueError, OverflowError) as error:
            return InputError(
                f"{path}, line {number}: not a LibSVM row ({error}). "
                "Write a label and then feature:value pairs, in rising order of feature."
            )
    return InputError(f"{path} is not a LibSVM file.")
