"""A run's trees are the same however they were divided into blocks."""

import numpy as np
import pytest

from waveboost.backends.interface.grown_trees import BinSets, GrownTrees
from waveboost.backends.interface.records import LEAF, SPLIT
from waveboost.boosting.history import History, RoundRecord


def lone_tree(number):
    """All its numbers are its own. Some trees have no split, and some no set."""
    count, words = number % 4, min(number % 4, number % 3)
    splits, leaves = np.zeros(count, SPLIT), np.zeros(count + 1, LEAF)
    splits["rows"], leaves["rows"], splits["feature"] = number, number, np.arange(count) % 2
    sets = BinSets(np.arange(words, dtype=np.int32), np.full(words, number, np.uint32))
    return GrownTrees([count], splits, np.full(count + 1, float(number)), leaves, [words], sets, [number])


def block_of(numbers):
    return GrownTrees.joined(list(map(lone_tree, numbers)))


def content(trees):
    return [(*(array.tolist() for array in (*tree[:3], *tree.sets)), tree.payload) for tree in trees]


def wanted(numbers):
    return [content(lone_tree(number))[0] for number in numbers]


@pytest.fixture
def history():
    """Trees 0 to 11. Some blocks are not taken to their end, and an interrupt has left one without trees."""
    history, first = History(), block_of([0, 1, 2, 3, 98, 99])
    history.trees.add(first, slice(0, 2))
    history.trees.add(first, slice(2, 4))
    history.trees.add(block_of([97]), slice(0, 0))
    history.trees.add(block_of([4]))
    history.trees.add(block_of(range(5, 10)))
    history.trees.add(block_of([10, 11, 96]), slice(0, 2))
    return history


def test_every_tree_and_every_run_of_trees_is_found(history):
    assert content(map(history.trees.tree, range(len(history.trees)))) == wanted(range(12))
    for start in range(13):
        for stop in range(start, 13):
            assert content(history.trees.stacked(range(start, stop))) == wanted(range(start, stop))


def test_rounds_pass_over_the_trees_that_were_rolled_back(history):
    records = [RoundRecord(first, 2, 0.1, np.zeros(2)) for first in (0, 2, 6, 10)]
    assert content(history.trees_of(*records)) == wanted([0, 1, 2, 3, 6, 7, 10, 11])


def test_only_categorical_splits_keep_their_sets():
    trees = block_of([2, 4, 1, 11]).without_stale_sets(np.array([False, True]), width=1)
    assert [tree.sets.words.tolist() for tree in trees] == [[2], [], [], [11]]
    assert [tree.sets.places.tolist() for tree in trees] == [[1], [], [], [1]]
