"""Objectives and metrics that compare the rows of a query.

A query lies whole on one rank, so its sums may be floating-point, if both back ends add in one order.
"""

from collections.abc import Callable, Sequence

import numpy as np

from waveboost.backends.cpu.backend import CpuBackend, CpuOperations
from waveboost.backends.cpu.math.elementary import (
    LOG2_E,
    ONE32,
    ZERO32,
    at_least,
    exp,
    log,
    log1p,
    logistic32,
)
from waveboost.backends.cpu.math.exact import add_exactly
from waveboost.backends.cpu.math.hashing import uniform
from waveboost.backends.cpu.runtime.compiler import helper, kernel
from waveboost.backends.cpu.runtime.loops import in_spans
from waveboost.backends.cpu.targets import Weights, weight_at
from waveboost.backends.interface.gradients import GradientWriter
from waveboost.backends.interface.metrics import MetricSum
from waveboost.backends.interface.ranking import Queries, RankingOperations, SeededGradientWriter
from waveboost.backends.interface.targets import StoredTargets
from waveboost.structs.losses import SUM_WIDTH

_LANES = 32
_COUNTED_ROWS = 256
"""Up to this size, counting the rows ahead of each row is faster than sorting them."""


@helper
def _lane_sum(values: np.ndarray, count: int, lanes: np.ndarray) -> float:
    """The sum in the order of a GPU's warp: each lane takes every 32nd value, and lanes pair up."""
    for lane in range(_LANES):
        lanes[lane] = 0.0
    for index in range(count):
        lanes[index & (_LANES - 1)] += values[index]
    for distance in (16, 8, 4, 2, 1):
        for lane in range(distance):
            lanes[lane] += lanes[lane + distance]
    return lanes[0]


@kernel
def _write_discounts(discounts: np.ndarray) -> None:
    for place in range(len(discounts)):
        discounts[place] = 1.0 / (log(place + 2.0) * LOG2_E)


@kernel
def _sort_short_queries(starts: np.ndarray, values: np.ndarray, order: np.ndarray) -> None:
    for query in range(len(starts) - 1):
        start, size = starts[query], starts[query + 1] - starts[query]
        own = values[start:]
        for row in range(size if size <= _COUNTED_ROWS else 0):
            value, later, ahead = own[row], own[row:], 0
            # A NaN sorts last, so that every row still gets a place of its own.
            if value != value:
                for other in range(size):
                    ahead += (other < row) | (own[other] == own[other])
            else:
                for other in range(row):
                    ahead += own[other] >= value
                for other in range(size - row):
                    ahead += later[other] > value
            order[start + ahead] = row


@kernel
def _write_dcg(
    starts: np.ndarray,
    order: np.ndarray,
    labels: np.ndarray,
    gains: np.ndarray,
    discounts: np.ndarray,
    cutoff: int,
    results: np.ndarray,
) -> None:
    for query in range(len(results)):
        start, dcg = starts[query], 0.0
        for place in range(min(cutoff, starts[query + 1] - start)):
            dcg += gains[int(labels[start + order[start + place]])] * discounts[place]
        results[query] = dcg


@kernel
def _write_average_precisions(
    starts: np.ndarray, order: np.ndarray, labels: np.ndarray, cutoff: int, results: np.ndarray
) -> None:
    for query in range(len(results)):
        start, relevant, precisions = starts[query], 0, 0.0
        for place in range(starts[query + 1] - start):
            if labels[start + order[start + place]] > 0.5:
                relevant += 1
                precisions += relevant / (place + 1) if place < cutoff else 0.0
            if relevant >= cutoff:
                break
        results[query] = precisions / relevant if relevant else 1.0


@helper
def _pair(
    lead: np.float32, gap: np.float32, discount_gap: np.float32, sigmoid: np.float32, damped: bool
) -> tuple[np.float32, np.float32]:
    """The gradient and hessian that a row gets from one other, given its lead in score and in gain."""
    damping = ONE32 / (np.float32(0.01) + abs(lead) if damped else ONE32)
    stake = abs(gap) * abs(discount_gap) * damping
    right, wrong = logistic32((lead if gap > ZERO32 else -lead) * sigmoid)
    pull = stake * wrong
    return (-pull if gap > ZERO32 else pull), pull * right


@kernel
def _write_lambdarank(
    starts: np.ndarray,
    order: np.ndarray,
    scores: np.ndarray,
    labels: np.ndarray,
    weights: Weights,
    gains: np.ndarray,
    discounts: np.ndarray,
    ideals: np.ndarray,
    truncation: int,
    sigmoid: float,
    normalise: bool,
    pairs: np.ndarray,
) -> None:
    work, lanes = np.empty((8, len(discounts)), np.float32), np.empty(_LANES)
    score, gain, discount, gradient, hessian, pull = work[0], work[1], work[2], work[3], work[4], work[5]
    pair_gradient, pair_hessian = work[6], work[7]
    for query in range(len(ideals)):
        start, size = starts[query], starts[query + 1] - starts[query]
        inverse_ideal = 1.0 / ideals[query] if ideals[query] > 0.0 else 0.0
        for place in range(size):
            row = start + order[start + place]
            score[place] = scores[row] - scores[start + order[start]]
            gain[place] = gains[int(labels[row])] * inverse_ideal
            discount[place] = discounts[place]
            gradient[place] = hessian[place] = pull[place] = ZERO32
        damped = normalise and size > 0 and score[size - 1] != ZERO32
        # Each row adds up its pairs in the order of the other row's place.
        for upper in range(min(truncation, size - 1)):
            own_score, own_gain, own_discount = score[upper], gain[upper], discount[upper]
            for lower in range(np.uint64(upper + 1), np.uint64(size)):
                pair_gradient[lower], pair_hessian[lower] = _pair(
                    own_score - score[lower],
                    own_gain - gain[lower],
                    own_discount - discount[lower],
                    np.float32(sigmoid),
                    damped,
                )
            for lower in range(np.uint64(upper + 1), np.uint64(size)):
                gradient[lower] -= pair_gradient[lower]
                hessian[lower] += pair_hessian[lower]
                pull[lower] += abs(pair_gradient[lower])
            own_gradient, own_hessian, own_pull = gradient[upper], hessian[upper], pull[upper]
            for lower in range(np.uint64(upper + 1), np.uint64(size)):
                own_gradient += pair_gradient[lower]
                own_hessian += pair_hessian[lower]
                own_pull += abs(pair_gradient[lower])
            gradient[upper], hessian[upper], pull[upper] = own_gradient, own_hessian, own_pull
        total = _lane_sum(pull, size, lanes) * sigmoid
        factor = sigmoid * (log1p(total) * LOG2_E / total if normalise and total > 0.0 else 1.0)
        for place in range(size):
            row = start + order[start + place]
            scale = factor * weight_at(weights, row)
            pairs[row, 0], pairs[row, 1] = gradient[place] * scale, hessian[place] * scale * sigmoid


@kernel
def _write_xendcg(
    starts: np.ndarray,
    scores: np.ndarray,
    labels: np.ndarray,
    weights: Weights,
    gains: np.ndarray,
    longest: int,
    key: np.uint64,
    first_row: int,
    pairs: np.ndarray,
) -> None:
    work, lanes = np.empty((3, longest)), np.empty(_LANES)
    probability, term, gradient = work[0], work[1], work[2]
    for query in range(len(starts) - 1):
        start, size, top = starts[query], starts[query + 1] - starts[query], -np.inf
        own = scores[start:]
        for row in range(size):
            top = at_least(top, own[row])
            term[row] = gains[int(labels[start + row])] - uniform(key, first_row + start + row)
        for row in range(size):
            probability[row] = exp(own[row] - top)
        probability_total, gain_total = _lane_sum(probability, size, lanes), _lane_sum(term, size, lanes)
        for row in range(size):
            probability[row] /= probability_total
            gradient[row] = probability[row] - term[row] / gain_total
            term[row] = gradient[row] / at_least(1.0 - probability[row], 1e-15)
        # Two more terms of the series for the inverse of the hessian.
        for _ in range(2):
            total = _lane_sum(term, size, lanes)
            for row in range(size):
                correction = probability[row] * (total - term[row])
                gradient[row] += correction
                term[row] = correction / at_least(1.0 - probability[row], 1e-15)
        for row in range(size):
            weight = weight_at(weights, start + row)
            pairs[start + row, 0] = gradient[row] * weight
            pairs[start + row, 1] = probability[row] * (1.0 - probability[row]) * weight


class CpuQueries(Queries):
    """`Queries` on the CPU."""

    def __init__(
        self, backend: CpuBackend, targets: StoredTargets, starts: np.ndarray, gains: np.ndarray
    ) -> None:
        self._backend, self._targets, self._starts, self._gains = backend, targets, starts, gains
        sizes = np.diff(starts)
        self._count = len(sizes)
        self._long = np.flatnonzero(sizes > _COUNTED_ROWS)
        self._order = np.empty(targets.count, np.int32)
        self._discounts = np.empty(sizes.max(initial=0))
        _write_discounts(self._discounts)

    def _in_spans(self, work: Callable[[np.ndarray, slice], None], cost: int) -> None:
        """Call `work(starts, queries)` on spans of queries that have about as many rows each."""

        def run(rows: slice) -> None:
            first, stop = np.searchsorted(self._starts, (rows.start, rows.stop))
            # Empty queries at the very end fall to nobody, and have nothing to write.
            work(self._starts[first : stop + 1], slice(first, stop))

        in_spans(self._backend, self._targets.count, run, cost)

    def _sort(self, values: np.ndarray) -> None:
        """List each query's rows from the highest value down, equal values by row."""

        def sort(starts: np.ndarray, queries: slice) -> None:
            _sort_short_queries(starts, values, self._order)
            for query in self._long[(self._long >= queries.start) & (self._long < queries.stop)]:
                rows = slice(self._starts[query], self._starts[query + 1])
                self._order[rows] = np.argsort(-values[rows], kind="stable")

        self._in_spans(sort, 16)

    def _by_cutoff(
        self, write: Callable[..., None], cutoffs: Sequence[int], *tables: np.ndarray
    ) -> np.ndarray:
        results = np.empty((len(cutoffs), self._count))
        for cutoff, own in zip(cutoffs, results, strict=True):
            write(self._starts, self._order, self._targets.labels, *tables, cutoff, own)
        return results

    def _dcg(self, values: np.ndarray, cutoffs: Sequence[int]) -> np.ndarray:
        self._sort(values)
        return self._by_cutoff(_write_dcg, cutoffs, self._gains, self._discounts)

    def lambdarank_writer(self, truncation: int, sigmoid: float, normalise: bool) -> GradientWriter:
        ideals = self._dcg(self._targets.labels, [truncation])[0]
        tables = (self._targets.labels, self._targets.weights, self._gains, self._discounts)

        def write(scores: np.ndarray, gradients: np.ndarray) -> None:
            def write_span(starts: np.ndarray, queries: slice) -> None:
                options = (ideals[queries], truncation, sigmoid, normalise)
                _write_lambdarank(starts, self._order, scores[0], *tables, *options, gradients[0])

            self._sort(scores[0])
            self._in_spans(write_span, 50)

        return write

    def xendcg_writer(self, first_row: int) -> SeededGradientWriter:
        tables = (self._targets.labels, self._targets.weights, self._gains, len(self._discounts))

        def write(scores: np.ndarray, gradients: np.ndarray, key: int) -> None:
            def write_span(starts: np.ndarray, queries: slice) -> None:
                _write_xendcg(starts, scores[0], *tables, np.uint64(key), first_row, gradients[0])

            self._in_spans(write_span, 10)

        return write

    def ndcg_sum(self, cutoffs: Sequence[int], weights: np.ndarray) -> MetricSum:
        ideals = self._dcg(self._targets.labels, cutoffs)

        def total(scores: np.ndarray) -> np.ndarray:
            ratios = np.divide(self._dcg(scores[0], cutoffs), ideals, np.ones_like(ideals), where=ideals > 0)
            return _sum_rows(ratios * weights)

        return total

    def map_sum(self, cutoffs: Sequence[int], weights: np.ndarray) -> MetricSum:

        def total(scores: np.ndarray) -> np.ndarray:
            self._sort(scores[0])
            return _sum_rows(self._by_cutoff(_write_average_precisions, cutoffs) * weights)

        return total


def _sum_rows(terms: np.ndarray) -> np.ndarray:
    totals = np.zeros((len(terms), SUM_WIDTH), np.int64)
    for own, total in zip(terms, totals, strict=True):
        add_exactly(own, total)
    return totals


class CpuRanking(CpuOperations, RankingOperations):
    """`RankingOperations` on the CPU."""

    def queries(self, targets: StoredTargets, starts: np.ndarray, gains: np.ndarray) -> Queries:
        return CpuQueries(self.backend, targets, starts, gains)
