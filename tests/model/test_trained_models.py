"""Models that waveboost trains itself, through the public API."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.lightgbm_models import KINDS, awkward_features, features, lightgbm, signal

import waveboost

BASE = {"device_type": "cpu", "verbosity": -1, "min_data_in_leaf": 3}


def fit(X, y, **params):
    return waveboost.train({**BASE, **params}, waveboost.Dataset(X, y), 6)


@pytest.mark.parametrize("kind", KINDS)
def test_lightgbm_predicts_and_explains_our_models_as_we_do(kind):
    X, other = features(800), awkward_features(150)
    y = np.digitize(signal(X), [0.5, 1.5][: KINDS[kind].get("num_class", 2) - 1])
    booster = fit(X, y, **KINDS[kind])
    theirs = lightgbm.Booster(model_str=booster.model_to_string())
    assert_array_equal(booster.predict(other, raw_score=True), theirs.predict(other, raw_score=True))
    for options in ({}, {"pred_contrib": True}):
        assert_allclose(
            booster.predict(other, **options), theirs.predict(other, **options), rtol=0, atol=1e-9
        )
    again = waveboost.Booster(model_str=booster.model_to_string())
    assert again.model_to_string() == booster.model_to_string()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("kind", ["numeric", "categories", "zero_as_missing", "no_missing"])
def test_predictions_are_the_training_scores_to_the_bit(kind, dtype):
    def remember(scores, data):
        seen.append(scores.copy())
        return "nothing", 0.0, False

    X, seen = features(800).astype(dtype), []
    data = waveboost.Dataset(X, signal(X))
    booster = waveboost.train({**BASE, **KINDS[kind]}, data, 6, valid_sets=[data], feval=remember)
    assert_array_equal(booster.predict(X), seen[-1])


def test_the_text_does_not_depend_on_the_machine(device):
    X = features(300)
    text = fit(X, signal(X), num_threads=1, num_leaves=5).model_to_string()
    assert fit(X, signal(X), device_type=device, num_threads=2, num_leaves=5).model_to_string() == text


def test_saving_says_how_lightgbm_needs_large_category_ids(tmp_path, capsys):
    ids = 2**40 + np.arange(400) % 4
    X, path = pd.DataFrame({"shop": ids}), tmp_path / "model.txt"
    booster = fit(X, ids % 2, categorical_feature=["shop"], verbosity=0).save_model(path)
    assert "pass 'shop' as pandas `category` columns" in capsys.readouterr().out
    assert_array_equal(lightgbm.Booster(model_file=path).predict(X.astype("category")), booster.predict(X))


def test_saving_the_folds_says_so_once(tmp_path, capsys):
    ids = 2**40 + np.arange(400) % 4
    data = waveboost.Dataset(pd.DataFrame({"shop": ids}), ids % 2, categorical_feature=["shop"])
    result = waveboost.cv({**BASE, "verbosity": 0}, data, 2, nfold=2, return_cvbooster=True)
    result["cvbooster"].save_model(tmp_path / "folds.json")
    assert capsys.readouterr().out.count("pass 'shop' as pandas `category` columns") == 1
