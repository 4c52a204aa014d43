"""The steps of the areas under the ROC and precision-recall curves.

Keys are int64 that sort as the scores do. `units` are integer weights by row; None gives each row 1.
"""

from typing import Protocol

from waveboost.backends.interface.targets import StoredTargets
from waveboost.structs.arrays import Array


class SortedKeys(Protocol):
    """The keys of some rows. Fill `keys`, call `sort`, and then look other keys up with `weigh`."""

    keys: Array

    def sort(self) -> None:
        """Sort `keys` in place, with their rows' weights."""

    def weigh(self, probes: Array, with_ties: bool, weights_below: Array) -> None:
        """Write twice the weight of the keys below each probe, plus that of equal ones if `with_ties`."""


class CurveOperations(Protocol):
    """Ranks the scores of one class among those of another."""

    def list_class(self, targets: StoredTargets, label: int, count: int) -> Array:
        """The numbers of the `count` rows with this label, in any order."""

    def write_keys(self, scores: Array, coefficients: Array, rows: Array, keys: Array) -> None:
        """Write the key of a linear combination of each listed row's scores."""

    def sorted_keys(self, rows: Array, units: Array | None) -> SortedKeys:
        """Allocate room to sort the keys of these rows."""

    def add_wins(self, rows: Array, units: Array | None, weights_below: Array, total: Array) -> None:
        """Add each row's weight times the weight below it to an exact sum."""

    def add_precisions(
        self,
        rows: Array,
        units: Array | None,
        weights_below: list[Array],
        class_weights: list[int],
        total: Array,
    ) -> None:
        """Add the precision at each row, times its weight. Both lists are for negatives, then positives."""

    def sum_units(self, rows: Array, units: Array) -> int:
        """The total weight of these rows."""
