"""Objectives and metrics that compare the rows of a query."""

from collections.abc import Sequence

import numpy as np

from waveboost.backends.cuda.backend import CudaBackend, CudaOperations
from waveboost.backends.cuda.runtime.handles import KernelArgument
from waveboost.backends.cuda.runtime.loops import THREADS, covering_grid, launch_over
from waveboost.backends.cuda.targets import TARGETS, numbers, targets_record
from waveboost.backends.interface.gradients import GradientWriter
from waveboost.backends.interface.metrics import MetricSum
from waveboost.backends.interface.ranking import Queries, RankingOperations, SeededGradientWriter
from waveboost.backends.interface.targets import StoredTargets
from waveboost.structs.arrays import Array
from waveboost.structs.losses import SUM_WIDTH

FILE = "losses/ranking"
_QUERIES = np.dtype(
    [("targets", TARGETS), ("count", np.int64)]
    + [(name, np.uint64) for name in ("starts", "order", "gains", "discounts")]
)
_WARPS = 2
"""A block ends with its longest query, so blocks that give each query a warp are small."""


class CudaQueries(Queries):
    """`Queries` on a GPU."""

    def __init__(
        self, backend: CudaBackend, targets: StoredTargets, starts: np.ndarray, gains: np.ndarray
    ) -> None:
        self._backend, self._targets, self._count = backend, targets, len(starts) - 1
        sizes = np.diff(starts)
        longest = int(sizes.max(initial=0))
        # A warp for each 32 rows of a usual query; a very long one needs all the threads it can get.
        usual = -(-targets.count // max(self._count, 1)) if longest < 8192 else longest
        self._sort_threads = 32 * min(covering_grid(usual, 32), 16)
        discounts = backend.empty(longest, np.float64)
        launch_over(backend, FILE, "write_discounts", longest, np.int64(longest), discounts)
        self._arrays = (
            backend.upload(starts),
            backend.empty(targets.count, np.int32),
            backend.upload(gains),
            discounts,
        )
        self._argument = np.array(
            [(targets_record(backend, targets)[0], self._count, *map(backend.address, self._arrays))],
            _QUERIES,
        )

    def _sort(self, values: Array) -> None:
        if self._count:
            arguments = (self._argument, numbers(self._backend, values))
            self._backend.launch(FILE, "sort_queries", self._count, self._sort_threads, *arguments)

    def _warp_for_each(self, name: str, *arguments: KernelArgument) -> None:
        self._backend.launch(
            FILE, name, covering_grid(self._count, _WARPS), 32 * _WARPS, self._argument, *arguments
        )

    def _ideal_dcg(self, cutoffs: Sequence[int]) -> Array:
        ideals = self._backend.empty((len(cutoffs), max(self._count, 1)), np.float64)
        self._sort(self._targets.labels)
        for index, cutoff in enumerate(cutoffs):
            launch_over(
                self._backend, FILE, "write_dcg", self._count, self._argument, np.int32(cutoff), ideals[index]
            )
        return ideals

    def lambdarank_writer(self, truncation: int, sigmoid: float, normalise: bool) -> GradientWriter:
        options = (
            self._ideal_dcg([truncation]),
            np.int32(truncation),
            np.float64(sigmoid),
            np.int32(normalise),
        )
        ranked = self._backend.empty((self._targets.count, 4), np.float32)

        def write(scores: Array, gradients: Array) -> None:
            self._sort(scores)
            self._warp_for_each("lambdarank_gradients", *options, scores, ranked, gradients)

        return write

    def xendcg_writer(self, first_row: int) -> SeededGradientWriter:
        listed = self._backend.empty((self._targets.count, 3), np.float64)

        def write(scores: Array, gradients: Array, key: int) -> None:
            self._warp_for_each(
                "xendcg_gradients", np.uint64(key), np.int64(first_row), scores, listed, gradients
            )

        return write

    def ndcg_sum(self, cutoffs: Sequence[int], weights: np.ndarray) -> MetricSum:
        return self._query_sum(cutoffs, self._ideal_dcg(cutoffs), weights)

    def map_sum(self, cutoffs: Sequence[int], weights: np.ndarray) -> MetricSum:
        return self._query_sum(cutoffs, None, weights)

    def _query_sum(self, cutoffs: Sequence[int], ideals: Array | None, weights: np.ndarray) -> MetricSum:
        backend = self._backend
        tables = (
            self._argument,
            backend.upload(np.array(cutoffs, np.int32)),
            ideals,
            backend.upload(weights),
        )
        totals = backend.empty((len(cutoffs), SUM_WIDTH), np.int64)
        grid = (backend.blocks(self._count, THREADS), len(cutoffs))

        def add_up(scores: Array) -> Array:
            self._sort(scores)
            backend.clear(totals)
            backend.launch(FILE, "sum_queries", grid, THREADS, *tables, totals)
            return totals

        return add_up


class CudaRanking(CudaOperations, RankingOperations):
    """`RankingOperations` on a GPU."""

    def queries(self, targets: StoredTargets, starts: np.ndarray, gains: np.ndarray) -> Queries:
        return CudaQueries(self.backend, targets, starts, gains)
