"""What the grower and a `TreeBuilder` pass to each other."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from waveboost.backends.interface.records import CANDIDATE, LEAF, MESSAGE_HEADER, SPLIT
from waveboost.structs.arrays import Array
from waveboost.structs.payloads import PAYLOAD_KINDS, LeafPayload, VectorLeaves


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


class BinSets(NamedTuple):
    """The bins that a tree's splits send left: the nonzero words of a uint32 table [split][`set_words`].

    A split sends a few dozen categories left, but a feature may have thousands.
    """

    places: np.ndarray
    """int32 positions in the flattened table, ascending."""
    words: np.ndarray

    @classmethod
    def from_table(cls, table: np.ndarray) -> "BinSets":
        if not table.size:
            return NO_SETS
        words = table.ravel()
        [places] = (words != 0).nonzero()
        return cls(places.astype(np.int32), words[places])

    def to_table(self, splits: int, width: int) -> np.ndarray:
        table = np.zeros((splits, width), np.uint32)
        if len(self.places):
            table.put(self.places, self.words)
        return table


NO_SETS = BinSets(np.zeros(0, np.int32), np.zeros(0, np.uint32))


class GrownTree(NamedTuple):
    """A tree in terms of bins and stored features, with values that are not yet shrunk."""

    splits: np.ndarray
    values: np.ndarray
    leaves: np.ndarray
    sets: BinSets
    payload: LeafPayload | None = None

    @property
    def values_by_output(self) -> np.ndarray:
        """[the outputs that the tree gives values][leaves]."""
        if isinstance(self.payload, VectorLeaves):
            return self.payload.by_output(len(self.values))
        return self.values[np.newaxis]

    def without_stale_sets(self, is_categorical: np.ndarray, width: int) -> "GrownTree":
        """An old snapshot gives a numeric split whatever set lay in its place."""
        places, words = self.sets
        if not len(places):
            return self
        kept = is_categorical[self.splits["feature"][places // width]]
        return GrownTree(
            self.splits, self.values, self.leaves, BinSets(places[kept], words[kept]), self.payload
        )


def trimmed_trees(padded: np.ndarray, spec: GrowthSpec) -> list[GrownTree]:
    """Copies of the trees in an array of `spec.grown_type`. Many take no more calls into NumPy than one."""
    counts = padded["split_count"].tolist()
    leaf_counts, edges = [count + 1 for count in counts], [0, *accumulate(counts)]
    leading = partial(_leading, np.frombuffer(padded, np.uint8).data, padded.dtype)
    splits, values, leaves = map(leading, ("splits", "values", "leaves"), (counts, leaf_counts, leaf_counts))
    sets = [NO_SETS] * len(counts)
    if spec.category_slots and np.count_nonzero(has_set := spec.is_categorical.take(splits["feature"])):
        # A builder leaves a numeric split with whatever set lay in its place.
        sets = _bin_sets(leading("sets", counts).reshape(len(splits), -1) * has_set[:, None], edges)
    kind = PAYLOAD_KINDS[spec.payload.kind] if spec.payload else None
    return [
        GrownTree(
            splits[start:stop],
            values[start + at : stop + at + 1],
            leaves[start + at : stop + at + 1],
            sets[at],
            kind.trimmed(padded[kind.name][at], leaf_counts[at]) if kind else None,
        )
        for at, (start, stop) in enumerate(pairwise(edges))
    ]


def _leading(content: memoryview, record: np.dtype[np.void], field: str, counts: list[int]) -> np.ndarray:
    """The first items of an array in each record, end to end."""
    assert record.fields
    kind, start = record.fields[field][:2]
    items, item_bytes = bytearray(), kind.itemsize // kind.shape[0]
    for count in counts:
        items += content[start : start + count * item_bytes]
        start += record.itemsize
    return np.frombuffer(items, kind.base)


def _bin_sets(table: np.ndarray, edges: list[int]) -> list[BinSets]:
    """Those of each tree, from a table in which its splits lie between two `edges`."""
    if len(edges) == 2:
        return [BinSets.from_table(table)]
    starts, words = np.multiply(edges, table.shape[1]), table.ravel()
    [places] = (words != 0).nonzero()
    cuts, words = places.searchsorted(starts), words[places]
    places = (places - starts[:-1].repeat(cuts[1:] - cuts[:-1])).astype(np.int32)
    return [BinSets(places[start:stop], words[start:stop]) for start, stop in pairwise(cuts.tolist())]


class FinishedBlock(NamedTuple):
    """What the host reads of a block of batches in a `Backlog`."""

    trees: list[GrownTree]
    finite: list[bool]
    """By batch: whether every gradient is a number."""
    sums: list[np.ndarray]
    """For each `sum_sender`, int64 [batches][words]."""


def joined(parts: Iterable[np.ndarray], dtype: DTypeLike) -> np.ndarray:
    """Arrays of one type end to end. `np.concatenate` would copy records field by field."""
    return np.frombuffer(bytearray().join([part.tobytes() for part in parts]), dtype)


class Update(NamedTuple):
    """A change to the scores: score = (score * keep + offset) + leaf value * factor."""

    keep: float
    offset: float
    factor: float
