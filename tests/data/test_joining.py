"""`Dataset.add_features_from` trains as one table of both Datasets' columns does."""

import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal
from support.api_samples import QUIET, table, trees_text
from support.thread_ranks import on_ranks

import waveboost as wb
from waveboost.ranks import cluster

X, y = table()
X[X > 1.5] = 0
FRAME = pd.DataFrame({"a": X[:, 0], "kind": pd.Categorical(np.where(y > 0, "up", "down")), "c": X[:, 2]})
FORMS = {
    "array": np.asarray,
    "sparse": scipy.sparse.csc_matrix,
    "pandas": lambda values: pd.DataFrame(values, index=np.arange(len(values))[::-1]),
    "polars": lambda values: pytest.importorskip("polars").DataFrame(values),
}


def trees(dataset, **params):
    return trees_text(wb.train({**QUIET, **params}, dataset, 3))


def only_bins(dataset):
    trees(dataset)
    return dataset


@pytest.mark.parametrize("state", ["raw", "kept", "bins"])
@pytest.mark.parametrize("right", FORMS)
@pytest.mark.parametrize("left", FORMS)
def test_any_two_containers(left, right, state):
    parts = FORMS[left](X[:, 2:]), FORMS[right](X[:, :2])
    first, second = (wb.Dataset(part, y, free_raw_data=state != "kept") for part in parts)
    assert first.add_features_from(only_bins(second) if state == "bins" else second) is first
    whole = X[:, [2, 3, 0, 1]]
    assert trees(pickle.loads(pickle.dumps(first))) == trees(wb.Dataset(whole, y))
    if state == "kept":
        data = first.get_data()
        assert type(data) is type(parts[0])
        assert_array_equal(data.toarray() if left == "sparse" else data, whole)


@pytest.mark.parametrize("prepare", [wb.Dataset.construct, only_bins])
@pytest.mark.parametrize("convert", [pd.DataFrame, pa.table])
def test_categories_and_validation_sets(prepare, convert, device):
    left, right = FRAME[["c"]], convert(FRAME[["a", "kind"]])
    training, others = prepare(wb.Dataset(left, y)), prepare(wb.Dataset(right, y))
    validation = training.create_valid(left, y).construct()
    training.add_features_from(others)
    validation.add_features_from(others.create_valid(right).construct())
    booster = wb.train({**QUIET, "device_type": device}, training, 3, [validation])
    assert trees_text(booster) == trees(wb.Dataset(FRAME[["c", "a", "kind"]], y))
    assert booster.best_score["valid_0"]["l2"] == pytest.approx(np.mean((booster.predict(FRAME) - y) ** 2))


@pytest.mark.parametrize("prepare", [wb.Dataset.construct, only_bins])
def test_each_side_keeps_its_bins_and_declared_categories(prepare):
    wide = np.c_[np.arange(400), np.digitize(y, [-1, 0, 1])]
    params = {"max_bin": 300, "min_data_in_bin": 1}
    left = wb.Dataset(scipy.sparse.csr_array(X[:, :1]), y, params={**params, "max_bin": 5}).construct()
    left.add_features_from(prepare(wb.Dataset(wide, y, categorical_feature=[1], params=params)))
    assert left.feature_name == ["Column_0", "D2_Column_0", "Column_1"]
    by_feature = {"max_bin_by_feature": [5, 300, 300], "min_data_in_bin": 1}
    whole = wb.Dataset(np.c_[X[:, :1], wide], y, categorical_feature=[2], params=by_feature)
    assert trees(left, min_data_in_leaf=25) == trees(whole, min_data_in_leaf=25)


@pytest.mark.parametrize("prepare", [wb.Dataset.construct, only_bins])
def test_subsets_join_and_a_join_has_subsets(prepare):
    rows = np.arange(0, 400, 2)
    left, right = (prepare(wb.Dataset(part, y)) for part in (X[:, :2], X[:, 2:]))
    wanted = trees(wb.Dataset(X, y).subset(rows))
    assert trees(left.subset(rows).add_features_from(right.subset(rows))) == wanted
    assert trees(left.add_features_from(right).subset(rows)) == wanted


@pytest.mark.parametrize("form", ["array", "sparse"])
def test_the_values_for_linear_trees_are_joined_too(form):
    left, right = wb.Dataset(X[:, 1:], y), wb.Dataset(FORMS[form](X[:, :1]), y)
    trees(left, linear_tree=True), trees(right, linear_tree=True)
    wanted = trees(wb.Dataset(X[:, [1, 2, 3, 0]], y), linear_tree=True)
    assert trees(left.add_features_from(right), linear_tree=True) == wanted


def test_each_rank_joins_its_own_rows():
    def fit(backend, host):
        rows = [slice(0, 150), slice(150, 150), slice(150, 400)][host.rank]
        with cluster.joined(cluster.Cluster(host)):
            left = wb.Dataset(FRAME[["a"]][rows], y[rows]).construct()
            return trees(left.add_features_from(wb.Dataset(FRAME[["kind", "c"]][rows]).construct()))

    assert on_ranks(3, fit) == [trees(wb.Dataset(FRAME, y))] * 3


def test_a_refused_join_changes_nothing():
    dataset = wb.Dataset(X, y)
    with pytest.raises(wb.InputError, match="99 rows"):
        dataset.add_features_from(wb.Dataset(X[:99]))
    with pytest.raises(TypeError, match="must be a Dataset"):
        dataset.add_features_from(X)
    assert dataset.num_feature() == 4
