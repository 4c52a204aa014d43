"""From grown trees, in terms of bins, to a model's trees, in terms of values."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from waveboost.backends.interface.growth_records import GrownTree, joined, set_words
from waveboost.backends.interface.records import LEAF, SPLIT
from waveboost.model.tree import CATEGORICAL, DEFAULT_LEFT, MISSING_SHIFT, Tree
from waveboost.structs.payloads import LeafPayload
from waveboost.structs.rows import BinLayout

_BITS = 1 << np.arange(32, dtype=np.uint32)
_POSITION_BITS = 34
"""Enough for a node's position among the rows."""


class _Numbering:
    """The nodes of several trees, end to end and in the model's order.

    However they were grown, a tree's splits are numbered by falling floor and its leaves from the left.
    """

    def __init__(self, trees: Sequence[GrownTree]) -> None:
        splits = joined((tree.splits for tree in trees), SPLIT)
        leaves = joined((tree.leaves for tree in trees), LEAF)
        counts, numbers = np.array([len(tree.splits) for tree in trees]), np.arange(len(trees))
        self.first_splits = np.concatenate([[0], counts.cumsum()])
        """By tree, and then the end of the last."""
        self.split_trees, self.leaf_trees = numbers.repeat(counts), numbers.repeat(counts + 1)
        self.split_order = _split_order(splits, self.split_trees)
        self.leaf_order = (self.leaf_trees << _POSITION_BITS | leaves["position"]).argsort()
        self.splits, self.leaves = splits.take(self.split_order), leaves.take(self.leaf_order)

    def children(self) -> tuple[np.ndarray, np.ndarray]:
        """Left and right, through a table of new numbers in which a tree's old ones count from its root."""
        first_leaves = self.first_splits + np.arange(len(self.first_splits))
        roots = self.first_splits[:-1] + first_leaves[1:]
        numbers = np.empty(len(self.splits) + len(self.leaves), np.int32)
        split_roots, leaf_roots = roots.take(self.split_trees), roots.take(self.leaf_trees)
        old, new = _within_trees(self.split_order, self.first_splits.take(self.split_trees))
        numbers[split_roots + old] = new
        old, new = _within_trees(self.leaf_order, first_leaves.take(self.leaf_trees))
        numbers[leaf_roots + ~old] = ~new
        return numbers.take(split_roots + self.splits["left"]), numbers.take(
            split_roots + self.splits["right"]
        )


def _within_trees(order: np.ndarray, firsts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The old and the new numbers of some nodes, each counted from the first of its tree."""
    return order - firsts, np.arange(len(order)) - firsts


def _split_order(splits: np.ndarray, trees: np.ndarray) -> np.ndarray:
    """By tree, falling floor, depth and position. The first sort need not be stable, which is far quicker."""
    order = (splits["depth"].astype(np.int64) << _POSITION_BITS | splits["position"]).argsort()
    narrow_trees = trees.take(order).astype(np.min_scalar_type(trees.max(initial=0)))  # For a radix sort.
    return order.take(np.lexsort((~splits["floor"][order], narrow_trees)))


def _inverse(order: np.ndarray) -> np.ndarray:
    places = np.empty_like(order)
    places[order] = np.arange(len(order))
    return places


class TreeExporter:
    """Turns grown trees into a model's trees, for one layout of bins and its `feature_table`."""

    def __init__(self, layout: BinLayout, features: np.ndarray) -> None:
        stored = [layout.features[index] for index in layout.used]
        # What each bin stands for: its upper edge, or its category.
        meanings: list[Any] = [
            feature.edges if feature.categories is None else np.append(-1, feature.categories)
            for feature in stored
        ]
        self._used, self._set_words = layout.used, set_words(features)
        self._meanings = np.concatenate([np.zeros(0), *meanings])
        self._starts = np.cumsum([0, *map(len, meanings)])
        kinds = [feature.missing << MISSING_SHIFT | (feature.categories is not None) for feature in stored]
        self._decisions = np.array(kinds, np.int8)

    def export(self, trees: Sequence[GrownTree], shrinkages: list[float], offsets: list[float]) -> list[Tree]:
        """Many at once, since a small tree costs less than the calls into NumPy that handle it."""
        nodes, factors, shifts = _Numbering(trees), np.array(shrinkages, float), np.array(offsets, float)
        splits, values = nodes.splits, np.concatenate([tree.values for tree in trees])[nodes.leaf_order]
        features = splits["feature"].astype(np.intp)
        decisions = self._decisions[features] | splits["default_left"].astype(np.int8) * DEFAULT_LEFT
        thresholds = self._meanings[self._starts[features] + splits["threshold"]]
        sets = self._category_sets(trees, nodes, np.flatnonzero(decisions & CATEGORICAL), thresholds)
        split_feature, (left, right) = self._used[features], nodes.children()
        outputs = splits["output"] * factors[nodes.split_trees] + shifts[nodes.split_trees]
        values = values * factors[nodes.leaf_trees] + shifts[nodes.leaf_trees]
        gains, weights, rows = (splits[name].copy() for name in ("gain", "weight", "rows"))
        leaf_weights, leaf_rows = (nodes.leaves[name].copy() for name in ("weight", "rows"))

        def payload(number: int, own_leaves: slice) -> LeafPayload | None:
            grown = trees[number].payload
            return grown and grown.take(nodes.leaf_order[own_leaves] - own_leaves.start).scaled(
                shrinkages[number], offsets[number]
            )

        def tree(number: int, start: int, stop: int) -> Tree:
            own, own_leaves = slice(start, stop), slice(start + number, stop + number + 1)
            return Tree(
                split_feature=split_feature[own],
                split_gain=gains[own],
                threshold=thresholds[own],
                decision_type=decisions[own],
                left_child=left[own],
                right_child=right[own],
                internal_value=outputs[own],
                internal_weight=weights[own],
                internal_count=rows[own],
                leaf_value=values[own_leaves],
                leaf_weight=leaf_weights[own_leaves],
                leaf_count=leaf_rows[own_leaves],
                cat_boundaries=sets[number][0],
                cat_threshold=sets[number][1],
                shrinkage=1.0 if offsets[number] else shrinkages[number],
                payload=payload(number, own_leaves),
            )

        return [tree(number, *ends) for number, ends in enumerate(pairwise(nodes.first_splits.tolist()))]

    def _category_sets(
        self, trees: Sequence[GrownTree], nodes: _Numbering, categorical: np.ndarray, thresholds: np.ndarray
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each tree's `cat_boundaries` and `cat_threshold`. Its sets' numbers go into `thresholds`."""
        if not len(categorical):
            return [(np.zeros(1, np.int32), np.zeros(0, np.uint32))] * len(trees)
        first_sets = categorical.searchsorted(nodes.first_splits)
        thresholds[categorical] = np.arange(len(categorical)) - first_sets[nodes.split_trees[categorical]]
        splits, categories = self._left_categories(trees, nodes)
        set_numbers = np.empty(len(thresholds), np.intp)
        set_numbers[categorical] = np.arange(len(categorical))
        owners, edges = set_numbers[splits], np.zeros(len(categorical) + 1, np.int64)
        np.maximum.at(edges[1:], owners, (categories >> 5) + 1)
        np.cumsum(edges, out=edges)
        words = np.zeros(edges[-1], np.uint32)
        np.add.at(words, edges[owners] + (categories >> 5), _BITS[categories & 31])  # No bit comes twice.
        # Each tree's boundaries count from its own first word, and end with the next tree's first.
        own_trees = np.arange(len(trees)).repeat(first_sets[1:] - first_sets[:-1] + 1)
        first_words = edges[first_sets]
        boundaries = (edges[np.arange(len(own_trees)) - own_trees] - first_words[own_trees]).astype(np.int32)
        spans = zip(pairwise(first_sets.tolist()), pairwise(first_words.tolist()), strict=True)
        return [
            (boundaries[start + number : stop + number + 1], words[first_word:last_word])
            for number, ((start, stop), (first_word, last_word)) in enumerate(spans)
        ]

    def _left_categories(
        self, trees: Sequence[GrownTree], nodes: _Numbering
    ) -> tuple[np.ndarray, np.ndarray]:
        """Every category that a split sends left, after that split's place in `nodes.splits`."""
        own_splits, positions = np.divmod(
            np.concatenate([tree.sets.places for tree in trees]), self._set_words
        )
        first_splits = nodes.first_splits[:-1].repeat([len(tree.sets.places) for tree in trees])
        splits = _inverse(nodes.split_order)[first_splits + own_splits]
        first_bins = self._starts[nodes.splits["feature"][splits]] + 32 * positions
        words = np.concatenate([tree.sets.words for tree in trees]).astype("<u4", copy=False)
        [bits] = np.unpackbits(words.view(np.uint8), bitorder="little").view(bool).nonzero()
        return splits[bits >> 5], self._meanings[first_bins[bits >> 5] + (bits & 31)].astype(np.int64)
