"""All that a run has done: its trees, and every change that they made to the scores."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from waveboost.backends.interface.grown_trees import GrownTree, GrownTrees
from waveboost.backends.interface.growth_records import Update

STUMP = -1
"""In place of a tree's number, in a change that only scales and shifts the scores."""
_NO_BIASES = np.empty(0)


class ScoreChange(NamedTuple):
    """One update of the scores, by one tree."""

    tree: int
    output: int
    """Which row of the scores it changes. A tree with vector leaves has 0, and changes them all."""
    update: Update
    ratio: float = 0
    """If not 0, the update's factor is exactly this multiple of that in the tree's last change."""


@dataclass
class RoundRecord:
    """A round whose trees are in the model, each as `value * shrinkage + offset`."""

    first_tree: int
    tree_count: int
    shrinkage: float
    offsets: np.ndarray
    """By output."""
    position_biases: np.ndarray = field(default_factory=lambda: _NO_BIASES)
    """Those that a ranking objective had learnt by the end of this round."""


class TreeList:
    """A run's trees, in the blocks in which they came."""

    def __init__(self) -> None:
        self.split_counts: list[int] = []
        self._blocks: list[tuple[int, GrownTrees]] = []
        """Pairs of a first tree's number and its block. A block's last trees may never have been added."""

    def __len__(self) -> int:
        return len(self.split_counts)

    def add(self, block: GrownTrees, chosen: slice = slice(None)) -> None:
        """`chosen` begins a block, or goes on where the last call ended."""
        if not chosen.start:
            self._blocks.append((len(self), block))
        assert self._blocks[-1] == (len(self) - (chosen.start or 0), block)
        self.split_counts += block.split_counts[chosen]

    def tree(self, number: int) -> GrownTree:
        first, block = self._blocks[self._block_of(number)]
        return block.tree(number - first)

    def stacked(self, *spans: range) -> GrownTrees:
        return GrownTrees.joined([part for span in spans for part in self._parts(span.start, span.stop)])

    def _parts(self, start: int, stop: int) -> Iterator[GrownTrees]:
        """The trees from `start` to `stop`, in one part for each block."""
        parts = []
        while start < stop:  # Backwards, since a block's added trees end where the next block starts.
            first, block = self._blocks[self._block_of(stop - 1)]
            parts.append(block.part(max(start - first, 0), stop - first))
            stop = first
        return reversed(parts)

    def _block_of(self, number: int) -> int:
        return bisect_right(self._blocks, number, key=itemgetter(0)) - 1


@dataclass
class History:
    """A run's trees, and the log of its changes to the scores.

    Replaying `changes` in order gives any set's scores with the bits that training gave them.
    """

    trees: TreeList = field(default_factory=TreeList)
    """Those that were rolled back stay, since changes refer to them."""
    rounds: list[RoundRecord] = field(default_factory=list)
    changes: list[ScoreChange] = field(default_factory=list)
    attempts: int = 0
    """The rounds tried, which numbers the random draws."""

    @property
    def version(self) -> tuple[int, int]:
        """Changes with anything that changes the next round's gradients."""
        return self.attempts, len(self.changes)

    @property
    def position_biases(self) -> np.ndarray:
        return self.rounds[-1].position_biases if self.rounds else _NO_BIASES

    def add_constants(self, constants: np.ndarray) -> None:
        """Add a constant for each output to the scores."""
        shifts = enumerate(constants.tolist())
        self.changes += [ScoreChange(STUMP, output, Update(1, shift, 0)) for output, shift in shifts if shift]

    def add_multiple(self, record: RoundRecord, times: float, keep: float = 1) -> None:
        """Scale the scores by `keep`, and add a multiple of a round's trees."""
        shifts, factor = (record.offsets * times).tolist(), record.shrinkage * times
        if record.tree_count == len(shifts):
            self.changes += [
                ScoreChange(record.first_tree + output, output, Update(keep, shift, factor))
                for output, shift in enumerate(shifts)
            ]
        else:  # An update has one offset, and a vector tree has one for each output.
            self.changes += [
                ScoreChange(STUMP, output, Update(keep, shift, 0))
                for output, shift in enumerate(shifts)
                if shift or keep != 1
            ]
            self._add_trees(record, factor, ratio=0)

    def drop_round(self, record: RoundRecord) -> None:
        """Take a round's trees out of the scores, but not the start that they may hold."""
        self._add_trees(record, -record.shrinkage, ratio=-1)

    def restore_round(self, record: RoundRecord, rescaled_by: float) -> None:
        """Put a dropped round back, at the shrinkage that it has now."""
        self._add_trees(record, record.shrinkage, ratio=-rescaled_by)

    def _add_trees(self, record: RoundRecord, factor: float, ratio: float) -> None:
        update, outputs = Update(1, 0, factor), range(record.tree_count)
        self.changes += [ScoreChange(record.first_tree + output, output, update, ratio) for output in outputs]

    def trees_of(self, *records: RoundRecord) -> GrownTrees:
        spans: list[range] = []
        for record in records:
            follows = spans and spans[-1].stop == record.first_tree
            start = spans.pop().start if follows else record.first_tree
            spans.append(range(start, record.first_tree + record.tree_count))
        return self.trees.stacked(*spans)
