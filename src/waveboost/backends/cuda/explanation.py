"""Exact SHAP values by quadrature. `model.quadrature` derives the steps and describes the arrays."""

from functools import partial

import numpy as np

from waveboost.backends.cuda.backend import CudaBackend, CudaOperations
from waveboost.backends.cuda.forest import rows_of
from waveboost.backends.cuda.runtime.handles import KernelArguments
from waveboost.backends.interface.explanation import Explainer, ExplanationOperations
from waveboost.model.quadrature import POINTS, ShapPlan
from waveboost.structs.arrays import Array
from waveboost.structs.chunks import Chunk

BATCH_BYTES = 128 * 2**20
"""The most memory for a batch's values and totals, and again for the threads' stacks."""
_THREADS = 256
_BLOCKS_A_MULTIPROCESSOR = 3


class CudaExplainer(Explainer):
    """`Explainer` on a GPU."""

    def __init__(self, backend: CudaBackend, plan: ShapPlan) -> None:
        self._backend = backend
        backend.load("prediction/explanation")
        self._depth, self._unit, self._pass_count = plan.depth, plan.unit, len(plan.passes)
        self._features, self._means = backend.upload(plan.splits.features), backend.upload(plan.means)
        arrays = plan.passes.view(np.uint8), plan.steps, plan.nodes.view(np.uint8), plan.unknown
        self._plan = [backend.upload(array) for array in (*arrays, plan.splits.category_sets)]

    def contributions(self, places: np.ndarray, width: int, chunk: Chunk) -> Array:
        backend, columns, outputs = self._backend, len(self._features), len(self._means)
        contributions = backend.zeros((chunk.count, outputs * width), np.float64)
        batch = min(chunk.count, max(BATCH_BYTES // (8 * (columns + 1) * (outputs + 1)) // 32, 1) * 32)
        values = backend.empty(columns * batch, np.float64)
        totals = backend.empty(outputs * columns * batch, np.int64)
        blocks, threads = self._grid(backend, batch)
        levels = blocks * threads * self._depth
        stacks = backend.empty(levels * 2 * POINTS, np.float64), backend.empty(levels, np.uint8)
        rows, placing = rows_of(backend, chunk), (backend.upload(places), np.int32(width))

        launch = partial(backend.launch, "prediction/explanation")
        for first in range(0, chunk.count, batch):
            count = min(batch, chunk.count - first)
            shape = np.int32(columns), np.int32(count)
            cell_grid = backend.blocks(outputs * (columns + 1) * count, _THREADS), _THREADS
            backend.clear(totals)
            launch("gather_columns", *cell_grid, rows, np.int64(first), self._features, *shape, values)
            walking: KernelArguments = (
                np.int32(self._pass_count),
                *self._plan,
                values,
                *shape,
                np.int32(self._depth),
                *stacks,
            )
            launch("explain_rows", blocks, threads, *walking, totals)
            writing = totals, np.int32(outputs), *shape, np.float64(self._unit), self._means, *placing
            launch("write_contributions", *cell_grid, *writing, contributions[first:])
        return contributions

    def _grid(self, backend: CudaBackend, row_count: int) -> tuple[int, int]:
        """Blocks and threads: all that the card holds at once, unless their stacks would be too big."""
        affordable = max(BATCH_BYTES // (self._depth * 2 * POINTS * 8) // 32, 1) * 32
        threads = min(_THREADS, affordable)
        tasks = self._pass_count * -(-row_count // 32) * 32
        return min(backend.blocks(tasks, threads, _BLOCKS_A_MULTIPROCESSOR), affordable // threads), threads


class CudaExplanation(CudaOperations, ExplanationOperations):
    """`ExplanationOperations` on a GPU."""

    def explainer(self, plan: ShapPlan) -> Explainer:
        return CudaExplainer(self.backend, plan)
