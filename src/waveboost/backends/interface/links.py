"""From raw scores to predictions."""

from typing import Protocol

from waveboost.structs.arrays import Array
from waveboost.structs.losses import LinkFunction


class LinkOperations(Protocol):
    """The inverse link functions of the objectives."""

    def apply_link(self, scores: Array, output: LinkFunction) -> Array:
        """A new array of predictions for float64 scores [rows][trees a round]. Not for the identity."""
