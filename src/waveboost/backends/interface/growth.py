"""What the grower and a back end's `growth` operations tell each other."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from waveboost.backends.interface.backend import Steps
from waveboost.backends.interface.records import CANDIDATE, LEAF, MESSAGE_HEADER, SPLIT
from waveboost.structs.arrays import Array


def set_words(features: np.ndarray) -> int:
    """The 32-bit words in a bit set of the bins of any categorical feature."""
    return -(-int(features["bins"][features["category_slot"] >= 0].max(initial=0)) // 32)


@dataclass(frozen=True)
class Blueprint:
    """The rules and sizes of growth. All but `rules["first_row"]` and `rank` are the same on every rank."""

    rules: np.ndarray
    features: np.ndarray
    interactions: np.ndarray
    """uint64 [feature][word]: the interaction groups that hold the feature."""
    penalties: np.ndarray
    """By depth: the factor on the gain of a monotone split."""
    batch: int
    """The trees that grow in the same waves."""
    active_features: int
    node_features: int
    feature_cells: np.ndarray
    """By feature: its bins, and the empty cells that align the next feature's."""
    cells: int
    """The most that a histogram can have."""
    node_capacity: int
    rank: int
    rank_count: int
    parts: int
    """Into how many parts the ranks divide the split search: one, or one each."""

    def rule(self, name: str) -> Any:
        return self.rules[name].item()

    @cached_property
    def category_slots(self) -> int:
        return int(np.count_nonzero(self.features["category_slot"] >= 0))

    @cached_property
    def grown_type(self) -> np.dtype[Any]:
        """Room for the largest tree."""
        splits = self.rule("max_splits")
        fields = [
            ("split_count", np.int64),
            ("splits", SPLIT, (splits,)),
            ("values", np.float64, (splits + 1,)),
            ("leaves", LEAF, (splits + 1,)),
            ("sets", np.uint32, (splits, self.rule("set_words"))),
        ]
        return np.dtype(fields, align=True)

    def histogram_words(self, lists: int, width: int) -> int:
        """The length of a message of histograms, each part of which has `width` cells."""
        return self.parts * lists * (MESSAGE_HEADER + 2 * width)

    def winner_words(self, children: int) -> int:
        """The length of a message of best splits, for this many children of each tree."""
        entry = CANDIDATE.itemsize // 8 + (self.rule("set_words") + 1) // 2
        return int(children * self.batch * self.rank_count * entry)

    @cached_property
    def message_capacity(self) -> int:
        if self.rank_count == 1:
            return 0
        children = 2 * self.rule("max_jobs")
        width = min(self.cells, self.cells // self.parts + 1 + int(self.feature_cells.max(initial=0)))
        return max(self.histogram_words(children * self.batch, width), self.winner_words(children))


@dataclass(frozen=True)
class Selection:
    """The features that a round's trees may use, and where their bins lie in a histogram. All int32."""

    active: np.ndarray
    first_cells: np.ndarray
    """By feature, or -1."""
    ordinals: np.ndarray
    """By feature: its position in `active`."""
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
    """The trees from `first_tree` of a round. The arrays are the whole round's."""

    gradients: Array
    in_bag: Array | None
    scores: Array | None
    """The training scores, if the finished trees are to be added to them."""
    shrinkage: float
    round_number: int
    first_tree: int
    measured: bool = False
    """Whether the last look-ahead holds: nothing has changed the scores or the round's number since."""


class Progress(NamedTuple):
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


class GrownTree(NamedTuple):
    """A tree in terms of bins and stored features, with values that are not yet shrunk."""

    splits: np.ndarray
    values: np.ndarray
    leaves: np.ndarray
    sets: np.ndarray

    @classmethod
    def trimmed(cls, grown: np.void) -> "GrownTree":
        count = int(grown["split_count"])
        parts = grown["splits"][:count], grown["values"][: count + 1], grown["leaves"][: count + 1]
        # As bytes, since NumPy copies records field by field.
        splits, values, leaves = (part.view(np.uint8).copy().view(part.dtype) for part in parts)
        return cls(splits, values, leaves, grown["sets"][:count].copy())


class Update(NamedTuple):
    """score = (score * keep + offset) + leaf value * factor"""

    keep: float
    offset: float
    factor: float


class Growth(ABC):
    """The steps of growing a batch of trees on one rank's rows. A wave leaves a finished tree alone.

    Steps only queue work, and can be recorded; `select`, `begin`, the marks and what waits for them cannot.
    """

    tallies: Array
    """The counts of the gradients' binary exponents, to be summed over the ranks."""
    leaf_sums: Array
    """Likewise each leaf's gradient, hessian and rows."""
    message: Array
    runs_ahead = False
    """Whether steps wait in a queue, and a batch may be delivered before the last one is received."""
    can_repeat = False
    """Whether it has `repeat`."""

    def repeat(self, waves: Steps) -> None:
        """Queue `waves`, again and again until every tree is finished. For recordings only."""
        raise NotImplementedError

    def look_ahead(self, writer: object) -> bool:
        """Ask that `deliver` also write and measure the next round's gradients. Returns whether it will.

        `writer` is an objective's. There must be one tree a round, and no bag.
        """
        return False

    @abstractmethod
    def select(self, selection: Selection) -> None: ...

    @abstractmethod
    def begin(self, batch: Batch) -> None: ...

    @abstractmethod
    def measure(self) -> None:
        """Fill `tallies`."""

    @abstractmethod
    def build_root(self) -> None:
        """Choose the scale, turn the gradients into integers, and build the root's histogram."""

    @abstractmethod
    def build_children(self) -> None:
        """Route the rows through the planned splits, and build the histograms that the plan lists."""

    @abstractmethod
    def pack_histograms(self) -> None: ...

    @abstractmethod
    def unpack_histograms(self) -> None: ...

    @abstractmethod
    def find_splits(self) -> None:
        """Find each new node's best split among this rank's features."""

    @abstractmethod
    def pack_winners(self, children: int) -> None: ...

    @abstractmethod
    def unpack_winners(self, children: int) -> None: ...

    @abstractmethod
    def plan(self, reports: bool = True) -> None:
        """Choose the next wave's splits, or finish the tree. `progress` sees only plans that report."""

    @abstractmethod
    def mark(self) -> None:
        """Note the place in the queue that `progress` will wait for."""

    @abstractmethod
    def progress(self) -> Progress: ...

    @abstractmethod
    def sum_leaves(self) -> None:
        """Give each row its leaf in the pruned trees, and fill `leaf_sums`."""

    @abstractmethod
    def set_leaf_values(self) -> None: ...

    @abstractmethod
    def leaves_and_values(self, leaves: Array) -> Array:
        """For a batch of one tree: write each row's int32 leaf, negative if out of the bag,
        and return the leaf values, which the caller may change."""

    @abstractmethod
    def deliver(self) -> None:
        """Add the finished trees to the batch's scores, and send them to the host."""

    @abstractmethod
    def mark_delivery(self) -> None:
        """Note the place in the queue that `receive_trees` will wait for."""

    @abstractmethod
    def receive_trees(self) -> list[GrownTree]:
        """The trees that were last delivered."""
