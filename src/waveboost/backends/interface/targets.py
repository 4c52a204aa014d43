"""Labels and weights in a back end's memory, and sums over them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from waveboost.structs.arrays import Array
from waveboost.structs.losses import RowTerm, ValueRange


@dataclass(frozen=True)
class StoredTargets:
    """One rank's labels and weights, in the types that the back end's kernels read."""

    labels: Array
    weights: Array | None
    label_range: ValueRange
    weight_range: ValueRange

    @property
    def count(self) -> int:
        return len(self.labels)

    def weights_in(self, rows: slice) -> Array | None:
        return None if self.weights is None else self.weights[rows]


class TargetOperations(Protocol):
    """Stores labels and weights, and computes statistics of them."""

    def store(self, labels: np.ndarray, weights: np.ndarray | None) -> StoredTargets:
        """Copy them to the back end, and find their ranges."""

    def sum_terms(
        self, targets: StoredTargets, term: RowTerm, parameters: Sequence[float], weighted: bool
    ) -> np.ndarray:
        """For each parameter, the exact sum of the rows' terms, on the host."""

    def carry_digits(self, sums: Array) -> None:
        """One round of carries in exact sums, which leaves room in each digit for any number of ranks."""

    def integer_weights(self, targets: StoredTargets, term: RowTerm, scale: float) -> Array:
        """Each row's weighted term times `scale`, rounded to int64."""
