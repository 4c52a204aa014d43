"""A forest for rows that are first binned by its own thresholds, which makes a value 1 byte and a node 4.

A feature has a column of bins for every 254 of its thresholds, and NaN is bin 255.

A tree begins with 16 bytes: its depth, the offset of its values, its root, and a gap. Its other nodes follow,
and then float64 values, with that of the node at offset n at 2n from theirs. From the top, a node holds

- 8 bits for the highest bin that goes left, plus the last bit;
- 8 for its column;
- 16 for the offset of its first child, of which the last says that NaN goes left.

A leaf sends every bin left, and is its own first child.
"""

from typing import NamedTuple

import numpy as np

from waveboost.model.forest import (
    BY_CATEGORY,
    COLUMN_SHIFT,
    NAN_GOES_RIGHT,
    ZERO_IS_MISSING,
    Forest,
    roots_and_depths,
)
from waveboost.structs.bin_tables import BinField, BinTable

_NAN_BIN = 255
_COLUMN_THRESHOLDS = _NAN_BIN - 1
_MOST_COLUMNS = 2**8
_HEAD_WORDS = 2
_MOST_NODES = 2**14 - _HEAD_WORDS
_UNIT_WORDS = 4


class BinnedForest(NamedTuple):
    """The table that bins the rows, and the trees in the form above."""

    table: BinTable
    units: np.ndarray
    """uint32 [units][4]: tree after tree."""
    roots: np.ndarray
    """uint32: the first unit of each tree, and then the number of units."""


def bin_forest(forest: Forest) -> BinnedForest | None:
    """None for a forest whose splits or sizes do not fit."""
    sizes, flags = np.diff(forest.roots.ravel(), append=len(forest.nodes)), forest.splits.rules
    if len(flags) == 0 or sizes.max() > _MOST_NODES or (flags & (BY_CATEGORY | ZERO_IS_MISSING)).any():
        return None
    is_split = forest.nodes["child"] != 0
    rules, thresholds = forest.nodes["rule"][is_split], forest.nodes["threshold"][is_split]
    table, columns, bins = _bin_thresholds(forest.splits.features[rules >> COLUMN_SHIFT], thresholds)
    if len(table.facts) > _MOST_COLUMNS:
        return None
    nan_goes_left = rules & NAN_GOES_RIGHT == 0
    decisions = np.full(len(is_split), _NAN_BIN << 24)
    decisions[is_split] = (bins + nan_goes_left) << 24 | columns << 16 | nan_goes_left
    return BinnedForest(table, *_lay_out(forest, sizes, decisions))


def _bin_thresholds(features: np.ndarray, thresholds: np.ndarray) -> tuple[BinTable, np.ndarray, np.ndarray]:
    """The table, and for each split its column and the highest bin that goes left."""
    values, ranks = np.unique(thresholds, return_inverse=True)
    pairs, pair_of_split = np.unique(features * np.int64(len(values)) + ranks, return_inverse=True)
    features, ranks = np.divmod(pairs, len(values))
    bins = (np.arange(len(pairs)) - features.searchsorted(features)) % _COLUMN_THRESHOLDS
    bounds = np.append(np.flatnonzero(bins == 0), len(bins))
    facts = np.zeros((len(bounds) - 1, len(BinField)), np.int32)
    facts[:, BinField.FEATURE] = features[bounds[:-1]]
    facts[:, BinField.SLOT] = np.arange(len(facts))
    facts[:, BinField.NAN_BIN] = _NAN_BIN
    keys = np.insert(values[ranks], bounds[1:], np.inf)
    table = BinTable(facts, bounds + np.arange(len(bounds)), keys, np.empty(0, np.uint16))
    return table, (np.cumsum(bins == 0) - 1)[pair_of_split], bins[pair_of_split]


def _lay_out(forest: Forest, sizes: np.ndarray, decisions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The units and the roots. Places count words from the start of a tree."""
    roots, children = forest.roots.ravel().astype(np.int64), forest.nodes["child"].astype(np.int64)
    trees = np.repeat(np.arange(len(sizes)), sizes)
    places, leaves = _HEAD_WORDS + np.arange(len(trees)) - roots[trees], np.flatnonzero(children == 0)
    child_places = np.where(children == 0, places, _HEAD_WORDS + children - roots[trees])
    # No node before a tree's first leaf needs a value.
    ends, first_leaves = _HEAD_WORDS + sizes, places[leaves[leaves.searchsorted(roots)]]
    value_places = ends + ends % 2 - 2 * first_leaves
    starts = np.append(0, np.cumsum(-(-(value_places + 2 * ends) // _UNIT_WORDS))) * _UNIT_WORDS

    words = np.zeros(starts[-1], np.uint32)
    words[starts[:-1]], words[starts[:-1] + 1] = _depths(children)[roots + sizes - 1], 4 * value_places
    words[starts[trees] + places] = decisions | 4 * child_places
    values = (starts[:-1] + value_places)[trees[leaves]] // 2 + places[leaves]
    words.view(np.float64)[values] = forest.nodes["threshold"][leaves]
    return words.reshape(-1, _UNIT_WORDS), (starts // _UNIT_WORDS).astype(np.uint32)


def _depths(children: np.ndarray) -> np.ndarray:
    parents, splits = np.arange(len(children)), np.flatnonzero(children)
    parents[children[splits]] = parents[children[splits] + 1] = splits
    return roots_and_depths(parents)[1]
