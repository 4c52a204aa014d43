"""The steps of a radix select. Twin of kernels/sampling/selection.cu."""

import numpy as np

from waveboost.backends.cpu.backend import CpuOperations
from waveboost.backends.cpu.math.elementary import from_ordered, ordered
from waveboost.backends.cpu.runtime.compiler import helper, kernel
from waveboost.backends.cpu.runtime.loops import in_spans
from waveboost.backends.interface.selection import SelectionOperations
from waveboost.backends.interface.targets import StoredTargets

_SIGN = np.iinfo(np.int64).min
_NO_GROUPS, _NO_UNITS, _NO_SCORES = np.empty(0, np.int32), np.empty(0, np.int64), np.empty(0)


def _part(array: np.ndarray | None, span: slice, absent: np.ndarray) -> np.ndarray:
    return absent if array is None else array[span]


@kernel
def _write_residuals(labels: np.ndarray, scores: np.ndarray, keys: np.ndarray) -> None:
    for row in range(len(keys)):
        keys[row] = ordered(labels[row] - (scores[row] if len(scores) else 0.0)) ^ _SIGN


@kernel
def _count_digits(
    keys: np.ndarray,
    groups: np.ndarray,
    units: np.ndarray,
    search: np.ndarray,
    shift: int,
    counts: np.ndarray,
) -> None:
    digits = np.uint64(counts.shape[1])
    for row in range(len(keys)):
        group = groups[row] if len(groups) else 0
        if group >= 0:
            # The search's lower digits are still zero, so only a key that starts like it leaves a digit.
            digit = (keys[row] ^ np.uint64(search[group, 0])) >> np.uint64(shift)
            if digit < digits:
                counts[group, digit] += units[row] if len(units) else 1


@helper
def _goal(total: int, alpha: float, offset: int) -> int:
    return min(np.int64(alpha * float(total - offset)) + offset, total - 1)  # type: ignore[return-value]


@kernel
def _choose_digits(
    counts: np.ndarray, shift: int, first: bool, alpha: float, offset: int, search: np.ndarray
) -> None:
    for group in range(len(counts)):
        if first:
            for digit in range(counts.shape[1]):
                search[group, 2] += counts[group, digit]
            search[group, 1] = _goal(search[group, 2], alpha, offset)
        remaining = search[group, 1]
        for digit in range(counts.shape[1]):
            if 0 <= remaining < counts[group, digit]:
                search[group, 0] |= digit << shift
                search[group, 1] = remaining
            remaining -= counts[group, digit]
            counts[group, digit] = 0


@kernel
def _find_neighbours(
    keys: np.ndarray, groups: np.ndarray, units: np.ndarray, search: np.ndarray, neighbours: np.ndarray
) -> None:
    for row in range(len(keys)):
        group = groups[row] if len(groups) else 0
        weight = units[row] if len(units) else 1
        if group >= 0 and weight > 0:
            key, found = np.int64(keys[row]) ^ _SIGN, search[group, 0] ^ _SIGN
            # Branching on `key < found` would be wrong half of the time.
            neighbours[group, 0] = max(neighbours[group, 0], key if key < found else _SIGN)
            if key == found:
                neighbours[group, 1] = max(neighbours[group, 1], weight)


@kernel
def _write_quantiles(
    search: np.ndarray, neighbours: np.ndarray, alpha: float, offset: int, unit: float, values: np.ndarray
) -> None:
    for group in range(len(search)):
        remaining, total, heaviest = search[group, 1], search[group, 2], neighbours[group, 1]
        if total == 0:
            continue
        below = _goal(total, alpha, offset) - remaining
        value = from_ordered(search[group, 0] ^ _SIGN)
        at_end = offset == 0 and below + heaviest == total
        if below > 0 and remaining < heaviest and not at_end:
            previous = from_ordered(neighbours[group, 0])
            progress = (alpha * float(total - offset) - float(below - offset)) / float(heaviest)
            value = previous + progress * (value - previous) if float(heaviest) >= unit else previous
        values[group] = value


class CpuSelection(CpuOperations, SelectionOperations):
    """`SelectionOperations` on the CPU."""

    def prepare(self) -> None:
        """Make the operations ready, so that no round has to."""

    def write_residuals(self, targets: StoredTargets, scores: np.ndarray | None, keys: np.ndarray) -> None:

        def write(span: slice) -> None:
            _write_residuals(targets.labels[span], _part(scores, span, _NO_SCORES), keys[span])

        in_spans(self.backend, len(keys), write)

    def count_digits(
        self,
        keys: np.ndarray,
        groups: np.ndarray | None,
        units: np.ndarray | None,
        search: np.ndarray,
        shift: int,
        counts: np.ndarray,
    ) -> None:

        def count(span: slice) -> np.ndarray:
            own = np.zeros_like(counts)
            _count_digits(
                keys[span], _part(groups, span, _NO_GROUPS), _part(units, span, _NO_UNITS), search, shift, own
            )
            return own

        for own in in_spans(self.backend, len(keys), count):
            counts += own

    def choose_digits(
        self,
        counts: np.ndarray,
        shift: int,
        first: bool,
        alpha: float,
        offset: int,
        search: np.ndarray,
    ) -> None:
        _choose_digits(counts, shift, first, alpha, offset, search)

    def find_neighbours(
        self,
        keys: np.ndarray,
        groups: np.ndarray | None,
        units: np.ndarray | None,
        search: np.ndarray,
        neighbours: np.ndarray,
    ) -> None:

        def find(span: slice) -> np.ndarray:
            own = neighbours.copy()
            _find_neighbours(
                keys[span], _part(groups, span, _NO_GROUPS), _part(units, span, _NO_UNITS), search, own
            )
            return own

        np.max(in_spans(self.backend, len(keys), find), axis=0, out=neighbours)

    def write_quantiles(
        self,
        search: np.ndarray,
        neighbours: np.ndarray,
        alpha: float,
        offset: int,
        unit: float,
        values: np.ndarray,
    ) -> None:
        _write_quantiles(search, neighbours, alpha, offset, unit, values)
