"""Small tables and quick fits for the tests of the public API."""

import numpy as np

import waveboost as wb

QUIET = {"verbose": -1, "device_type": "cpu", "num_threads": 1, "num_leaves": 7}


def table(rows=400, seed=0):
    """Features of few distinct values, so that LightGBM bins them as we do, and noisy labels."""
    rng = np.random.default_rng(seed)
    X = rng.integers(-15, 16, (rows, 4)) / 8
    return X, (2 * X[:, 0] + np.sin(2 * X[:, 1]) + rng.normal(size=rows)).astype(np.float32).astype(float)


def classes(y, count):
    return np.searchsorted(np.quantile(y, np.arange(1, count) / count), y)


def sets(library=wb, rows=400):
    training = library.Dataset(*table(rows), free_raw_data=False)
    return training, library.Dataset(*table(rows // 2, seed=1), reference=training, free_raw_data=False)


def fit(rounds=5, **params):
    return wb.train({**QUIET, **params}, wb.Dataset(*table()), rounds)


def trees_text(booster):
    """The trees of the model file, without the parameters after them."""
    text = booster.model_to_string()
    return text[text.index("Tree=0") : text.index("end of trees")]


def squared_error(scores, dataset):
    return scores - dataset.get_label(), np.ones_like(scores)
