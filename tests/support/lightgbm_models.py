"""Models that LightGBM trains, and trees made by hand, for the tests of reading and predicting."""

from functools import cache

import numpy as np
import pytest

from waveboost.model.model import Model
from waveboost.model.reading import parse_model
from waveboost.model.tree import Tree
from waveboost.prediction import dispatch
from waveboost.structs.schema import Schema, default_names
from waveboost.tables.table import as_table

lightgbm = pytest.importorskip("lightgbm")

CATEGORY = 4
KINDS = {
    "numeric": {"num_leaves": 40},
    "categories": {"categorical_feature": [CATEGORY], "min_data_per_group": 5, "cat_smooth": 1},
    "zero_as_missing": {"zero_as_missing": True},
    "no_missing": {"use_missing": False},
    "multiclass": {"objective": "multiclass", "num_class": 3, "categorical_feature": [CATEGORY]},
    "forest": {"objective": "binary", "boosting": "rf", "bagging_freq": 1, "bagging_fraction": 0.6},
    "lone_leaf": {"min_data_in_leaf": 10_000},
}


def features(rows, seed=0, width=6):
    """Normal columns, but for one with NaN, one with zeros, one with both and one of small integers."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, width))
    X[:, 1:4:2][rng.random((rows, 2)) < 0.2] = np.nan
    X[:, 2:4][rng.random((rows, 2)) < 0.3] = 0
    X[:, CATEGORY] = rng.integers(0, 70, rows)
    return X


def awkward_features(rows, seed=1):
    rng = np.random.default_rng(seed)
    X = features(rows, seed)
    oddities = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-40, -0.5, -1.0, 2.7, 69.0, 5000.0, 3e9, -3e9, 1e30]
    chosen = rng.random(X.shape) < 0.2
    X[chosen] = rng.choice(oddities, chosen.sum())
    return X


def train(X, y, rounds=6, group=None, **params):
    data = lightgbm.Dataset(X, y, group=group, categorical_feature=params.pop("categorical_feature", "auto"))
    return lightgbm.train({"verbose": -1, "num_threads": 1, "min_data_in_leaf": 3, **params}, data, rounds)


def signal(X):
    filled = np.nan_to_num(X, nan=2.0)
    return filled[:, 0] * filled[:, 1] + np.sin(2 * filled[:, 2]) + filled[:, 3] + (X[:, CATEGORY] % 3 == 0)


@cache
def trained(kind):
    X, params = features(1200), KINDS[kind]
    y = signal(X)
    if "objective" in params:
        y = np.digitize(y, [0.5, 1.5][: params.get("num_class", 2) - 1])
    return train(X, y, **params)


def loaded(booster):
    return parse_model(booster.model_to_string())


def predict(model, data, output="value", device="cpu", threads=0):
    return dispatch.predict(model, as_table(data, model.schema), output, device, threads=threads, like=data)


def chain(split_features, thresholds, leaf_values, decision_type=2):
    """A tree in which every split has a leaf on its left, with one training row in each leaf."""
    splits = len(thresholds)
    counts = np.arange(splits + 1, 1, -1)
    return Tree(
        split_feature=np.array(split_features, np.int32),
        split_gain=np.ones(splits),
        threshold=np.array(thresholds, np.float64),
        decision_type=np.full(splits, decision_type, np.int8),
        left_child=~np.arange(splits, dtype=np.int32),
        right_child=np.array([*range(1, splits), ~splits], np.int32),
        internal_value=np.zeros(splits),
        internal_weight=counts.astype(np.float64),
        internal_count=counts,
        leaf_value=np.array(leaf_values, np.float64),
        leaf_weight=np.ones(splits + 1),
        leaf_count=np.ones(splits + 1, np.int64),
        cat_boundaries=np.zeros(1, np.int32),
        cat_threshold=np.zeros(0, np.uint32),
        shrinkage=1.0,
    )


def model_of(trees, feature_count):
    schema = Schema(default_names(feature_count))
    return Model(tuple(trees), 1, "regression", False, schema, ("[-9:9]",) * feature_count, {})
