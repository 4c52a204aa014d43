"""Trees as a `TreeBuilder` delivers them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from waveboost.backends.interface.growth_records import GrowthSpec, joined
from waveboost.backends.interface.records import LEAF, SPLIT
from waveboost.structs.payloads import PAYLOAD_KINDS, LeafPayload, VectorLeaves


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


@dataclass(frozen=True, eq=False)
class GrownTrees:
    """Trees end to end, in arrays that their parts share and nobody changes.

    A small tree costs less than an object of its own, so that is made only on demand.
    """

    split_counts: list[int]
    splits: np.ndarray
    values: np.ndarray
    leaves: np.ndarray
    word_counts: list[int]
    sets: BinSets
    """Each place counts from the start of its own tree's table."""
    payloads: list[LeafPayload | None]

    @classmethod
    def joined(cls, parts: Sequence["GrownTrees"]) -> "GrownTrees":
        if len(parts) == 1:
            return parts[0]
        return cls(
            [count for part in parts for count in part.split_counts],
            joined((part.splits for part in parts), SPLIT),
            joined((part.values for part in parts), float),
            joined((part.leaves for part in parts), LEAF),
            [count for part in parts for count in part.word_counts],
            BinSets(
                joined((part.sets.places for part in parts), np.int32),
                joined((part.sets.words for part in parts), np.uint32),
            ),
            [payload for part in parts for payload in part.payloads],
        )

    def __len__(self) -> int:
        return len(self.split_counts)

    def __iter__(self) -> Iterator[GrownTree]:
        return map(self.tree, range(len(self)))

    def tree(self, number: int) -> GrownTree:
        return GrownTree(*self._arrays(number, number + 1), self.payloads[number])

    def part(self, start: int, stop: int) -> "GrownTrees":
        if stop - start == len(self):
            return self
        (splits, values, leaves, sets), own = self._arrays(start, stop), slice(start, stop)
        return GrownTrees(
            self.split_counts[own], splits, values, leaves, self.word_counts[own], sets, self.payloads[own]
        )

    def _arrays(self, start: int, stop: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, BinSets]:
        first_splits, first_words = self._firsts
        splits = slice(first_splits[start], first_splits[stop])
        leaves = slice(splits.start + start, splits.stop + stop)
        words = slice(first_words[start], first_words[stop])
        sets = BinSets(self.sets.places[words], self.sets.words[words]) if len(self.sets.words) else NO_SETS
        return self.splits[splits], self.values[leaves], self.leaves[leaves], sets

    @cached_property
    def _firsts(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        return (0, *accumulate(self.split_counts)), (0, *accumulate(self.word_counts))

    def set_owners(self, width: int) -> np.ndarray:
        """For each word of `sets`, the place of its split in `splits`."""
        counts = np.array(self.split_counts, np.intp)
        return (counts.cumsum() - counts).repeat(self.word_counts) + self.sets.places // width

    def without_stale_sets(self, is_categorical: np.ndarray, width: int) -> "GrownTrees":
        """An old snapshot gives a numeric split whatever set lay in its place."""
        places, words = self.sets
        if not len(places):
            return self
        kept = is_categorical[self.splits["feature"][self.set_owners(width)]]
        counts = np.bincount(np.arange(len(self)).repeat(self.word_counts)[kept], minlength=len(self))
        return replace(self, word_counts=counts.tolist(), sets=BinSets(places[kept], words[kept]))


def trimmed_trees(padded: np.ndarray, spec: GrowthSpec) -> GrownTrees:
    """Copies of the trees in an array of `spec.grown_type`. Many take no more calls into NumPy than one."""
    counts = padded["split_count"].tolist()
    leaf_counts = [count + 1 for count in counts]
    leading = partial(_leading, np.frombuffer(padded, np.uint8).data, padded.dtype)
    splits, values, leaves = map(leading, ("splits", "values", "leaves"), (counts, leaf_counts, leaf_counts))
    sets = [0] * len(counts), NO_SETS
    if spec.category_slots and np.count_nonzero(has_set := spec.is_categorical.take(splits["feature"])):
        # A builder leaves a numeric split with whatever set lay in its place.
        sets = _bin_sets(leading("sets", counts).reshape(len(splits), -1) * has_set[:, None], counts)
    payloads: list[LeafPayload | None] = [None] * len(counts)
    if spec.payload:
        payloads = list(map(PAYLOAD_KINDS[spec.payload.kind].trimmed, padded[spec.payload.kind], leaf_counts))
    return GrownTrees(counts, splits, values, leaves, *sets, payloads)


def _leading(content: memoryview, record: np.dtype[np.void], field: str, counts: list[int]) -> np.ndarray:
    """The first items of an array in each record, end to end."""
    assert record.fields
    kind, start = record.fields[field][:2]
    items, item_bytes = bytearray(), kind.itemsize // kind.shape[0]
    for count in counts:
        items += content[start : start + count * item_bytes]
        start += record.itemsize
    return np.frombuffer(items, kind.base)


def _bin_sets(table: np.ndarray, split_counts: list[int]) -> tuple[list[int], BinSets]:
    """The `word_counts` and `sets` of trees whose splits are the rows of one table."""
    sets = BinSets.from_table(table)
    if len(split_counts) == 1:
        return [len(sets.words)], sets
    starts = np.multiply([0, *accumulate(split_counts)], table.shape[1], dtype=np.int32)
    cuts = sets.places.searchsorted(starts)
    word_counts = cuts[1:] - cuts[:-1]
    return word_counts.tolist(), BinSets(sets.places - starts[:-1].repeat(word_counts), sets.words)


class FinishedBlock(NamedTuple):
    """What the host reads of a block of batches in a `Backlog`."""

    trees: GrownTrees
    finite: list[bool]
    """By batch: whether every gradient is a number."""
    sums: list[np.ndarray]
    """For each `sum_sender`, int64 [batches][words]."""
