"""Metrics of how the scores order the classes.

No rank holds all rows. Each sorts its own rows of one class, and the rows of the other class visit every
rank, a window at a time, to learn how much weight lies below them.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from waveboost.errors import InputError
from waveboost.metrics.base import Measurement, Metric
from waveboost.objectives.sums import round_sums
from waveboost.objectives.targets import ZERO_OR_ONE, BoundTargets, class_numbers
from waveboost.parameters import Config
from waveboost.structs.arrays import Array
from waveboost.structs.losses import SUM_WIDTH

WINDOW = 2**22
"""The most visitors at a time."""
_NEGATIVE, _POSITIVE = 0, 1


class Curve(Metric):
    """Rows of each class, of which those of the classes in `hosts` can be sorted."""

    def __init__(
        self, name: str, config: Config, targets: BoundTargets, hosts: range, visits: int = 1
    ) -> None:
        classes = max(config.num_class, 2)
        targets.require_labels(
            ZERO_OR_ONE if config.num_class == 1 else class_numbers(classes), f"metric={name!r}"
        )
        self._name, self._targets = name, targets
        backend = self._backend = targets.backend
        operations = self._operations = backend.operations("curves")
        sizes, rank = targets.class_sizes(classes), targets.collective.rank
        self._sizes, self._on_lower_ranks = sizes.sum(axis=0).tolist(), sizes[:rank].sum(axis=0).tolist()
        self._units = targets.units().by_row
        self._rows = [
            operations.list_class(backend, targets.stored, label, int(size))
            for label, size in enumerate(sizes[rank])
        ]
        self._sorted = {
            label: operations.SortedKeys(backend, self._rows[label], self._units) for label in hosts
        }
        self._visitors = backend.empty(min(max(self._sizes), WINDOW), np.int64)
        self._standings = [backend.empty(len(self._visitors), np.int64) for _ in range(visits)]
        self._as_they_are = backend.upload(np.ones(1))
        self._weights = [self._class_weight(label) for label in range(classes)]
        self._totals = backend.empty((math.comb(classes, 2), SUM_WIDTH), np.int64)
        targets.collective.barrier()

    def _class_weight(self, label: int) -> int:
        """In the units of the standings."""
        if self._units is None:
            return self._sizes[label]
        own = self._operations.sum_units(self._backend, self._rows[label], self._units)
        return sum(self._targets.collective.gather(own))

    def _visit(
        self, scores: Array, coefficients: Array, visiting: int, hosts: list[int], with_ties: bool
    ) -> Iterator[tuple[Array, list[Array]]]:
        """For each window: this rank's visiting rows in it, and their standings in each host class."""
        backend, operations, collective = self._backend, self._operations, self._targets.collective
        for host in hosts:
            operations.write_keys(backend, scores, coefficients, self._rows[host], self._sorted[host].keys)
            self._sorted[host].sort()
        for start in range(0, self._sizes[visiting], WINDOW):
            size = min(self._sizes[visiting] - start, WINDOW)
            shift = self._on_lower_ranks[visiting] - start
            rows = self._rows[visiting][max(-shift, 0) : max(size - shift, 0)]
            own = slice(max(shift, 0), max(shift, 0) + len(rows))
            visitors, standings = self._visitors[:size], [each[:size] for each in self._standings]
            if len(rows) < size:
                backend.clear(visitors)
            operations.write_keys(backend, scores, coefficients, rows, visitors[own])
            collective.reduce(visitors)
            for host, standing in zip(hosts, standings, strict=True):
                self._sorted[host].weigh(visitors, with_ties, standing)
                collective.reduce(standing)
            yield rows, [standing[own] for standing in standings]

    def _areas(self, scores: Array, contests: list[tuple[int, int, Any]]) -> list[float]:
        """For each (higher class, lower class, coefficients), the chance that a pair of rows is in order."""
        self._backend.clear(self._totals)
        for index, (higher, lower, coefficients) in enumerate(contests):
            for rows, [standings] in self._visit(scores, coefficients, higher, [lower], True):
                self._operations.add_wins(self._backend, rows, self._units, standings, self._totals[index])
        pairs = (2 * self._weights[higher] * self._weights[lower] for higher, lower, _ in contests)
        return [
            min(wins / count, 1.0) if count else 1.0 for wins, count in zip(self._sums(), pairs, strict=True)
        ]

    def _sums(self) -> list[float]:
        return round_sums(self._backend.download(self._totals), self._targets.collective)


class Auc(Curve):
    def __init__(self, name: str, config: Config, targets: BoundTargets) -> None:
        super().__init__(name, config, targets, range(_POSITIVE))

    def measure(self, scores: Array) -> list[Measurement]:
        [area] = self._areas(scores, [(_POSITIVE, _NEGATIVE, self._as_they_are)])
        return [Measurement(self._name, area, True)]


class AveragePrecision(Curve):
    def __init__(self, name: str, config: Config, targets: BoundTargets) -> None:
        super().__init__(name, config, targets, range(2), visits=2)

    def measure(self, scores: Array) -> list[Measurement]:
        self._backend.clear(self._totals)
        for rows, standings in self._visit(
            scores, self._as_they_are, _POSITIVE, [_NEGATIVE, _POSITIVE], False
        ):
            self._operations.add_precisions(
                self._backend, rows, self._units, standings, self._weights, self._totals[0]
            )
        [total], weight = self._sums(), self._weights[_POSITIVE]
        return [Measurement(self._name, min(total / weight, 1.0) if weight else 1.0, True)]


class AucMu(Curve):
    """Kleiman and Page's mean, over the pairs of classes, of the AUC along the line between their costs."""

    def __init__(self, name: str, config: Config, targets: BoundTargets) -> None:
        classes = config.num_class
        if len(config.auc_mu_weights) not in (0, classes**2):
            raise InputError(f"auc_mu_weights needs {classes**2} entries, not {len(config.auc_mu_weights)}.")
        costs = np.reshape(config.auc_mu_weights or np.ones(classes**2), (classes, classes)).astype(
            np.float64
        )
        np.fill_diagonal(costs, 0.0)
        pairs = list(itertools.combinations(range(classes), 2))
        lines = [costs[first] - costs[second] for first, second in pairs]
        scaled = [
            (line[first] - line[second]) * line for (first, second), line in zip(pairs, lines, strict=True)
        ]
        coefficients = targets.backend.upload(np.array(scaled))
        self._contests = [(*pair, coefficients[index]) for index, pair in enumerate(pairs)]
        super().__init__(name, config, targets, range(1, classes))

    def measure(self, scores: Array) -> list[Measurement]:
        """A pair with an absent class has no AUC, and is left out."""
        contests = zip(self._areas(scores, self._contests), self._contests, strict=True)
        areas = [
            area for area, (first, second, _) in contests if self._weights[first] and self._weights[second]
        ]
        return [Measurement(self._name, math.fsum(areas) / len(areas) if areas else 1.0, True)]
