"""The trees of a run, which are exported a few rounds at a time."""

import numpy as np
import pytest

import waveboost as lgb


def test_one_tree_is_found_in_its_part_without_making_the_others():
    X = np.random.default_rng(0).normal(size=(200, 3))
    booster = lgb.Booster({"device_type": "cpu", "verbose": -1}, lgb.Dataset(X, X[:, 0]))
    for rounds in (2, 1, 3):
        for _ in range(rounds):
            booster.update()
        trees = booster._model.trees
    last = trees[-1]
    assert ["_trees" in vars(part) for part in trees._parts[:-1]] == [False, False]
    listed = list(trees)
    assert last is listed[5] and all(trees[at] is listed[at] for at in range(-6, 6))
    with pytest.raises(IndexError):
        trees[6]
