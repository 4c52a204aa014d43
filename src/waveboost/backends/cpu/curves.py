"""The steps of the areas under the ROC and precision-recall curves. Twin of kernels/losses/curves.cu."""

import numpy as np

from waveboost.backends.cpu.backend import CpuBackend, CpuOperations
from waveboost.backends.cpu.math.exact import add_exactly
from waveboost.backends.cpu.runtime.loops import in_spans
from waveboost.backends.interface.curves import CurveOperations, SortedKeys
from waveboost.backends.interface.targets import StoredTargets
from waveboost.structs.arrays import Array


class CpuSortedKeys(SortedKeys):
    """`SortedKeys` on the CPU."""

    def __init__(self, backend: CpuBackend, rows: np.ndarray, units: np.ndarray | None) -> None:
        self.keys = np.empty(len(rows), np.int64)
        self._backend = backend
        self._units = None if units is None else units[rows]
        self._weight_before = np.zeros(0 if units is None else len(rows) + 1, np.int64)

    def sort(self) -> None:
        if self._units is not None:
            np.cumsum(self._units[np.argsort(self.keys)], out=self._weight_before[1:])
        self.keys.sort()

    def weigh(self, probes: np.ndarray, with_ties: bool, weights_below: np.ndarray) -> None:

        def weigh_span(span: slice) -> None:
            order = np.argsort(probes[span])  # Searches in rising order stay in the cache.
            rising = probes[span][order]
            below = np.searchsorted(self.keys, rising)
            through = np.searchsorted(self.keys, rising, "right") if with_ties else below
            if self._units is not None:
                below, through = self._weight_before[below], self._weight_before[through]
            weights_below[span][order] = below + through

        in_spans(self._backend, len(probes), weigh_span, 20)


class CpuCurves(CpuOperations, CurveOperations):
    """`CurveOperations` on the CPU."""

    def sorted_keys(self, rows: Array, units: Array | None) -> SortedKeys:
        return CpuSortedKeys(self.backend, rows, units)

    def list_class(self, targets: StoredTargets, label: int, count: int) -> np.ndarray:
        return np.flatnonzero(targets.labels == label)

    def write_keys(
        self, scores: np.ndarray, coefficients: np.ndarray, rows: np.ndarray, keys: np.ndarray
    ) -> None:
        combined = np.zeros(len(rows))
        for tree in np.flatnonzero(coefficients):
            combined += coefficients[tree] * scores[tree, rows]
        bits = combined.view(np.int64)
        np.bitwise_xor(bits, (bits >> 63) & np.iinfo(np.int64).max, out=keys)

    def add_wins(
        self,
        rows: np.ndarray,
        units: np.ndarray | None,
        weights_below: np.ndarray,
        total: np.ndarray,
    ) -> None:
        terms = weights_below.astype(np.float64)
        add_exactly(terms if units is None else terms * units[rows], total)

    def add_precisions(
        self,
        rows: np.ndarray,
        units: np.ndarray | None,
        weights_below: list[np.ndarray],
        class_weights: list[int],
        total: np.ndarray,
    ) -> None:
        false, true = (
            2 * weight - weight_below
            for weight, weight_below in zip(class_weights, weights_below, strict=True)
        )
        terms = true / np.maximum(true + false, 1)
        add_exactly(terms if units is None else terms * units[rows], total)

    def sum_units(self, rows: np.ndarray, units: np.ndarray) -> int:
        return int(units[rows].sum())
