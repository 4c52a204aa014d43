"""Gradients and hessians of the losses that look at one row at a time."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from waveboost.backends.cuda.backend import CudaBackend, CudaOperations
from waveboost.backends.cuda.runtime.loops import THREADS, covering_grid
from waveboost.backends.cuda.targets import TARGETS, targets_record
from waveboost.backends.interface.gradients import GradientOperations, GradientWriter
from waveboost.backends.interface.targets import StoredTargets
from waveboost.structs.arrays import Array
from waveboost.structs.losses import Options

USUAL_FORMULAS = ("l2", "binary")
_LOSS = np.dtype([("targets", TARGETS), ("options", np.float64, 4)])
_ROWS_A_THREAD = 4


@dataclass(frozen=True)
class PointwiseWriter:
    """A `GradientWriter` that names its formula, so that a tree builder can fuse it into its last pass."""

    backend: CudaBackend
    file: str
    formula: str
    grid: int
    argument: np.ndarray
    """The kernels' `Loss`."""

    def __call__(self, scores: Array, pairs: Array) -> None:
        self.backend.launch(
            self.file, f"{self.formula}_gradients", self.grid, THREADS, self.argument, scores, pairs
        )


class CudaGradients(CudaOperations, GradientOperations):
    """`GradientOperations` on a GPU."""

    def pointwise_writer(self, targets: StoredTargets, formula: str, options: Options) -> GradientWriter:
        file = "losses/gradients" if formula in USUAL_FORMULAS else "losses/rare_gradients"
        self.backend.load(file)
        grid = covering_grid(targets.count, THREADS * _ROWS_A_THREAD)
        return PointwiseWriter(
            self.backend,
            file,
            formula,
            grid,
            np.array([(targets_record(self.backend, targets)[0], options)], _LOSS),
        )

    def softmax_writer(self, targets: StoredTargets, classes: int) -> GradientWriter:
        self.backend.load("losses/gradients")
        arguments = (
            targets_record(self.backend, targets),
            np.int32(classes),
            np.float32(classes / (classes - 1)),
        )
        return partial(
            self.backend.launch,
            "losses/gradients",
            "softmax_gradients",
            covering_grid(targets.count),
            THREADS,
            *arguments,
        )
