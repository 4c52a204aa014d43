"""The CPU's ways of laying out, summing, keeping and searching histograms."""

import numpy as np
import pytest
import scipy.sparse
from support.training_cases import assert_same_run, boost, train_on, trainer_for

from waveboost.backends import open_backend

PARAMS = {"objective": "regression", "num_leaves": 24, "max_bin": 400, "verbosity": -1}
LEVELS = [2] * 11 + [3, 5, 16, 16, 7, 15, 17, 390] + [40] * 30


def mixed_table(rows):
    """Mostly zeros, in features that share lanes, that fill one, and that are too wide for one."""
    rng = np.random.default_rng(rows)
    levels = rng.permutation(LEVELS)
    X = rng.integers(1, levels, (rows, len(levels))) * (rng.random((rows, len(levels))) < 0.1)
    return X.astype(np.float32), X / levels @ rng.normal(size=len(levels)) + 0.1 * rng.normal(size=rows)


@pytest.mark.parametrize(
    ("rows", "params"),
    [
        (20_000, {"gradient_bits": 16, "feature_fraction": 0.5}),
        (20_000, {"gradient_bits": 32}),
        (140_000, {"gradient_bits": 16}),
    ],
)
def test_strips_sum_to_what_sparse_rows_do(rows, params):
    X, y = mixed_table(rows)
    for threads in (1, 5):
        with open_backend("cpu", threads=6 - threads) as backend:
            trainer = trainer_for({"data": scipy.sparse.csr_array(X), "label": y}, PARAMS | params, backend)
            assert trainer.shards[0][0].rows.sparse is not None
            expected = boost(trainer, 3)
        assert_same_run(train_on("cpu", {"data": X, "label": y}, PARAMS | params, threads=threads), expected)


@pytest.mark.parametrize("pool_size", [0.001, 0.2, 0.4])
def test_a_pool_that_evicts_waiting_nodes_changes_nothing(pool_size):
    table, params = dict(zip(("data", "label"), mixed_table(5000), strict=True)), PARAMS | {"num_leaves": 90}
    small = train_on("cpu", table, params | {"histogram_pool_size": pool_size})
    assert_same_run(small, train_on("cpu", table, params))


@pytest.mark.parametrize("mean", [0.3, 2.5])
def test_negative_hessians_give_the_trees_of_cuda(cuda, mean):
    """The CPU's fastest search needs running sums that only rise."""
    rng = np.random.default_rng(0)
    X = np.where(rng.random((2000, 4)) < 0.05, np.nan, rng.normal(size=(2000, 4)))
    derivatives = rng.normal(size=(2, 1, 2000)).astype(np.float32) + np.float32([[[0]], [[mean]]])
    runs = []
    for device in (cuda, "cpu"):
        with open_backend(device) as backend:
            trainer = trainer_for({"data": X, "label": np.zeros(2000)}, PARAMS, backend)
            trainer.update(*map(backend.upload, derivatives))
            runs.append(boost(trainer, 0))
    assert runs[0][0][0].num_leaves > 8
    assert_same_run(*runs)
