"""Objectives and metrics that compare the rows of a query."""

from collections.abc import Callable, Sequence
from typing import Protocol, TypeAlias

import numpy as np

from waveboost.backends.interface.gradients import GradientWriter
from waveboost.backends.interface.metrics import MetricSum
from waveboost.backends.interface.targets import StoredTargets
from waveboost.structs.arrays import Array

SeededGradientWriter: TypeAlias = Callable[[Array, Array, int], None]
"""A `GradientWriter` that also takes the key of the round's random draws."""


class Queries(Protocol):
    """One rank's queries, bound to their labels and weights."""

    def lambdarank_writer(self, truncation: int, sigmoid: float, normalise: bool) -> GradientWriter:
        """The gradients of LambdaMART."""

    def xendcg_writer(self, first_row: int) -> SeededGradientWriter:
        """The gradients of XE-NDCG."""

    def ndcg_sum(self, cutoffs: Sequence[int], weights: np.ndarray) -> MetricSum:
        """For each cutoff, the sum of the queries' NDCG times their `weights`."""

    def map_sum(self, cutoffs: Sequence[int], weights: np.ndarray) -> MetricSum:
        """Like `ndcg_sum`, for average precisions."""


class RankingOperations(Protocol):
    """Groups a set's rows into queries."""

    def queries(self, targets: StoredTargets, starts: np.ndarray, gains: np.ndarray) -> Queries:
        """`starts` holds each query's first row and then the row count, and `gains` each label's gain."""
