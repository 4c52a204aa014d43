"""Exact order statistics over all ranks, by radix select: only counts of digits pass between ranks."""

import numpy as np

from waveboost.backends import Backend
from waveboost.collectives.base import Collective
from waveboost.objectives.targets import BoundTargets
from waveboost.structs.arrays import Array
from waveboost.structs.losses import RowTerm

_MOST_GROUPS_FOR_BYTES = 4096
"""More groups than this take digits of four bits, which keeps their counts small."""


class RadixSelect:
    """Finds a key in each of up to `groups` groups of rows, without waiting for the device."""

    def __init__(self, backend: Backend, collective: Collective, rows: int, groups: int) -> None:
        self._backend, self._collective = backend, collective
        self._operations = backend.selection
        self._operations.prepare()
        self._digit_bits = 8 if groups <= _MOST_GROUPS_FOR_BYTES else 4
        self._counts = backend.zeros((groups, 2**self._digit_bits), np.int64)
        self._search = backend.empty((groups, 3), np.int64)
        self.keys = backend.empty(rows, np.uint64)

    def find(
        self,
        key_bits: int,
        alpha: float,
        offset: int,
        count: int = 1,
        groups: Array | None = None,
        units: Array | None = None,
    ) -> Array:
        """The finished searches of `count` groups.

        Each finds the first key whose running weight exceeds alpha * (total weight - offset) + offset.
        """
        backend, counts, search = self._backend, self._counts[:count], self._search[:count]
        backend.clear(search)
        shifts = range(0, key_bits, self._digit_bits)
        for shift in reversed(shifts):
            self._operations.count_digits(self.keys, groups, units, search, shift, counts)
            self._collective.reduce(counts)
            self._operations.choose_digits(counts, shift, shift == shifts[-1], alpha, offset, search)
        return search


class Quantiles:
    """LightGBM's quantiles of the residuals in each leaf, with rows weighted by a term."""

    def __init__(self, targets: BoundTargets, alpha: float, term: RowTerm, leaves: int) -> None:
        self._targets, self._alpha, self._units = targets, alpha, targets.units(term)
        self._operations = targets.backend.selection
        self._make_room(leaves)

    def _make_room(self, leaves: int) -> None:
        backend, collective = self._targets.backend, self._targets.collective
        self._select = RadixSelect(backend, collective, self._targets.count, leaves)
        self._no_neighbours = backend.upload(np.full((leaves, 2), np.iinfo(np.int64).min))
        self._neighbours = backend.empty((leaves, 2), np.int64)
        collective.barrier()

    def write(self, scores: Array | None, leaves: Array | None, values: Array) -> None:
        """Without scores the residuals are the labels, and without leaves there is one."""
        backend, operations, count = self._targets.backend, self._operations, len(values)
        if count > len(self._neighbours):
            self._make_room(count)
        units, keys, neighbours = self._units.by_row, self._select.keys, self._neighbours[:count]
        rule = (self._alpha, int(units is None))
        operations.write_residuals(self._targets.stored, scores, keys)
        search = self._select.find(64, *rule, count, leaves, units)
        backend.copy(neighbours, self._no_neighbours[:count])
        operations.find_neighbours(keys, leaves, units, search, neighbours)
        self._targets.collective.reduce(neighbours, "max")
        operations.write_quantiles(search, neighbours, *rule, self._units.of_one, values)
