"""Labels and weights as kernels read them, and sums over them."""

from collections.abc import Sequence
from functools import partial
from typing import TypeAlias

import numpy as np

from waveboost.backends.cpu.backend import CpuBackend
from waveboost.backends.cpu.math.exact import sum_in_batches
from waveboost.backends.cpu.runtime.compiler import helper, kernel
from waveboost.structs.losses import Survey, Term

Weights: TypeAlias = np.ndarray | None


def _survey(values: np.ndarray) -> Survey:
    pieces = np.array_split(values, len(values) // 65_536 + 1)
    whole = all((piece == np.rint(piece)).all() for piece in pieces)
    return Survey(float(values.min(initial=np.inf)), float(values.max(initial=-np.inf)), whole)


class StoredTargets:
    """Both are float64, so that a kernel compiles for no other type."""

    def __init__(self, backend: CpuBackend, labels: np.ndarray, weights: np.ndarray | None) -> None:
        self.count = len(labels)
        self.labels = np.require(labels, np.float64, ["C", "W"])
        self.weights = None if weights is None else np.require(weights, np.float64, ["C", "W"])
        self.label_survey = _survey(labels)
        self.weight_survey = _survey(np.empty(0) if weights is None else weights)

    def weights_in(self, span: slice) -> Weights:
        return None if self.weights is None else self.weights[span]


@helper
def weight_at(weights: Weights, row: int) -> float:
    """Numba settles this when it compiles. A test at run time would keep the caller from vectorising."""
    return 1.0 if weights is None else weights[np.uint64(row)]


@kernel
def _write_terms(
    term: int, parameter: float, labels: np.ndarray, weights: Weights, terms: np.ndarray
) -> None:
    for row in range(len(labels)):
        label = labels[row]
        if term == Term.LABEL:
            value = label
        elif term == Term.IN_CLASS:
            value = 1.0 if label == parameter else 0.0
        elif term == Term.SQUARED_DEVIATION:
            value = (label - parameter) * (label - parameter)
        elif term == Term.INVERSE_MAGNITUDE:
            value = 1.0 / max(1.0, abs(label))
        else:
            value = 1.0
        terms[row] = value * weight_at(weights, row)


def sum_terms(
    backend: CpuBackend, targets: StoredTargets, term: Term, parameters: Sequence[float], weighted: bool
) -> np.ndarray:
    """An exact sum on the host for each parameter."""

    def write(parameter: float, span: slice, terms: np.ndarray) -> None:
        weights = targets.weights_in(span) if weighted else None
        _write_terms(int(term), float(parameter), targets.labels[span], weights, terms)

    return np.array([sum_in_batches(backend, targets.count, partial(write, each)) for each in parameters])


def weight_units(backend: CpuBackend, targets: StoredTargets, term: Term, scale: float) -> np.ndarray:
    """Each row's weighted term times `scale`, rounded to int64."""
    terms = np.empty(targets.count)
    _write_terms(int(term), 0.0, targets.labels, targets.weights, terms)
    return np.rint(terms * scale).astype(np.int64)
