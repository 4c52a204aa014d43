"""Where the scores of one class stand among another's: the ROC and precision-recall curves.

Keys are int64 that sort as the scores do. `units` are integer weights by row; None gives each row 1.
"""

import numpy as np

from waveboost.backends.cpu.backend import CpuBackend
from waveboost.backends.cpu.math.exact import add_exactly
from waveboost.backends.cpu.runtime.loops import in_spans
from waveboost.backends.cpu.targets import StoredTargets


def list_class(backend: CpuBackend, targets: StoredTargets, label: int, count: int) -> np.ndarray:
    """The `count` rows with this label, in any order."""
    return np.flatnonzero(targets.labels == label)


def write_keys(
    backend: CpuBackend, scores: np.ndarray, coefficients: np.ndarray, rows: np.ndarray, keys: np.ndarray
) -> None:
    """The keys of a combination of each listed row's scores."""
    combined = np.zeros(len(rows))
    for tree in np.flatnonzero(coefficients):
        combined += coefficients[tree] * scores[tree, rows]
    bits = combined.view(np.int64)
    np.bitwise_xor(bits, (bits >> 63) & np.iinfo(np.int64).max, out=keys)


class SortedKeys:
    """The keys of some rows. Fill `keys`, call `sort`, then `weigh` any others against them."""

    def __init__(self, backend: CpuBackend, rows: np.ndarray, units: np.ndarray | None) -> None:
        self.keys = np.empty(len(rows), np.int64)
        self._backend = backend
        self._units = None if units is None else units[rows]
        self._weight_before = np.zeros(0 if units is None else len(rows) + 1, np.int64)

    def sort(self) -> None:
        if self._units is not None:
            np.cumsum(self._units[np.argsort(self.keys)], out=self._weight_before[1:])
        self.keys.sort()

    def weigh(self, visitors: np.ndarray, with_ties: bool, standings: np.ndarray) -> None:
        """Twice the weight of the keys below each visitor, plus that of the equal ones if `with_ties`."""

        def weigh_span(span: slice) -> None:
            order = np.argsort(visitors[span])  # Searches in rising order stay in the cache.
            rising = visitors[span][order]
            below = np.searchsorted(self.keys, rising)
            through = np.searchsorted(self.keys, rising, "right") if with_ties else below
            if self._units is not None:
                below, through = self._weight_before[below], self._weight_before[through]
            standings[span][order] = below + through

        in_spans(self._backend, len(visitors), weigh_span, 20)


def add_wins(
    backend: CpuBackend, rows: np.ndarray, units: np.ndarray | None, standings: np.ndarray, total: np.ndarray
) -> None:
    """Add each row's standing, times its weight, to an exact sum."""
    terms = standings.astype(np.float64)
    add_exactly(terms if units is None else terms * units[rows], total)


def add_precisions(
    backend: CpuBackend,
    rows: np.ndarray,
    units: np.ndarray | None,
    standings: list[np.ndarray],
    class_weights: list[int],
    total: np.ndarray,
) -> None:
    """Add the precision at each row, times its weight. Both lists are for negatives, then positives."""
    false, true = (2 * weight - standing for weight, standing in zip(class_weights, standings, strict=True))
    terms = true / np.maximum(true + false, 1)
    add_exactly(terms if units is None else terms * units[rows], total)


def sum_units(backend: CpuBackend, rows: np.ndarray, units: np.ndarray) -> int:
    return int(units[rows].sum())
