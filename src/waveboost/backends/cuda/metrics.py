"""Exact sums of the metrics that look at one row at a time."""

from functools import partial

import numpy as np

from waveboost.backends.cuda.backend import CudaOperations
from waveboost.backends.cuda.runtime.loops import THREADS
from waveboost.backends.cuda.targets import TARGETS, targets_record
from waveboost.backends.interface.metrics import MetricOperations, MetricSum
from waveboost.backends.interface.targets import StoredTargets
from waveboost.structs.arrays import Array
from waveboost.structs.losses import SUM_WIDTH, LinkFunction, RowLoss

FILE = "losses/metrics"
_METRIC = np.dtype(
    [
        ("targets", TARGETS),
        ("option", np.float64),
        ("sigmoid", np.float64),
        ("loss", np.int32),
        ("link", np.int32),
    ]
)


class CudaMetrics(CudaOperations, MetricOperations):
    """`MetricOperations` on a GPU."""

    def loss_sum(
        self, targets: StoredTargets, loss: RowLoss, option: float, output: LinkFunction
    ) -> MetricSum:
        self.backend.load(FILE)
        metric = np.array(
            [(targets_record(self.backend, targets)[0], option, output.sigmoid, loss, output.link)], _METRIC
        )
        total = self.backend.empty(SUM_WIDTH, np.int64)
        launch = partial(self.backend.launch, FILE, early=True)
        blocks = self.backend.blocks(targets.count, THREADS)

        def add_up(scores: Array) -> Array:
            launch("clear_sum", 1, SUM_WIDTH, total)
            if loss < RowLoss.MULTI_LOGLOSS:
                launch("sum_losses", blocks, THREADS, metric, scores, total)
            else:
                launch("sum_class_losses", blocks, THREADS, metric, np.int32(len(scores)), scores, total)
            return total

        return add_up
