"""Adding a grown tree to the scores of any binned rows, and taking in gradients."""

import numpy as np

from waveboost.backends.cpu.backend import CpuBackend, CpuOperations
from waveboost.backends.cpu.forest import rows_of
from waveboost.backends.cpu.regression import add_outputs
from waveboost.backends.cpu.runtime.compiler import share
from waveboost.backends.cpu.runtime.spinning_pool import ParallelKernel
from waveboost.backends.cpu.tree.routes import (
    BLOCK_ROWS,
    BinnedTable,
    copy_rows,
    divide,
    new_scratch,
    table_of,
)
from waveboost.backends.cpu.tree.stored_rows import StoredRows
from waveboost.backends.interface.grown_trees import GrownTree
from waveboost.backends.interface.growth_records import Update, set_words
from waveboost.backends.interface.scoring import ScoringOperations, TreeAdder
from waveboost.structs.arrays import Array
from waveboost.structs.chunks import Chunk
from waveboost.structs.payloads import LinearLeaves, VectorLeaves
from waveboost.structs.rows import BinnedRows


@ParallelKernel
def _find_leaves(
    part: int,
    parts: int,
    control: np.ndarray,
    table: BinnedTable,
    splits: np.ndarray,
    sets: np.ndarray,
    order: np.ndarray,
    leaves: np.ndarray,
    scratch: np.ndarray,
    stacks: np.ndarray,
) -> None:
    """Blocks of rows go down the tree together. The stack holds each waiting node and where its rows end."""
    first, last = share(len(order), part, parts)
    sides, stack = scratch[part], stacks[part]
    for block in range(first, last, BLOCK_ROWS):
        rows, begin, size = order[block : min(block + BLOCK_ROWS, last)], 0, 1
        stack[0, 0], stack[0, 1] = 0, len(rows)
        while size:
            at, end = stack[size - 1, 0], stack[size - 1, 1]
            if at < 0:
                for row in rows[begin:end]:
                    leaves[row] = at
                begin, size = end, size - 1
                continue
            left = divide(table, splits[at], sets[at], rows[begin:end], sides)
            copy_rows(rows[begin:], sides[0, :left])
            copy_rows(rows[begin + left :], sides[1, : end - begin - left])
            stack[size - 1, 0] = splits[at].right if begin + left < end else splits[at].left
            if 0 < left < end - begin:
                stack[size, 0], stack[size, 1], size = splits[at].left, begin + left, size + 1


@ParallelKernel
def _add_values(
    part: int,
    parts: int,
    control: np.ndarray,
    leaves: np.ndarray,
    values: np.ndarray,
    scores: np.ndarray,
    keep: float,
    offset: float,
    factor: float,
) -> None:
    begin, end = share(len(leaves), part, parts)
    for output in range(len(scores)):
        own_values, own_scores = values[output], scores[output]
        for row in range(np.uint64(begin), np.uint64(end)):
            leaf = np.uint32(leaves[row] ^ leaves[row] >> 31)
            own_scores[row] = (own_scores[row] * keep + offset) + own_values[leaf] * factor


def add_values(
    backend: CpuBackend, leaves: np.ndarray, values: np.ndarray, scores: Array, update: Update
) -> None:
    """Apply `update` to one output's scores. `leaves` has each row's leaf or ~leaf."""
    add_vectors(backend, leaves, values[np.newaxis], scores[np.newaxis], update)


def add_vectors(
    backend: CpuBackend, leaves: np.ndarray, values: np.ndarray, scores: Array, update: Update
) -> None:
    """Likewise for values [outputs][leaves] and scores [outputs][rows]."""
    keep, offset, factor = map(float, update)
    parts = backend.parts(scores.size, 20_000)
    backend.pool.run(_add_values, parts, leaves, values, scores, keep, offset, factor)


def add_linear_outputs(
    backend: CpuBackend,
    raw: Chunk,
    leaves: np.ndarray,
    constants: np.ndarray,
    linear: LinearLeaves,
    scores: Array,
    update: Update,
) -> None:
    """`add_values` for linear leaves."""
    tree, numbers = (constants, tuple(vars(linear).values())), tuple(map(float, update))
    backend.pool.run(
        add_outputs, backend.parts(len(scores), 2000), rows_of(raw), leaves, *tree, scores, numbers
    )


class LeafFinder:
    """Finds the leaves of binned rows in a finished tree."""

    def __init__(self, backend: CpuBackend, table: BinnedTable) -> None:
        self._backend = backend
        self._table = table
        self._scratch = new_scratch(backend.threads), np.empty((backend.threads, BLOCK_ROWS, 2), np.int32)

    def find(self, splits: np.ndarray, sets: np.ndarray, order: np.ndarray, leaves: np.ndarray) -> None:
        """Write ~leaf in `leaves` for the rows in `order`, which it shuffles within blocks."""
        if not len(splits):  # As for the start score, which should not have to wait for a compiler.
            leaves[order] = ~0
            return
        arguments = self._table, splits, sets, order, leaves, *self._scratch
        self._backend.pool.run(_find_leaves, self._backend.parts(len(order), 2000), *arguments)


class CpuTreeAdder(TreeAdder):
    """`TreeAdder` on the CPU."""

    def __init__(self, backend: CpuBackend, rows: BinnedRows, features: np.ndarray) -> None:
        self._backend, self._raw = backend, rows.raw
        self._finder, self._set_words = LeafFinder(backend, table_of(rows, features)), set_words(features)
        self._order, self._leaves = np.arange(rows.count, dtype=np.uint32), np.empty(rows.count, np.int32)
        self._stored = StoredRows(backend, rows)
        self._stored.renumber(self._order)
        self._stored_leaves = self._stored.array_for(self._leaves)

    def reserve(self, tree_bytes: int) -> None:
        """Trees are read where they lie, so they need no room."""

    def add(self, tree: GrownTree, scores: Array, update: Update) -> None:
        sets = tree.sets.to_table(len(tree.splits), self._set_words)
        self._finder.find(tree.splits, sets, self._order, self._stored_leaves)
        self._stored.gather(self._stored_leaves, self._leaves)
        if isinstance(tree.payload, LinearLeaves):
            assert self._raw is not None
            add_linear_outputs(
                self._backend, self._raw, self._leaves, tree.values, tree.payload, scores, update
            )
        elif isinstance(tree.payload, VectorLeaves):
            add_vectors(self._backend, self._leaves, tree.values_by_output, scores, update)
        else:
            add_values(self._backend, self._leaves, tree.values, scores, update)


class CpuScoring(CpuOperations, ScoringOperations):
    """`ScoringOperations` on the CPU."""

    def tree_adder(self, rows: BinnedRows, features: np.ndarray) -> TreeAdder:
        return CpuTreeAdder(self.backend, rows, features)

    def interleave(self, gradients: Array, hessians: Array, pairs: Array) -> None:
        with np.errstate(over="ignore"):  # The grower reports what is not finite.
            pairs[..., 0], pairs[..., 1] = gradients, hessians
