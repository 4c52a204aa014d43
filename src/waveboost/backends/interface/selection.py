"""The steps of a radix select among uint64 keys, for many groups of rows at once.

A search is int64 [groups][the key's digits so far, the weight still to pass, the group's whole weight].
`groups` is each row's group, negative for none; None puts every row in group 0. `units` is each row's
integer weight; None gives each 1.
"""

from typing import Protocol

from waveboost.backends.interface.targets import StoredTargets
from waveboost.structs.arrays import Array


class SelectionOperations(Protocol):
    """Finds exact quantiles one digit at a time, so that only counts of digits pass between ranks."""

    def prepare(self) -> None:
        """Load the kernels, so that no round has to."""

    def write_residuals(self, targets: StoredTargets, scores: Array | None, keys: Array) -> None:
        """Write keys that sort as label minus score does."""

    def count_digits(
        self, keys: Array, groups: Array | None, units: Array | None, search: Array, shift: int, counts: Array
    ) -> None:
        """Add to `counts` [groups][digits] the weight of the keys that start like their group's search."""

    def choose_digits(
        self, counts: Array, shift: int, first: bool, alpha: float, offset: int, search: Array
    ) -> None:
        """Extend each search by a digit, and clear the counts.

        The goal is the first key whose running weight exceeds alpha * (total - offset) + offset, or the last.
        """

    def find_neighbours(
        self, keys: Array, groups: Array | None, units: Array | None, search: Array, neighbours: Array
    ) -> None:
        """Raise `neighbours` [groups][2] to the next lower signed key, and the found key's heaviest row."""

    def write_quantiles(
        self, search: Array, neighbours: Array, alpha: float, offset: int, unit: float, values: Array
    ) -> None:
        """Write LightGBM's quantile of each group that has weight. `unit` is the integer weight of 1.

        Offset 1 is its rule without weights, and offset 0 its rule with them.
        """
