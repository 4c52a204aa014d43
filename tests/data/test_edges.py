import re

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal
from support.binned import CPU, assert_same_layout, awkward_table, bin_matrix, expected_bins, shard_of

from waveboost.data.bin_finding import sample_rows
from waveboost.dataset import Dataset
from waveboost.parameters import resolve
from waveboost.structs.rows import Missing

SETTINGS = [
    {},
    {"max_bin": 2},
    {"max_bin": 3},
    {"max_bin": 16, "min_data_in_bin": 1},
    {"max_bin": 63, "min_data_in_bin": 40},
    {"max_bin": 1000},
    {"max_bin": 65_535, "min_data_in_bin": 1},
    {"use_missing": False},
    {"zero_as_missing": True},
    {"feature_pre_filter": False},
    {"min_data_in_leaf": 150},
    {"max_bin_by_feature": [2, 5, 300, 4, 17, 90, 255, 8] * 2},
]


def lightgbm_bins(X, params, tmp_path, categorical="auto"):
    """LightGBM's own bin for each cell, and its number of bins for each feature."""
    lightgbm = pytest.importorskip("lightgbm")
    params = {"verbose": -1, "num_threads": 1, "enable_bundle": False, "is_enable_sparse": False, **params}
    dataset = lightgbm.Dataset(
        X, np.zeros(len(X)), params=params, categorical_feature=categorical
    ).construct()
    dataset._dump_text(tmp_path / "dump.txt")
    lines = (tmp_path / "dump.txt").read_text().splitlines()[-len(X) :]
    cells = np.array([re.findall(r"\w+", line.replace("NA", "0")) for line in lines], np.int64)
    return cells, [dataset.feature_num_bin(feature) for feature in range(X.shape[1])]


@pytest.mark.parametrize("params", SETTINGS, ids=str)
@pytest.mark.parametrize("count", [37, 3000])
def test_numbers_fall_in_lightgbms_bins(count, params, tmp_path):
    X = awkward_table(count, seed=count)
    cells, counts = lightgbm_bins(X, params, tmp_path)
    dataset = Dataset(X)
    rows = shard_of(dataset, **params).rows
    assert [dataset.feature_num_bin(feature) for feature in range(X.shape[1])] == counts
    assert_array_equal(bin_matrix(rows), cells[:, rows.layout.used])


@pytest.mark.parametrize("params", [{}, {"max_bin": 4}, {"min_data_in_bin": 30}], ids=str)
def test_categories_fall_in_lightgbms_bins(params, tmp_path):
    rng = np.random.default_rng(0)
    columns = [rng.integers(0, 4, 6000), rng.integers(0, 900, 6000), rng.zipf(1.6, 6000) % 3000]
    columns += [rng.integers(-2, 7, 6000), rng.integers(5, 8, 6000) + 0.5, rng.random(6000) < 0.004]
    X = np.column_stack(columns).astype(np.float64)
    X[::9, 2] = np.nan
    features = list(range(X.shape[1]))
    cells, counts = lightgbm_bins(X, params, tmp_path, features)
    dataset = Dataset(X, categorical_feature=features)
    rows = shard_of(dataset, **params).rows
    assert [dataset.feature_num_bin(feature) for feature in features] == counts
    assert_array_equal(bin_matrix(rows), cells[:, rows.layout.used])


def test_edges_are_lightgbms_thresholds_to_the_last_bit():
    lightgbm = pytest.importorskip("lightgbm")
    X = awkward_table(2000)
    params = {"verbose": -1, "num_threads": 1, "num_leaves": 63}
    y = np.random.default_rng(0).normal(size=len(X))
    splits = (
        lightgbm.train(params, lightgbm.Dataset(X, y), 10).trees_to_dataframe().dropna(subset="threshold")
    )
    layout = shard_of(X).rows.layout
    assert len(splits) > 300
    for name, threshold in zip(splits["split_feature"], splits["threshold"], strict=True):
        assert threshold in np.minimum(layout.features[int(name.removeprefix("Column_"))].edges, 1e300)


@pytest.mark.parametrize("params", SETTINGS[:9], ids=str)
def test_the_gpu_places_the_same_edges(cuda_backend, params):
    for dtype in (np.float32, np.float64):
        X = awkward_table(900, seed=1, dtype=dtype)
        assert_same_layout(shard_of(X, cuda_backend, **params).rows.layout, shard_of(X, **params).rows.layout)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_segments_are_sorted_with_nan_last(backend, dtype):
    rng = np.random.default_rng(0)
    starts = np.cumsum([0, 0, 1, 2, 33, 4096, 4097, 9001])
    values = (rng.normal(size=starts[-1]) * 10.0 ** rng.integers(-30, 30, starts[-1])).astype(dtype)
    special = rng.random(len(values)) < 0.2
    values[special] = rng.choice([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0], special.sum())
    placed = backend.upload(values)
    backend.edges.sort_segments(placed, starts)
    expected = np.concatenate([np.sort(segment) for segment in np.split(values, starts[1:-1])])
    assert_array_equal(backend.download(placed), expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_extreme_and_adjacent_values_get_their_own_bins(backend, dtype):
    largest, one = np.finfo(dtype).max, dtype(1)
    after_one = np.nextafter(one, largest)
    distinct = [
        -np.inf,
        -largest,
        -1,
        0,
        one,
        after_one,
        np.nextafter(after_one, largest),
        largest,
        np.inf,
        np.nan,
    ]
    X = np.repeat(np.array(distinct, dtype), 20).reshape(-1, 1)
    rows = shard_of(X, backend).rows
    assert_array_equal(bin_matrix(rows, backend)[::20, 0], np.arange(len(distinct)))
    assert_array_equal(bin_matrix(rows, backend), expected_bins(X, rows.layout))
    assert rows.layout.features[0].missing == Missing.NAN


def test_sparse_and_dense_tables_get_the_same_layout(backend):
    X = awkward_table(700)
    for params in ({}, {"zero_as_missing": True}, {"categorical_feature": [3, 6, 11]}):
        sparse = shard_of(scipy.sparse.csr_array(X), backend, **params).rows
        assert_same_layout(sparse.layout, shard_of(X, **params).rows.layout)


def test_the_sample_is_spread_over_all_rows_and_follows_its_seed():
    config = resolve({"bin_construct_sample_cnt": 1000})
    rows = sample_rows(config, [10**12], 0)
    assert_array_equal(rows // 10**9, np.arange(1000))
    assert 400 < np.count_nonzero(rows % 2) < 600
    other = sample_rows(resolve({"bin_construct_sample_cnt": 1000, "data_random_seed": 2}), [10**12], 0)
    assert not np.any(rows == other)


def test_edges_come_from_the_sample_in_blocks_of_features(backend, monkeypatch):
    X, params = awkward_table(2000), {"bin_construct_sample_cnt": 300, "feature_pre_filter": False}
    params["categorical_feature"] = [3, 11]
    expected = shard_of(X[sample_rows(resolve(params), [len(X)], 0)], CPU, **params).rows.layout
    monkeypatch.setattr(type(backend.edges), "sample_bytes", 5 * 300 * 8)
    for data in (X, np.asfortranarray(X)):
        assert_same_layout(shard_of(data, backend, **params).rows.layout, expected)


@pytest.mark.parametrize("distinct", [1, 40, 1019, 1020, 9000])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_cpu_sorts_a_long_column_of_any_number_of_values(distinct, dtype):
    random = np.random.default_rng(0)
    choices = np.append(random.normal(size=distinct), [0.0, -0.0, np.nan, -np.nan, -np.inf]).astype(dtype)
    values = random.permutation(np.resize(choices, 10_000))
    wanted = np.sort(values)
    CPU.edges.sort_segments(values, np.array([0, len(values)]))
    assert_array_equal(values, wanted)
