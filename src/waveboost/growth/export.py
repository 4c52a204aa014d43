"""From grown trees, in terms of bins, to a model's trees, in terms of values."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from waveboost.backends.interface.grown_trees import GrownTrees
from waveboost.backends.interface.growth_records import set_words
from waveboost.model.stacked import Line, StackedTrees
from waveboost.model.tree import CATEGORICAL, DEFAULT_LEFT, MISSING_SHIFT, Tree
from waveboost.structs.rows import BinLayout
from waveboost.utils.sorting import order_by

_BITS = 1 << np.arange(32, dtype=np.uint32)
_FLOOR_LOW_BITS = 33
"""Those that hold a position, below the gain. A whole floor is too wide for `order_by`."""


class _Numbering:
    """The nodes of several trees, end to end and in the model's order.

    However they were grown, a tree's splits are numbered by falling floor and its leaves from the left.
    """

    def __init__(self, trees: GrownTrees) -> None:
        splits, leaves = trees.splits, trees.leaves
        counts, numbers = np.array(trees.split_counts), np.arange(len(trees))
        self.split_counts = counts
        self.first_splits = np.concatenate([[0], counts.cumsum()])
        """By tree, and then the end of the last."""
        self.split_trees, self.leaf_trees = numbers.repeat(counts), numbers.repeat(counts + 1)
        self.split_order = _split_order(splits, self.split_trees)
        self.leaf_order = order_by(self.leaf_trees, leaves["position"])
        self.splits, self.leaves = splits.take(self.split_order), leaves.take(self.leaf_order)

    def leaves_of(self, tree: int) -> np.ndarray:
        """The old number of each of a tree's leaves."""
        start, stop = self.first_splits[tree] + tree, self.first_splits[tree + 1] + tree + 1
        return self.leaf_order[start:stop] - start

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
    """By tree, falling floor, depth and position."""
    falling = ~splits["floor"]
    floor_halves = falling >> _FLOOR_LOW_BITS, falling & 2**_FLOOR_LOW_BITS - 1
    return order_by(trees, *floor_halves, splits["depth"], splits["position"])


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

    @np.errstate(over="ignore")  # A fit that diverges is told so in plainer words.
    def export(self, trees: GrownTrees, shrinkages: list[float], offsets: list[float]) -> Sequence[Tree]:
        """Many at once, since a small tree costs less than the calls into NumPy that handle it."""
        nodes, factors, shifts = _Numbering(trees), np.array(shrinkages, float), np.array(offsets, float)
        values = trees.values[nodes.leaf_order]
        of_leaves = {
            "leaf_value": values * factors[nodes.leaf_trees] + shifts[nodes.leaf_trees],
            "leaf_weight": nodes.leaves["weight"].copy(),
            "leaf_count": nodes.leaves["rows"].copy(),
        }
        of_splits = self._split_fields(nodes, factors, shifts)
        lines = {name: Line(array, nodes.split_counts) for name, array in of_splits.items()}
        lines |= {name: Line(array, nodes.split_counts + 1) for name, array in of_leaves.items()}
        lines["shrinkage"] = Line(np.where(shifts, 1.0, factors), np.ones_like(nodes.split_counts))
        categorical = np.flatnonzero(of_splits["decision_type"] & CATEGORICAL)
        lines["cat_boundaries"], lines["cat_threshold"] = self._category_sets(
            trees, nodes, categorical, of_splits["threshold"]
        )
        stacked = StackedTrees(lines)
        if not any(trees.payloads):
            return stacked
        return [
            replace(tree, payload=payload and payload.take(nodes.leaves_of(at)).scaled(*scaling))
            for at, (tree, payload, *scaling) in enumerate(
                zip(stacked, trees.payloads, shrinkages, offsets, strict=True)
            )
        ]

    def _split_fields(
        self, nodes: _Numbering, factors: np.ndarray, shifts: np.ndarray
    ) -> dict[str, np.ndarray]:
        splits, (left, right) = nodes.splits, nodes.children()
        features = splits["feature"].astype(np.intp)
        return {
            "split_feature": self._used[features],
            "split_gain": splits["gain"].copy(),
            "threshold": self._meanings[self._starts[features] + splits["threshold"]],
            "decision_type": self._decisions[features]
            | splits["default_left"].astype(np.int8) * DEFAULT_LEFT,
            "left_child": left,
            "right_child": right,
            "internal_value": splits["output"] * factors[nodes.split_trees] + shifts[nodes.split_trees],
            "internal_weight": splits["weight"].copy(),
            "internal_count": splits["rows"].copy(),
        }

    def _category_sets(
        self, trees: GrownTrees, nodes: _Numbering, categorical: np.ndarray, thresholds: np.ndarray
    ) -> tuple[Line, Line]:
        """The trees' `cat_boundaries` and `cat_threshold`. Their sets' numbers go into `thresholds`."""
        first_sets = categorical.searchsorted(nodes.first_splits)
        boundary_counts = first_sets[1:] - first_sets[:-1] + 1
        if not len(categorical):
            no_words = Line(np.zeros(0, np.uint32), boundary_counts - 1)
            return Line(np.zeros(len(trees), np.int32), boundary_counts), no_words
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
        own_trees, first_words = np.arange(len(trees)).repeat(boundary_counts), edges[first_sets]
        boundaries = (edges[np.arange(len(own_trees)) - own_trees] - first_words[own_trees]).astype(np.int32)
        return Line(boundaries, boundary_counts), Line(words, first_words[1:] - first_words[:-1])

    def _left_categories(self, trees: GrownTrees, nodes: _Numbering) -> tuple[np.ndarray, np.ndarray]:
        """Every category that a split sends left, after that split's place in `nodes.splits`."""
        splits = _inverse(nodes.split_order)[trees.set_owners(self._set_words)]
        first_bins = self._starts[nodes.splits["feature"][splits]] + 32 * (
            trees.sets.places % self._set_words
        )
        words = trees.sets.words.astype("<u4", copy=False)
        [bits] = np.unpackbits(words.view(np.uint8), bitorder="little").view(bool).nonzero()
        return splits[bits >> 5], self._meanings[first_bins[bits >> 5] + (bits & 31)].astype(np.int64)
