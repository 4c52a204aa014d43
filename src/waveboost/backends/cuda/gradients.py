"""Gradients and hessians of the losses that look at one row at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import numpy as np

from waveboost.backends.cuda.backend import CudaBackend
from waveboost.backends.cuda.runtime.loops import THREADS, covering_grid
from waveboost.backends.cuda.targets import TARGETS, StoredTargets
from waveboost.structs.arrays import Array
from waveboost.structs.losses import Options

Writer: TypeAlias = Callable[[Array, Array], None]

USUAL_LOSSES = ("l2", "binary")
_LOSS = np.dtype([("losses/targets", TARGETS), ("options", np.float64, 4)])
_ROWS_A_THREAD = 4


@dataclass(frozen=True)
class PointwiseWriter:
    backend: CudaBackend
    file: str
    loss: str
    grid: int
    argument: np.ndarray
    """The kernels' `Loss`."""

    def __call__(self, scores: Array, pairs: Array) -> None:
        self.backend.launch(
            self.file, f"{self.loss}_gradients", self.grid, THREADS, self.argument, scores, pairs
        )


def pointwise_writer(backend: CudaBackend, targets: StoredTargets, loss: str, options: Options) -> Writer:
    """A function that fills one tree's gradients from its scores. `loss` names a kernel."""
    file = "losses/gradients" if loss in USUAL_LOSSES else "losses/rare_gradients"
    backend.load(file)
    grid = covering_grid(targets.count, THREADS * _ROWS_A_THREAD)
    return PointwiseWriter(backend, file, loss, grid, np.array([(targets.record, options)], _LOSS))


def softmax_writer(backend: CudaBackend, targets: StoredTargets, classes: int) -> Writer:
    """A function that fills the gradients of every class from their scores."""
    backend.load("losses/gradients")
    arguments = (targets.argument, np.int32(classes), np.float32(classes / (classes - 1)))
    return partial(
        backend.launch,
        "losses/gradients",
        "softmax_gradients",
        covering_grid(targets.count),
        THREADS,
        *arguments,
    )
