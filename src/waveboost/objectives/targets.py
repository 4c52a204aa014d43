"""One set's labels and weights on a device, with what the ranks know about them together."""

import math
from collections.abc import Sequence
from typing import NamedTuple, NoReturn
from weakref import WeakValueDictionary

import numpy as np

from waveboost.backends import Backend
from waveboost.collectives.base import Collective
from waveboost.errors import InputError
from waveboost.objectives.sums import round_sums
from waveboost.structs.arrays import Array
from waveboost.structs.losses import Survey, Term
from waveboost.structs.rows import Shard, Targets

_UNIT_BITS = 60
"""Integer weights add up to less than 2 to this power, so that twice their sum fits an int64."""


class Rule(NamedTuple):
    """The numbers that an objective or a metric can take."""

    description: str
    lowest: float = -math.inf
    highest: float = math.inf
    whole: bool = False

    def admits(self, survey: Survey) -> bool:
        return self.lowest <= survey.lowest and survey.highest <= self.highest and survey.whole >= self.whole


# Gradients are float32.
MODERATE = Rule("between -1e38 and 1e38", -1e38, 1e38)
NOT_NEGATIVE = Rule("from 0 to 1e38", 0, 1e38)
POSITIVE = Rule("above 0", math.ulp(0))
CHANCES = Rule("from 0 to 1", 0, 1)
ZERO_OR_ONE = Rule("that are 0 or 1", 0, 1, whole=True)


def whole_numbers_below(count: int, reason: str) -> Rule:
    return Rule(f"that are whole numbers from 0 to {count - 1} ({reason})", 0, count - 1, whole=True)


def class_numbers(count: int) -> Rule:
    return whole_numbers_below(count, f"num_class is {count}")


class Units(NamedTuple):
    """Weights as integers, whose running sums are exact."""

    by_row: Array
    of_one: float


_in_use: "WeakValueDictionary[tuple[int, ...], BoundTargets]" = WeakValueDictionary()


class BoundTargets:
    """Every method is collective: all ranks call it, and all get the same result or the same error."""

    def __init__(self, host: Targets, first_row: int, backend: Backend, collective: Collective) -> None:
        self.host, self.first_row, self.backend, self.collective = host, first_row, backend, collective
        self._operations = backend.operations("targets")
        self.stored = self._operations.StoredTargets(backend, host.labels, host.weights)
        self.count = len(host.labels)
        own = (self.count, host.weights is not None, self.stored.label_survey, self.stored.weight_survey)
        counts, weighted, self._label_surveys, self._weight_surveys = zip(
            *collective.gather(own), strict=True
        )
        self.total_rows: int = sum(counts)
        self.weighted = any(weighted)
        self._total_weight: float | None = None

    @classmethod
    def of(cls, shard: Shard, backend: Backend, collective: Collective) -> "BoundTargets":
        """The objective, the sampler and the metrics of a set share one copy."""
        key = (id(shard.targets), id(backend), id(collective))
        known = _in_use.get(key)
        # The garbage collector keeps no step across ranks, so they agree on whether to build it anew.
        if not all(collective.gather(known is not None)) or known is None:
            known = _in_use[key] = cls(shard.targets, shard.first_row, backend, collective)
        return known

    def require_labels(self, rule: Rule, user: str) -> None:
        if not all(map(rule.admits, self._label_surveys)):
            self._refuse("label", self.host.labels, rule, user)

    def require_weights(self, rule: Rule, user: str) -> None:
        if not all(map(rule.admits, self._weight_surveys)):
            self._refuse(
                "weight", np.empty(0) if self.host.weights is None else self.host.weights, rule, user
            )

    def _refuse(self, noun: str, values: np.ndarray, rule: Rule, user: str) -> NoReturn:
        exact = values.astype(np.float64)
        fits = (
            (exact >= rule.lowest) & (exact <= rule.highest) & ((exact == np.rint(exact)) | (not rule.whole))
        )
        own = [(self.first_row + int(row), str(values[row])) for row in np.flatnonzero(~fits)[:1]]
        row, value = min(found for theirs in self.collective.gather(own) for found in theirs)
        raise InputError(f"{user} needs {noun}s {rule.description}, but row {row} has the {noun} {value}.")

    def totals(self, term: Term, parameters: Sequence[float] = (0.0,), weighted: bool = True) -> list[float]:
        """The sum over all rows, rounded once, for each parameter of the term."""
        return round_sums(self._own_sums(term, parameters, weighted), self.collective)

    def class_sizes(self, classes: int) -> np.ndarray:
        """Rows [ranks][classes]."""
        own = round_sums(self._own_sums(Term.IN_CLASS, range(classes), False), Collective())
        return np.array(self.collective.gather(own), np.int64)

    def _own_sums(self, term: Term, parameters: Sequence[float], weighted: bool) -> np.ndarray:
        return self._operations.sum_terms(self.backend, self.stored, term, parameters, weighted)

    @property
    def total_weight(self) -> float:
        # Not a cached_property: on Python 3.11 its lock is shared by all instances, and so by thread ranks.
        if self._total_weight is None:
            self._total_weight = self.totals(Term.ONE)[0] if self.weighted else float(self.total_rows)
        if self._total_weight == 0:
            raise InputError("The weights are all zero." if self.total_rows else "The set has no rows.")
        return self._total_weight

    def mean_label(self) -> float:
        return self.totals(Term.LABEL)[0] / self.total_weight

    def units(self, term: Term = Term.ONE) -> Units:
        """Each row's weight times the term, or None by row where those are all 1."""
        if term == Term.ONE and not self.weighted:
            return Units(None, 1.0)
        of_one = 2.0 ** min(_UNIT_BITS - math.frexp(self.totals(term)[0])[1], 1000)
        return Units(self._operations.weight_units(self.backend, self.stored, term, of_one), of_one)


def query_starts(host: Targets, user: str, collective: Collective) -> np.ndarray:
    """The first row of each of this rank's queries, and the number of rows."""
    if any(collective.gather(host.query_sizes is None and len(host.labels) > 0)):
        raise InputError(f"{user} needs the rows' queries: pass `group` with the data.")
    sizes = np.empty(0, np.int64) if host.query_sizes is None else host.query_sizes
    return np.concatenate([[0], np.cumsum(sizes)]).astype(np.int64)
