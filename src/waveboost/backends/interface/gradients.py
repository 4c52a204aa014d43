"""Gradients and hessians of the losses that look at one row at a time."""

from collections.abc import Callable
from typing import Protocol, TypeAlias

from waveboost.backends.interface.targets import StoredTargets
from waveboost.structs.arrays import Array
from waveboost.structs.losses import Options

GradientWriter: TypeAlias = Callable[[Array, Array], None]
"""Takes float64 scores, and fills float32 (gradient, hessian) pairs of the same shape."""


class GradientOperations(Protocol):
    """Binds a loss to a set's labels and weights."""

    def pointwise_writer(self, targets: StoredTargets, formula: str, options: Options) -> GradientWriter:
        """For one tree of a round. `formula` is a name in the table of objectives."""

    def softmax_writer(self, targets: StoredTargets, classes: int) -> GradientWriter:
        """For all the trees of a multiclass round."""
