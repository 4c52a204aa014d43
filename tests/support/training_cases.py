"""Seeded tables and parameters for the tests of growth."""

from dataclasses import fields, replace

import numpy as np
import scipy.sparse
from numpy.testing import assert_array_equal

import waveboost as lgb
from waveboost.backends import open_backend
from waveboost.boosting.trainer import Trainer
from waveboost.collectives.base import Collective
from waveboost.collectives.group import Rank, SingleRank
from waveboost.parameters import resolve


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def random_table(rng, rows, features):
    """Numbers of several kinds, with gaps, and sometimes categories in the first columns."""
    X = rng.normal(size=(rows, features))
    X[:, 1::4] = np.round(2 * X[:, 1::4])
    X[:, 2::5] = X[:, 2::5] > 0.5
    categorical = list(range(min(pick(rng, 0, 0, 1, 3), features)))
    signal = X[:, -1] * X[:, features // 2] + np.sin(3 * X[:, features // 3]) + 0.3 * rng.normal(size=rows)
    for column in categorical:
        levels = pick(rng, 3, 12, 70, 600)
        X[:, column] = rng.integers(levels, size=rows)
        signal += rng.normal(size=levels)[X[:, column].astype(int)]
    X[rng.random(X.shape) < pick(rng, 0, 0, 0.1)] = np.nan
    if rng.random() < 0.2:
        X = scipy.sparse.csr_array(np.where(rng.random(X.shape) < 0.6, 0, X))
    return X, signal, categorical


def random_case(seed, row_counts=(1, 2, 37, 700, 4097), feature_counts=(1, 3, 16, 17, 33)):
    """A table's arguments for `Dataset`, and parameters that turn on a few of the grower's features."""
    rng = np.random.default_rng(seed)
    rows, features = pick(rng, *row_counts, *row_counts[-2:] * 3), pick(rng, *feature_counts)
    X, signal, categorical = random_table(rng, rows, features)
    objective = pick(rng, "regression", "binary", "multiclass")
    label = {"regression": signal, "binary": signal > 0, "multiclass": np.digitize(signal, [-0.5, 0.5])}[
        objective
    ]
    params = {
        "objective": objective,
        "num_class": 3 if objective == "multiclass" else 1,
        "num_leaves": pick(rng, 2, 8, 16, 31, 70),
        "max_depth": pick(rng, -1, -1, 1, 3, 4, 6),
        "max_bin": pick(rng, 2, 15, 255, 255, 256, 700),
        "min_data_in_leaf": pick(rng, 0, 1, 5, 20),
        "min_data_per_group": pick(rng, 1, 20),
        "gradient_bits": pick(rng, 16, 32),
        "learning_rate": 0.3,
        "seed": seed,
        "verbosity": -1,
    }
    numeric = np.arange(features) >= len(categorical)
    options = [
        {"lambda_l2": 3.0},
        {"lambda_l1": 0.5},
        {"max_delta_step": 0.4},
        {"path_smooth": 5.0},
        {"min_gain_to_split": 0.5},
        {"min_sum_hessian_in_leaf": 2.0},
        {"zero_as_missing": True},
        {"extra_trees": True},
        {"feature_fraction": 0.4},
        {"feature_fraction_bynode": 0.5},
        {"bagging_fraction": 0.6, "bagging_freq": 1},
        {"histogram_pool_size": 0.001},
        {"max_cat_threshold": pick(rng, 2, 100), "cat_smooth": 1.0},
        {"boosting": "dart", "skip_drop": 0.0, "drop_rate": 0.5},
        {"feature_contri": rng.random(features).tolist()},
        {"monotone_constraints": (rng.integers(-1, 2, features) * numeric).tolist(), "monotone_penalty": 0.7},
        {
            "interaction_constraints": [
                rng.integers(features, size=4).tolist() for _ in range(pick(rng, 3, 70))
            ]
        },
    ]
    for option in options:
        params |= option if rng.random() < 0.15 else {}
    weight = rng.lognormal(size=rows) if rng.random() < 0.3 else None
    return {"data": X, "label": label * 1.0, "weight": weight, "categorical_feature": categorical}, params


def trainer_for(table, params, backend, collective=None, rows=None, by_columns=False):
    config, collective = resolve(params), collective or Collective()
    dataset = table if isinstance(table, lgb.Dataset) else lgb.Dataset(**table)
    shard = replace(dataset.shard(config, backend, collective, rows), is_replicated=by_columns)
    return Trainer(config, [shard], SingleRank(Rank(backend, collective)))


def boost(trainer, rounds):
    for _ in range(rounds):
        trainer.update()
    return trainer.trees(), trainer.scores(0)


def train_on(device, table, params, rounds=3, threads=1):
    """The trees and the training scores."""
    with open_backend(device, threads=threads) as backend:
        return boost(trainer_for(table, params, backend), rounds)


def assert_same_trees(trees, expected):
    assert len(trees) == len(expected)
    for number, (tree, other) in enumerate(zip(trees, expected, strict=True)):
        for field in fields(tree):
            assert_array_equal(
                getattr(tree, field.name), getattr(other, field.name), f"tree {number}: {field.name}"
            )


def assert_same_run(run, expected):
    assert_same_trees(run[0], expected[0])
    assert_array_equal(run[1], expected[1])
