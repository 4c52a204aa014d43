"""Labels and weights as kernels read them, and sums over them."""

from collections.abc import Sequence
from functools import partial
from typing import TypeAlias

import numpy as np

from waveboost.backends.cpu.backend import CpuOperations
from waveboost.backends.cpu.math.exact import sum_in_batches
from waveboost.backends.cpu.runtime.compiler import helper, kernel
from waveboost.backends.interface.targets import StoredTargets, TargetOperations
from waveboost.structs.losses import RowTerm, ValueRange, carried

Weights: TypeAlias = np.ndarray | None


def _range_of(values: np.ndarray) -> ValueRange:
    pieces = np.array_split(values, len(values) // 65_536 + 1)
    whole = all((piece == np.rint(piece)).all() for piece in pieces)
    return ValueRange(float(values.min(initial=np.inf)), float(values.max(initial=-np.inf)), whole)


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
        if term == RowTerm.LABEL:
            value = label
        elif term == RowTerm.IN_CLASS:
            value = 1.0 if label == parameter else 0.0
        elif term == RowTerm.SQUARED_DEVIATION:
            value = (label - parameter) * (label - parameter)
        elif term == RowTerm.INVERSE_MAGNITUDE:
            value = 1.0 / max(1.0, abs(label))
        else:
            value = 1.0
        terms[row] = value * weight_at(weights, row)


class CpuTargets(CpuOperations, TargetOperations):
    """`TargetOperations` on the CPU."""

    def store(self, labels: np.ndarray, weights: np.ndarray | None) -> StoredTargets:
        """As float64, so that a kernel compiles for no other type."""
        return StoredTargets(
            np.require(labels, np.float64, ["C", "W"]),
            None if weights is None else np.require(weights, np.float64, ["C", "W"]),
            _range_of(labels),
            _range_of(np.empty(0) if weights is None else weights),
        )

    def sum_terms(
        self, targets: StoredTargets, term: RowTerm, parameters: Sequence[float], weighted: bool
    ) -> np.ndarray:

        def write(parameter: float, span: slice, terms: np.ndarray) -> None:
            weights = targets.weights_in(span) if weighted else None
            _write_terms(int(term), float(parameter), targets.labels[span], weights, terms)

        return np.array(
            [sum_in_batches(self.backend, targets.count, partial(write, each)) for each in parameters]
        )

    def carry_digits(self, sums: np.ndarray) -> None:
        sums[...] = carried(sums)

    def integer_weights(self, targets: StoredTargets, term: RowTerm, scale: float) -> np.ndarray:
        terms = np.empty(targets.count)
        _write_terms(int(term), 0.0, targets.labels, targets.weights, terms)
        return np.rint(terms * scale).astype(np.int64)
