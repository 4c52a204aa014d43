"""Adding a grown tree to the scores of any binned rows, and taking in gradients."""

from itertools import accumulate

import numpy as np

from waveboost.backends.cuda.backend import CudaBackend, CudaOperations
from waveboost.backends.cuda.forest import LINEAR_LEAVES, rows_of
from waveboost.backends.interface.grown_trees import GrownTree
from waveboost.backends.interface.growth_records import Update, joined, set_words
from waveboost.backends.interface.records import GROWN, TABLE, UPDATE, record
from waveboost.backends.interface.scoring import ScoringOperations, TreeAdder
from waveboost.structs.arrays import Array
from waveboost.structs.payloads import LinearLeaves, VectorLeaves
from waveboost.structs.rows import BinnedRows

_FILE, _LINEAR_FILE = "rows/leaves", "linear/linear_scoring"
VECTOR_FILE = "vectors/vector_scoring"
"""The fitter of such trees loads it, so that no round has to."""
_THREADS = 512


def table_record(backend: CudaBackend, rows: BinnedRows, features: Array) -> np.ndarray:
    """The kernels' `Table`. Kernels tell what is stored by which pointers are null."""
    address = backend.address
    table = record(TABLE, features=address(features), rows=rows.count)
    if rows.sparse is not None:
        table["row_starts"] = address(rows.sparse.row_starts)
        table["entry_features"] = address(rows.sparse.features)
        table["entry_bins"] = address(rows.sparse.bins)
        return table
    table["stride"] = max(rows.byte_columns.shape[1], rows.short_columns.shape[1])
    table["stored_rows"] = address(None if rows.view is None else rows.view.stored_rows)
    table["order"] = address(rows.order)
    table["byte_columns"] = address(rows.byte_columns)
    table["short_columns"] = address(rows.short_columns if len(rows.short_columns) else None)
    return table


class CudaTreeAdder(TreeAdder):
    """`TreeAdder` on a GPU."""

    def __init__(self, backend: CudaBackend, rows: BinnedRows, features: np.ndarray) -> None:
        backend.load(_FILE, *[_LINEAR_FILE] * (rows.raw is not None))
        self._backend = backend
        self._rows, self._set_words = rows, set_words(features)
        self._features = backend.upload(features.view(np.uint8))
        self._table = table_record(backend, rows, self._features)
        self._stage = backend.empty(0, np.uint8)

    def reserve(self, tree_bytes: int) -> None:
        """Make room ahead of the rounds, in which nothing may be allocated."""
        if tree_bytes > self._stage.size:
            self._stage = self._backend.empty(tree_bytes, np.uint8)

    def add(self, tree: GrownTree, scores: Array, update: Update) -> None:
        backend, sets = self._backend, tree.sets.to_table(len(tree.splits), self._set_words)
        payload = vars(tree.payload).values() if tree.payload else ()
        splits, values, *payload_parts, set_table = self._staged([tree.splits, tree.values, *payload, sets])
        grown = record(GROWN, splits=splits, values=values, sets=set_table)
        sizes = np.int32(len(tree.splits)), np.int32(self._set_words)
        blocks = backend.blocks(self._rows.count, _THREADS, 4)
        arguments = self._table, grown, *sizes, scores, np.array([tuple(update)], UPDATE)
        if isinstance(tree.payload, LinearLeaves):
            assert self._rows.raw is not None
            linear = rows_of(backend, self._rows.raw), np.array([tuple(payload_parts)], LINEAR_LEAVES)
            backend.launch(_LINEAR_FILE, "add_tree", blocks, _THREADS, *arguments, *linear)
        elif isinstance(tree.payload, VectorLeaves):
            vectors = np.uint64(*payload_parts), np.int32(len(scores))
            backend.launch(VECTOR_FILE, "add_tree", blocks, _THREADS, *arguments, *vectors)
        else:
            backend.launch(_FILE, "add_tree", blocks, _THREADS, *arguments)

    def _staged(self, arrays: list[np.ndarray]) -> list[int]:
        """Their addresses on the device. They lie end to end, so the wider numbers must come first."""
        content = joined(arrays, np.uint8)
        self.reserve(content.size)
        self._backend.write(self._stage[: content.size], content)
        return list(
            accumulate([array.nbytes for array in arrays[:-1]], initial=self._backend.address(self._stage))
        )


class CudaScoring(CudaOperations, ScoringOperations):
    """`ScoringOperations` on a GPU."""

    def tree_adder(self, rows: BinnedRows, features: np.ndarray) -> TreeAdder:
        return CudaTreeAdder(self.backend, rows, features)

    def interleave(self, gradients: Array, hessians: Array, pairs: Array) -> None:
        if not isinstance(gradients, np.ndarray):
            pairs[..., 0], pairs[..., 1] = (
                self.backend.xp.asarray(gradients),
                self.backend.xp.asarray(hessians),
            )
            return
        host = np.empty(pairs.shape, np.float32)
        with np.errstate(over="ignore"):  # The grower reports what is not finite.
            host[..., 0], host[..., 1] = gradients, hessians
        self.backend.write(pairs, host)
