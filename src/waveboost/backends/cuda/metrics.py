"""Exact sums of the metrics that look at one row at a time."""

from collections.abc import Callable

import numpy as np

from waveboost.backends.cuda.backend import CudaBackend
from waveboost.backends.cuda.runtime.loops import launch_over
from waveboost.backends.cuda.targets import TARGETS, StoredTargets
from waveboost.structs.arrays import Array
from waveboost.structs.losses import SUM_WIDTH, Measure, Output

FILE = "losses/metrics"
_METRIC = np.dtype(
    [
        ("losses/targets", TARGETS),
        ("option", np.float64),
        ("sigmoid", np.float64),
        ("measure", np.int32),
        ("link", np.int32),
    ]
)


def summer(
    backend: CudaBackend, targets: StoredTargets, measure: Measure, option: float, output: Output
) -> Callable[[Array], np.ndarray]:
    """A function from scores [trees a round][rows] to the exact sum of the rows' terms, on the host."""
    backend.load(FILE)
    metric = np.array([(targets.record, option, output.sigmoid, measure, output.link)], _METRIC)
    total = backend.empty(SUM_WIDTH, np.int64)

    def add_up(scores: Array) -> np.ndarray:
        backend.clear(total)
        if measure < Measure.MULTI_LOGLOSS:
            launch_over(backend, FILE, "sum_losses", targets.count, metric, scores, total)
        else:
            launch_over(
                backend, FILE, "sum_class_losses", targets.count, metric, np.int32(len(scores)), scores, total
            )
        return backend.download(total)

    return add_up
