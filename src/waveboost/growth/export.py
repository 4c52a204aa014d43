"""From a grown tree, in terms of bins, to a model's tree, in terms of values."""

from typing import Any

import numpy as np

from waveboost.backends.interface.growth_records import GrownTree
from waveboost.model.tree import CATEGORICAL, DEFAULT_LEFT, MISSING_SHIFT, Tree
from waveboost.structs.rows import BinLayout

_BITS = np.arange(32, dtype=np.uint32)


def _new_numbers(split_order: np.ndarray, leaf_order: np.ndarray) -> np.ndarray:
    """The new number of each node, indexed by the old one. A leaf's ~number indexes it from its end."""
    numbers = np.empty(len(split_order) + len(leaf_order), np.int32)
    numbers[split_order] = np.arange(len(split_order), dtype=np.int32)
    numbers[~leaf_order] = np.arange(-1, ~len(leaf_order), -1, dtype=np.int32)
    return numbers


class TreeExporter:
    """Turns grown trees into a model's trees, for one layout of bins."""

    def __init__(self, layout: BinLayout) -> None:
        stored = [layout.features[index] for index in layout.used]
        # What each bin stands for: its upper edge, or its category.
        meanings: list[Any] = [
            feature.edges if feature.categories is None else np.append(-1, feature.categories)
            for feature in stored
        ]
        self._used = layout.used
        self._meanings = np.concatenate([np.zeros(0), *meanings])
        self._starts = np.cumsum([0, *map(len, meanings)])
        kinds = [feature.missing << MISSING_SHIFT | (feature.categories is not None) for feature in stored]
        self._decisions = np.array(kinds, np.int8)

    def export(self, grown: GrownTree, shrinkage: float, offset: float) -> Tree:
        """However they were grown, splits are numbered by falling floor and leaves from the left."""
        splits, leaves = grown.splits, grown.leaves
        order = np.lexsort((splits["position"], splits["depth"], ~splits["floor"]))
        leaf_order = leaves["position"].argsort()
        numbers = _new_numbers(order, leaf_order)
        features = splits["feature"][order].astype(np.intp)
        decisions = self._decisions[features] | splits["default_left"][order].astype(np.int8) * DEFAULT_LEFT
        thresholds = self._meanings[self._starts[features] + splits["threshold"][order]]
        boundaries, words = np.zeros(1, np.int32), np.zeros(0, np.uint32)
        if grown.sets.size and len(categorical := np.flatnonzero(decisions & CATEGORICAL)):
            thresholds[categorical] = np.arange(len(categorical))
            boundaries, words = self._category_sets(grown.sets[order[categorical]], features[categorical])
        return Tree(
            split_feature=self._used[features],
            split_gain=splits["gain"][order],
            threshold=thresholds,
            decision_type=decisions,
            left_child=numbers.take(splits["left"][order]),
            right_child=numbers.take(splits["right"][order]),
            internal_value=splits["output"][order] * shrinkage + offset,
            internal_weight=splits["weight"][order],
            internal_count=splits["rows"][order],
            leaf_value=grown.values[leaf_order] * shrinkage + offset,
            leaf_weight=leaves["weight"][leaf_order],
            leaf_count=leaves["rows"][leaf_order],
            cat_boundaries=boundaries,
            cat_threshold=words,
            shrinkage=1.0 if offset else shrinkage,
        )

    def _category_sets(self, bin_sets: np.ndarray, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Bit sets of categories, end to end, for bit sets of bins."""
        boundaries = np.zeros(len(features) + 1, np.int32)
        owners, positions = np.nonzero(bin_sets)
        filled, bits = np.nonzero(bin_sets[owners, positions][:, None] >> _BITS & 1)
        owners = owners[filled]
        categories = self._meanings[self._starts[features[owners]] + 32 * positions[filled] + bits].astype(
            np.int32
        )
        np.maximum.at(boundaries[1:], owners, categories // 32 + 1)
        np.cumsum(boundaries, out=boundaries)
        words = np.zeros(boundaries[-1], np.uint32)
        np.bitwise_or.at(words, boundaries[owners] + categories // 32, 1 << _BITS[categories % 32])
        return boundaries, words
