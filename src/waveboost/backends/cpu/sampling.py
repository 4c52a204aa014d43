"""Drawing the rows that a round's trees see."""

import numpy as np

from waveboost.backends.cpu.backend import CpuOperations
from waveboost.backends.cpu.math.hashing import uniform
from waveboost.backends.cpu.runtime.compiler import kernel
from waveboost.backends.cpu.runtime.loops import in_spans
from waveboost.backends.interface.sampling import SamplingOperations
from waveboost.backends.interface.targets import StoredTargets
from waveboost.structs.rows import RowNumbers


@kernel
def _draw_rows(
    key: np.uint64, first_row: int, labels: np.ndarray, negative: float, positive: float, bag: np.ndarray
) -> None:
    for row in range(len(bag)):
        fraction = negative if len(labels) and labels[row] <= 0.0 else positive
        bag[row] = uniform(key, first_row + row) < fraction


@kernel
def _draw_queries(
    key: np.uint64, first_row: int, starts: np.ndarray, fraction: float, bag: np.ndarray
) -> None:
    for query in range(len(starts) - 1):
        drawn = uniform(key, first_row + starts[query]) < fraction
        for row in range(starts[query], starts[query + 1]):
            bag[row] = drawn


@kernel
def _write_importances(
    gradients: np.ndarray, start: int, first_row: int, row_bits: int, keys: np.ndarray
) -> None:
    for offset in range(len(keys)):
        row, importance = start + offset, np.float32(0)
        for tree in range(len(gradients)):
            importance += abs(gradients[tree, row, 0] * gradients[tree, row, 1])
        bits = np.int64(np.float32(importance).view(np.int32) & 0x7FFFFFFF)
        keys[offset] = bits << row_bits | ((1 << row_bits) - 1 - (first_row + row))


@kernel
def _draw_one_side(
    key: np.uint64,
    first_row: int,
    keys: np.ndarray,
    threshold: np.uint64,
    fraction: float,
    factor: np.float32,
    start: int,
    gradients: np.ndarray,
    bag: np.ndarray,
) -> None:
    for offset in range(len(bag)):
        row, kept = start + offset, keys[offset] >= threshold
        drawn = (not kept) & (uniform(key, first_row + row) < fraction)
        bag[offset] = kept | drawn
        if drawn:
            for tree in range(len(gradients)):
                gradients[tree, row, 0] *= factor
                gradients[tree, row, 1] *= factor


class CpuSampling(CpuOperations, SamplingOperations):
    """`SamplingOperations` on the CPU."""

    def prepare(self) -> None:
        """Make the operations ready, so that no round has to."""

    def draw_rows(
        self,
        key: int,
        numbers: RowNumbers,
        targets: StoredTargets | None,
        fractions: tuple[float, float],
        bag: np.ndarray,
    ) -> None:
        labels = np.empty(0) if targets is None else targets.labels

        def draw(span: slice) -> None:
            _draw_rows(np.uint64(key), numbers.first + span.start, labels[span], *fractions, bag[span])

        in_spans(self.backend, len(bag), draw, 2)

    def draw_queries(
        self, key: int, first_row: int, starts: np.ndarray, fraction: float, bag: np.ndarray
    ) -> None:
        _draw_queries(np.uint64(key), first_row, starts, fraction, bag)

    def write_importances(
        self, gradients: np.ndarray, numbers: RowNumbers, row_bits: int, keys: np.ndarray
    ) -> None:

        def write(span: slice) -> None:
            _write_importances(gradients, span.start, numbers.first, row_bits, keys[span])

        in_spans(self.backend, len(keys), write, len(gradients))

    def draw_one_side(
        self,
        key: int,
        numbers: RowNumbers,
        keys: np.ndarray,
        search: np.ndarray,
        fraction: float,
        gradients: np.ndarray,
        bag: np.ndarray,
    ) -> None:
        threshold, factor = search.view(np.uint64)[0, 0], np.float32(1 / fraction)

        def draw(span: slice) -> None:
            _draw_one_side(
                np.uint64(key),
                numbers.first,
                keys[span],
                threshold,
                fraction,
                factor,
                span.start,
                gradients,
                bag[span],
            )

        in_spans(self.backend, len(bag), draw, 4)
