"""What the grower and a `TreeBuilder` pass to each other."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from waveboost.backends.interface.records import CANDIDATE, LEAF, MESSAGE_HEADER, SPLIT
from waveboost.structs.arrays import Array


def set_words(features: np.ndarray) -> int:
    """The 32-bit words in a bit set of the bins of any categorical feature."""
    return -(-int(features["bins"][features["category_slot"] >= 0].max(initial=0)) // 32)


class PayloadLayout(NamedTuple):
    """The room for a payload at the end of `GrowthSpec.grown_type`."""

    kind: str
    """Its key in `PAYLOAD_KINDS`, which is also the field's name."""
    padded_type: np.dtype[np.void]


@dataclass(frozen=True)
class GrowthSpec:
    """The rules and sizes of growing trees. All but `rules["first_row"]` and `rank` are the same on every
    rank.
    """

    rules: np.ndarray
    features: np.ndarray
    interactions: np.ndarray
    """uint64 [feature][word]: the interaction groups that hold the feature."""
    penalties: np.ndarray
    """By depth: the factor on the gain of a monotone split."""
    forced_splits: np.ndarray
    batch: int
    """The trees that grow in the same waves."""
    active_features: int
    """Those that a round's trees may use."""
    held_features: int
    """The most of those in one rank's histograms."""
    node_features: int
    feature_cells: np.ndarray
    """By feature: its bins, and the empty cells that align the next feature's."""
    cells: int
    """The most that a histogram can have."""
    node_capacity: int
    rank: int
    rank_count: int
    row_ranks: int
    """Among how many ranks the rows are divided: all, or one where they divide the columns."""
    parts: int
    """Into how many parts the ranks divide the split search: one, or one each."""
    payload: PayloadLayout | None = None

    def rule(self, name: str) -> int:
        """An integer field of `rules`."""
        return self.rules[name].item()

    @cached_property
    def is_categorical(self) -> np.ndarray:
        """By feature."""
        return self.features["category_slot"] >= 0

    @cached_property
    def category_slots(self) -> int:
        return int(np.count_nonzero(self.is_categorical))

    @cached_property
    def grown_type(self) -> np.dtype[np.void]:
        """Room for the largest tree."""
        splits = self.rule("max_splits")
        fields = [
            ("split_count", np.int64),
            ("splits", SPLIT, (splits,)),
            ("values", np.float64, (splits + 1,)),
            ("leaves", LEAF, (splits + 1,)),
            ("sets", np.uint32, (splits, self.rule("set_words"))),
        ]
        return np.dtype([*fields, tuple(self.payload)] if self.payload else fields, align=True)

    def histogram_words(self, lists: int, width: int) -> int:
        """The length of a message of histograms, each part of which has `width` cells."""
        return self.parts * lists * (MESSAGE_HEADER + 2 * width)

    def winner_words(self, children: int) -> int:
        """The length of a message of best splits, for this many children of each tree."""
        entry = CANDIDATE.itemsize // 8 + (self.rule("set_words") + 1) // 2
        return int(children * self.batch * self.rank_count * entry)

    @cached_property
    def message_capacity(self) -> int:
        children = 2 * self.rule("max_jobs")
        if self.row_ranks == 1:
            return self.winner_words(children)
        width = min(self.cells, self.cells // self.parts + 1 + int(self.feature_cells.max(initial=0)))
        return max(self.histogram_words(children * self.batch, width), self.winner_words(children))


@dataclass(frozen=True)
class FeatureLayout:
    """The features that a round's trees may use, and where their bins lie in a histogram. All int32."""

    active: np.ndarray
    """Those in this rank's histograms."""
    first_cells: np.ndarray
    """By feature, or -1."""
    ordinals: np.ndarray
    """By feature: its position among all the round's features."""
    numeric: np.ndarray
    """With `categorical`, the features that this rank searches."""
    categorical: np.ndarray
    part_cells: np.ndarray
    """Where each part's cells start, and where the last one's end."""

    @cached_property
    def cells(self) -> int:
        return int(self.part_cells[-1])

    @cached_property
    def part_width(self) -> int:
        return int(np.diff(self.part_cells).max())


class Batch(NamedTuple):
    """The trees of a round that grow together, from `first_tree` on. The arrays are the whole round's."""

    gradients: Array
    in_bag: Array | None
    scores: Array | None
    """The training scores, if the finished trees are to be added to them."""
    shrinkage: float
    round_number: int
    first_tree: int
    is_counted: bool = False
    """Whether the last delivery wrote these gradients and counted their exponents: see `look_ahead`."""


class GrowthStatus(NamedTuple):
    """Where a batch of trees stands after a plan."""

    finished: bool
    finite: bool
    """Whether every gradient is a number."""
    expansions: int
    """The most nodes that any tree has split, whether or not it keeps them."""
    waves: int
    lists: int
    """The histograms that the next wave builds, for all the trees."""
    children: int
    """The most new nodes of any tree."""


def joined(parts: Iterable[np.ndarray], dtype: DTypeLike) -> np.ndarray:
    """Arrays of one type end to end. `np.concatenate` would copy records field by field."""
    return np.frombuffer(bytearray().join([part.tobytes() for part in parts]), dtype)


class Update(NamedTuple):
    """A change to the scores: score = (score * keep + offset) + leaf value * factor."""

    keep: float
    offset: float
    factor: float
