"""Fits that compete for the interpreter share the bins of equal tables, and of no others."""

import gc
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta, timezone
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest

import waveboost as lgb
from waveboost.backends.cuda.runtime.turns import Turns
from waveboost.data import sharing, store

PARAMS = {"verbose": -1, "num_leaves": 4, "min_data_per_group": 5, "cat_smooth": 1}


def table():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "size": rng.normal(size=300),
            "count": pd.array(rng.integers(4, size=300), "Int64"),
            "colour": pd.Categorical.from_codes(rng.integers(3, size=300), ["red", "green", "blue"]),
            "rare": np.arange(300) < 30,
        }
    )
    return frame, frame["size"] + frame["colour"].cat.codes + 5 * frame["rare"] + frame["count"] % 2


def fit(device, X, y, params=(), valid=None, **options):
    """The model's text and its metrics, and then the two Datasets."""
    train, history = lgb.Dataset(X, y, **options), {}
    sets = train, train.create_valid(X[:100] if valid is None else valid, y[:100])
    params = PARAMS | dict(params) | {"device_type": device}
    booster = lgb.train(params, train, 3, sets[1:], evals_result=history)
    return (booster.model_to_string(), history), *sets


def share(first, second):
    return [
        one._contents.store is other._contents.store for one, other in zip(first[1:], second[1:], strict=True)
    ]


@pytest.fixture(autouse=True)
def contended(monkeypatch):
    monkeypatch.setattr(Turns, "is_contended", True)
    gc.collect()


@pytest.mark.parametrize("form", ["frame", "array"])
def test_equal_tables_share_their_bins_whatever_the_labels(cuda, form):
    X, y = table()
    X = X if form == "frame" else X.drop(columns="colour").to_numpy(float)
    first, second = fit(cuda, X, y), fit(cuda, X.copy(order="K") if form == "array" else X.copy(), -y)
    assert share(first, second) == [True, True]
    assert second[0] == fit("cpu", X, -y)[0] != first[0]


def without_a_count(X):
    X["count"] = X["count"].mask(X["count"] == 0)  # The numbers beneath the mask stay the same.


CHANGES = {
    "one value": (lambda X: X.__setitem__("size", X["size"].mask(X.index == 0, 9.0)), {}, {}),
    "missing values": (without_a_count, {}, {}),
    "names of categories": (
        lambda X: X.__setitem__("colour", X["colour"].cat.rename_categories(str.upper)),
        {},
        {},
    ),
    "order of categories": (lambda X: X.__setitem__("colour", X["colour"].cat.as_ordered()), {}, {}),
    "names of columns": (lambda X: setattr(X, "columns", X.columns.str.upper()), {}, {}),
    "max_bin": (id, {"max_bin": 7}, {}),
    "min_data_in_leaf": (id, {"min_data_in_leaf": 40}, {}),
    "feature_name": (id, {}, {"feature_name": list("abcd")}),
    "categorical_feature": (id, {}, {"categorical_feature": ["count", "colour"]}),
    "categorical_feature in params": (id, {"categorical_feature": [1, 2]}, {}),
    "linear_tree": (id, {"linear_tree": True}, {}),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_table_that_differs_gets_its_own_bins(cuda, name):
    (X, y), (change, params, options) = table(), CHANGES[name]
    first = fit(cuda, X, y)
    change(X)
    second = fit(cuda, X, y, params, **options)
    assert share(first, second) == [False, False]
    assert second[0] == fit("cpu", X, y, params, **options)[0]


def test_a_validation_set_does_not_pass_on_the_bins_of_its_reference(cuda):
    X, y = table()
    first, second = fit(cuda, X, y), fit(cuda, X[:100], y[:100])
    assert second[0] == fit("cpu", X[:100], y[:100])[0] != first[0]


@pytest.mark.parametrize("value", [[1], datetime.max.replace(tzinfo=timezone(-timedelta(hours=5)))])
def test_a_validation_set_may_have_a_further_column_of_any_type(cuda, value):
    X, y = table()
    valid = X[:100].assign(notes=pd.Series([value] * 100, dtype=object))
    assert fit(cuda, X, y, valid=valid)[0] == fit("cpu", X, y)[0]


def test_polars_text_is_shared(cuda):
    polars = pytest.importorskip("polars")
    X, y = polars.DataFrame({"word": [f"w{row % 20}" for row in range(300)]}), table()[1]
    assert share(fit(cuda, X, y), fit(cuda, X, y)) == [True, True]


def test_every_fit_gets_its_warnings(cuda, capsys):
    X, y = table()
    X, options = X.assign(count=np.arange(300) % 4 - 1), {"categorical_feature": ["count", "colour"]}
    quiet, loud = (fit(cuda, X, y, {"verbose": verbose}, **options) for verbose in (-1, 0))
    assert "'count' has negative values" in capsys.readouterr().out and share(quiet, loud) == [False, False]


def test_an_interrupted_fit_offers_nothing(cuda, monkeypatch):
    X, y = table()
    X, params = X.drop(columns="colour").to_numpy(float), PARAMS | {"device_type": cuda}
    edited = X.copy(order="K")
    dataset = lgb.Dataset(edited, y)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(store, "bin_rows", Mock(side_effect=KeyboardInterrupt))
        lgb.train(params, dataset, 1)
    edited[:, 0] *= -1
    lgb.train(params, dataset, 1)
    assert fit(cuda, X, y)[0] == fit("cpu", X, y)[0]


def test_forced_bins_are_read_for_each_fit(cuda, tmp_path):
    (X, y), path, fits = table(), tmp_path / "bins.json", []
    for edge in 0.1, 0.7:
        path.write_text(f'[{{"feature": 0, "bin_upper_bound": [{edge}]}}]')
        params = {"forcedbins_filename": str(path), "max_bin": 4}
        fits.append(fit(cuda, X, y, params))
        assert fits[-1][0] == fit("cpu", X, y, params)[0]
    assert fits[0][0] != fits[1][0]


def test_a_fit_by_itself_shares_nothing(cuda, monkeypatch):
    monkeypatch.setattr(Turns, "is_contended", False)
    assert share(fit(cuda, *table()), fit(cuda, *table())) == [False, False]


def test_shared_bins_go_with_their_last_dataset(cuda):
    fits = [fit(cuda, *table()) for _ in range(2)]
    assert (len(sharing._binnings), len(sharing._stores)) == (1, 2)
    fits.clear()
    assert not sharing._binnings and not sharing._stores


@pytest.mark.gpu
def test_a_search_in_threads_gives_the_models_of_the_cpu():
    X, y = table()
    trials = [{"num_leaves": 2 + at % 5, "min_data_in_leaf": 10 + at % 3 * 15} for at in range(24)]
    with ThreadPoolExecutor(8) as pool:
        models = list(pool.map(lambda params: fit("cuda", X, y, params)[0], trials))
    assert models == [fit("cpu", X, y, params)[0] for params in trials]
