"""Labels and weights as kernels read them, and sums over them."""

from collections.abc import Sequence

import numpy as np

from waveboost.backends.cuda import reduction
from waveboost.backends.cuda.backend import CudaBackend, CudaOperations
from waveboost.backends.cuda.runtime.loops import launch_over
from waveboost.backends.interface.targets import StoredTargets, TargetOperations
from waveboost.structs.arrays import Array
from waveboost.structs.losses import SUM_DIGITS, SUM_WIDTH, RowTerm, ValueRange

FILE = "losses/targets"
NUMBERS = np.dtype([("values", np.uint64), ("width", np.int64)])
TARGETS = np.dtype([("labels", NUMBERS), ("weights", NUMBERS), ("count", np.int64)])
_EMPTY_RANGE = ValueRange(np.inf, -np.inf, True)


def numbers(backend: CudaBackend, array: Array | None) -> np.ndarray:
    """The kernels' `Numbers`."""
    return np.array([(backend.address(array), 0 if array is None else array.itemsize)], NUMBERS)


def targets_record(backend: CudaBackend, targets: StoredTargets) -> np.ndarray:
    """The kernels' `Targets`."""
    labels, weights = (numbers(backend, array)[0] for array in (targets.labels, targets.weights))
    return np.array([(labels, weights, targets.count)], TARGETS)


def _store(backend: CudaBackend, host: np.ndarray) -> tuple[Array, ValueRange]:
    array, count = backend.staging.place(host), len(host)
    if count == 0:
        return array, _EMPTY_RANGE
    findings = backend.upload(np.array([np.iinfo(np.int64).min] * 2 + [0, 0]))
    launch_over(backend, FILE, "find_range", count, numbers(backend, array), np.int64(count), findings)
    found = backend.download(findings)
    minus_lowest, highest = (found[:2] ^ ((found[:2] >> 63) & np.iinfo(np.int64).max)).view(np.float64)
    value_range = ValueRange(0.0 - float(minus_lowest), float(highest), not found[2])
    fits_a_byte = value_range.whole and value_range.lowest >= 0 and value_range.highest <= 255
    dtype = np.dtype(np.uint8 if fits_a_byte else np.float64 if found[3] else np.float32)
    if dtype == host.dtype:
        return array, value_range
    narrowed = backend.empty(count, dtype)
    source = numbers(backend, array)
    launch_over(backend, FILE, "narrow", count, source, np.int64(count), np.int32(dtype.itemsize), narrowed)
    return narrowed, value_range


class CudaTargets(CudaOperations, TargetOperations):
    """`TargetOperations` on a GPU."""

    def store(self, labels: np.ndarray, weights: np.ndarray | None) -> StoredTargets:
        """In the narrowest type that holds each exactly, since every round reads them."""
        # Nearly every fit goes on to need the other two, and here they compile side by side.
        self.backend.load(FILE, "losses/gradients", "losses/metrics")
        stored_labels, label_range = _store(self.backend, labels)
        stored_weights, weight_range = (
            (None, _EMPTY_RANGE) if weights is None else _store(self.backend, weights)
        )
        return StoredTargets(stored_labels, stored_weights, label_range, weight_range)

    def sum_terms(
        self, targets: StoredTargets, term: RowTerm, parameters: Sequence[float], weighted: bool
    ) -> np.ndarray:
        totals = self.backend.zeros((len(parameters), SUM_WIDTH), np.int64)
        for index, parameter in enumerate(parameters):
            options = (np.int32(term), np.float64(parameter), np.int32(weighted))
            launch_over(
                self.backend,
                FILE,
                "sum_terms",
                targets.count,
                targets_record(self.backend, targets),
                *options,
                totals[index],
            )
        return self.backend.download(totals)

    def carry_digits(self, sums: Array) -> None:
        count = sums.size // SUM_WIDTH
        self.backend.launch(reduction.FILE, "carry_digits", count, SUM_WIDTH, sums, np.int32(SUM_DIGITS))

    def integer_weights(self, targets: StoredTargets, term: RowTerm, scale: float) -> Array:
        units = self.backend.empty(targets.count, np.int64)
        options = (np.int32(term), np.float64(scale))
        launch_over(
            self.backend,
            FILE,
            "integer_weights",
            targets.count,
            targets_record(self.backend, targets),
            *options,
            units,
        )
        return units
