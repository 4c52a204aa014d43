"""Updating the scores of binned rows, and taking in a custom objective's gradients."""

from typing import Protocol

import numpy as np

from waveboost.backends.interface.grown_trees import GrownTree
from waveboost.backends.interface.growth_records import Update
from waveboost.structs.arrays import Array
from waveboost.structs.rows import BinnedRows


class TreeAdder(Protocol):
    """Adds grown trees to the scores of one set of rows."""

    def reserve(self, tree_bytes: int) -> None:
        """Allocate room for a tree of this size now, since nothing may be allocated during a round."""

    def add(self, tree: GrownTree, scores: Array, update: Update) -> None:
        """Apply `update` with each row's leaf. Vector leaves take the scores of all outputs."""


class ScoringOperations(Protocol):
    """The passes over the rows that lie outside growing a tree."""

    def tree_adder(self, rows: BinnedRows, features: np.ndarray) -> TreeAdder:
        """`features` holds a `FEATURE` record for each stored feature."""

    def interleave(self, gradients: Array, hessians: Array, pairs: Array) -> None:
        """Copy a custom objective's host or device arrays into float32 (gradient, hessian) pairs."""
