"""Labels and weights as kernels read them, and sums over them."""

from collections.abc import Sequence

import numpy as np

from waveboost.backends.cuda.backend import CudaBackend
from waveboost.backends.cuda.runtime.loops import launch_over
from waveboost.backends.cuda.staging import place
from waveboost.structs.arrays import Array
from waveboost.structs.losses import SUM_WIDTH, Survey, Term

FILE = "losses/targets"
NUMBERS = np.dtype([("values", np.uint64), ("width", np.int64)])
TARGETS = np.dtype([("labels", NUMBERS), ("weights", NUMBERS), ("count", np.int64)])
_EMPTY_SURVEY = Survey(np.inf, -np.inf, True)


def numbers(backend: CudaBackend, array: Array | None) -> np.ndarray:
    """The kernels' `Numbers`."""
    return np.array([(backend.address(array), 0 if array is None else array.itemsize)], NUMBERS)


def _store(backend: CudaBackend, host: np.ndarray) -> tuple[Array, Survey]:
    array, count = place(backend, host), len(host)
    if count == 0:
        return array, _EMPTY_SURVEY
    findings = backend.upload(np.array([np.iinfo(np.int64).min] * 2 + [0, 0]))
    launch_over(backend, FILE, "survey", count, numbers(backend, array), np.int64(count), findings)
    found = backend.download(findings)
    minus_lowest, highest = (found[:2] ^ ((found[:2] >> 63) & np.iinfo(np.int64).max)).view(np.float64)
    survey = Survey(0.0 - float(minus_lowest), float(highest), not found[2])
    fits_a_byte = survey.whole and survey.lowest >= 0 and survey.highest <= 255
    dtype = np.dtype(np.uint8 if fits_a_byte else np.float64 if found[3] else np.float32)
    if dtype == host.dtype:
        return array, survey
    narrowed = backend.empty(count, dtype)
    source = numbers(backend, array)
    launch_over(backend, FILE, "narrow", count, source, np.int64(count), np.int32(dtype.itemsize), narrowed)
    return narrowed, survey


class StoredTargets:
    """Each is kept in the narrowest type that holds it exactly, since every round reads it."""

    def __init__(self, backend: CudaBackend, labels: np.ndarray, weights: np.ndarray | None) -> None:
        # Nearly every fit goes on to need the other two, and here they compile side by side.
        backend.load(FILE, "losses/gradients", "losses/metrics")
        self.count = len(labels)
        self.labels, self.label_survey = _store(backend, labels)
        self.weights: Array = None
        self.weight_survey = _EMPTY_SURVEY
        if weights is not None:
            self.weights, self.weight_survey = _store(backend, weights)
        self.record = (numbers(backend, self.labels)[0], numbers(backend, self.weights)[0], self.count)
        """The fields of the kernels' `Targets`, for a struct that holds one."""
        self.argument = np.array([self.record], TARGETS)


def sum_terms(
    backend: CudaBackend, targets: StoredTargets, term: Term, parameters: Sequence[float], weighted: bool
) -> np.ndarray:
    """An exact sum on the host for each parameter."""
    totals = backend.zeros((len(parameters), SUM_WIDTH), np.int64)
    for index, parameter in enumerate(parameters):
        options = (np.int32(term), np.float64(parameter), np.int32(weighted))
        launch_over(backend, FILE, "sum_terms", targets.count, targets.argument, *options, totals[index])
    return backend.download(totals)


def weight_units(backend: CudaBackend, targets: StoredTargets, term: Term, scale: float) -> Array:
    """Each row's weighted term times `scale`, rounded to int64."""
    units = backend.empty(targets.count, np.int64)
    options = (np.int32(term), np.float64(scale))
    launch_over(backend, FILE, "weight_units", targets.count, targets.argument, *options, units)
    return units
