import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from support.lightgbm_models import (
    KINDS,
    awkward_features,
    chain,
    lightgbm,
    loaded,
    model_of,
    predict,
    trained,
)

from waveboost.backends.cuda import explanation
from waveboost.errors import InputError
from waveboost.model.writing import model_text
from waveboost.prediction import dispatch


def random_chain(splits, feature_count, seed=0):
    rng = np.random.default_rng(seed)
    tree = chain(
        rng.integers(0, feature_count, splits), rng.normal(size=splits) - 2, rng.normal(size=splits + 1)
    )
    return model_of([tree], feature_count), rng.normal(size=(35, feature_count))


def expected_output(tree, row, known, node=0):
    if node < 0:
        return tree.leaf_value[~node]
    children = tree.left_child[node], tree.right_child[node]
    feature = tree.split_feature[node]
    if feature in known:
        return expected_output(tree, row, known, children[int(row[feature] > tree.threshold[node])])
    counts = [tree.internal_count[child] if child >= 0 else tree.leaf_count[~child] for child in children]
    return np.average([expected_output(tree, row, known, child) for child in children], weights=counts)


@pytest.mark.parametrize("kind", KINDS)
def test_contributions_equal_lightgbms_with_the_same_bits_everywhere(kind, device):
    booster, X = trained(kind), awkward_features(70)
    model = loaded(booster)
    result = predict(model, X, "contribution", device)
    assert_allclose(result, booster.predict(X, pred_contrib=True), rtol=0, atol=1e-11, strict=True)
    assert_array_equal(result, predict(model, X, "contribution", threads=1))
    assert_array_equal(result[9:10], predict(model, X[9:10], "contribution", device))


def test_contributions_are_shapley_values_by_definition():
    count = 5
    model, X = random_chain(14, count)
    for row, result in zip(X[:4] - 1, predict(model, X[:4] - 1, "contribution"), strict=True):
        want = np.zeros(count)
        for feature, size in itertools.product(range(count), repeat=2):
            for known in itertools.combinations(set(range(count)) - {feature}, size):
                gain = expected_output(model.trees[0], row, {*known, feature})
                gain -= expected_output(model.trees[0], row, known)
                want[feature] += gain / (count * math.comb(count - 1, size))
        assert_allclose(result[:-1], want, rtol=0, atol=1e-13)


def test_paths_with_many_features_take_several_passes(device):
    model, X = random_chain(30, 60)
    result = predict(model, X, "contribution", device)
    want = lightgbm.Booster(model_str=model_text(model)).predict(X, pred_contrib=True)
    assert_allclose(result, want, rtol=0, atol=1e-8)
    assert_array_equal(result, predict(model, X, "contribution"))


def test_contributions_add_up_at_any_depth(device):
    model, X = random_chain(1500, 150)
    X = np.abs(X[:3]) + np.array([[0], [1], [9]])
    result = predict(model, X, "contribution", device)
    assert_allclose(result.sum(axis=1), predict(model, X), rtol=0, atol=1e-11)
    assert_array_equal(result, predict(model, X, "contribution"))


@pytest.mark.parametrize("offset, scale", [(1e9, 1), (0, 1e-200), (0, 1e200)])
def test_precision_follows_the_range_of_the_leaves(offset, scale):
    model, X = random_chain(12, 4)
    (tree,) = model.trees
    moved = model.with_trees([replace(tree, leaf_value=offset + scale * tree.leaf_value)])
    want = predict(model, X, "contribution")[:, :-1]
    assert_allclose(
        predict(moved, X, "contribution")[:, :-1] / scale, want, rtol=0, atol=1e-13 + offset * 1e-15
    )


@pytest.mark.parametrize("sparse", [scipy.sparse.csr_matrix, scipy.sparse.csc_matrix])
@pytest.mark.parametrize("kind", ["zero_as_missing", "multiclass"])
def test_sparse_rows_give_sparse_contributions(kind, sparse, device, monkeypatch):
    monkeypatch.setattr(dispatch, "CHUNK_RESULTS", 250)
    booster, X = trained(kind), sparse(awkward_features(40))
    results, wanted = (
        predict(loaded(booster), X, "contribution", device),
        booster.predict(X, pred_contrib=True),
    )
    assert type(results) is type(wanted)
    for result, want in zip(results, wanted, strict=True) if kind == "multiclass" else [(results, wanted)]:
        assert type(result) is type(want)
        assert_allclose(result.toarray(), want.toarray(), rtol=0, atol=1e-11)


def test_a_very_wide_sparse_table_stays_sparse(device):
    width = 3_000_000
    model = model_of([chain([5, width - 1], [0.5, 0.5], [1, 2, 4])], width)
    X = scipy.sparse.csr_matrix(([1.0, 1.0, 1.0], ([0, 0, 1], [5, width - 1, 5])), (2000, width))
    result = predict(model, X, "contribution", device)
    assert set(result.indices) == {5, width - 1, width}
    assert_allclose(result.sum(axis=1).A1, [4, 2, *[1] * 1998], rtol=0, atol=1e-13)
    assert_array_equal(predict(model, X, "raw", device), [4, 2, *[1] * 1998])


def test_little_gpu_memory_means_more_batches(cuda, monkeypatch):
    monkeypatch.setattr(explanation, "BATCH_BYTES", 1)
    model, X = loaded(trained("multiclass")).rounds(0, 2), awkward_features(75)
    assert_array_equal(predict(model, X, "contribution", cuda), predict(model, X, "contribution"))


def test_leaves_without_training_rows(device):
    tree = replace(
        chain([0, 1, 0], [0, 0, 1], [1, 2, 4, 8]),
        leaf_count=np.array([3, 5, 0, 0]),
        internal_count=np.array([8, 5, 0]),
    )
    X = np.array([[-1.0, 0], [0.5, 1], [2, 1], [2, -1]])
    result = predict(model_of([tree], 2), X, "contribution", device)
    assert_allclose(result.sum(axis=1), [1, 4, 8, 2], rtol=0, atol=1e-13)


def test_a_model_without_counts_cannot_be_explained():
    tree = replace(chain([0], [0], [1, 2]), leaf_count=np.zeros(2, np.int64))
    with pytest.raises(InputError, match="row counts, which tree 0"):
        predict(model_of([tree], 1), np.zeros((1, 1)), "contribution")
