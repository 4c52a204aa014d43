import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.lightgbm_models import (
    CATEGORY,
    KINDS,
    chain,
    features,
    lightgbm,
    loaded,
    model_of,
    predict,
    trained,
)

from waveboost.errors import InputError
from waveboost.model.dump import dump_model, trees_to_dataframe
from waveboost.model.model import new_model
from waveboost.model.writing import model_text
from waveboost.parameters import resolve
from waveboost.structs.rows import BinLayout, FeatureBins, Missing
from waveboost.structs.schema import Schema

LAYOUT = BinLayout(
    (
        FeatureBins(np.array([0.5, np.inf]), None, Missing.NONE, -np.inf, 2.5),
        FeatureBins(None, np.array([3, 0]), Missing.NAN, 0, 3),
        FeatureBins(np.array([np.inf]), None, Missing.NONE, 1, 1),
    )
)
SCHEMA = Schema(("a", "b", "c"), (1,))


def reloaded(kind):
    """Our model and LightGBM's from one text: LightGBM rounds some numbers when it writes them."""
    text = model_text(loaded(trained(kind)))
    return loaded(trained(kind)), lightgbm.Booster(model_str=text)


def assert_close(ours, theirs):
    if isinstance(theirs, dict):
        assert list(ours) == list(theirs)
        ours, theirs = list(ours.values()), list(theirs.values())
    if isinstance(theirs, list):
        for pair in zip(ours, theirs, strict=True):
            assert_close(*pair)
    else:
        assert ours == (pytest.approx(theirs, rel=1e-6) if isinstance(ours, float) else theirs)


@pytest.mark.parametrize("kind", KINDS)
def test_the_dump_is_lightgbms(kind):
    model, booster = reloaded(kind)
    assert_close(json.loads(json.dumps(dump_model(model), allow_nan=False)), booster.dump_model())


def test_the_hook_sees_what_json_would_show_it():
    def hook(entry):
        return {**entry, "keys": len(entry)}

    model, booster = reloaded("categories")
    ours, theirs = (
        dump_model(model, "gain", hook),
        booster.dump_model(importance_type="gain", object_hook=hook),
    )
    assert_close(ours, theirs)


@pytest.mark.parametrize("kind", ["numeric", "multiclass", "lone_leaf"])
def test_the_frame_is_lightgbms(kind):
    model, booster = reloaded(kind)
    ours, theirs = trees_to_dataframe(model), booster.trees_to_dataframe()
    if kind == "lone_leaf":
        theirs["count"] = 1200
    pd.testing.assert_frame_equal(ours, theirs, check_dtype=False, rtol=1e-6)


def test_a_deep_tree_needs_no_recursion():
    model = model_of([chain(np.zeros(5000), np.arange(5000), np.arange(5001))], 1)
    node = dump_model(model)["tree_info"][0]["tree_structure"]
    while "right_child" in node:
        node = node["right_child"]
    assert node["leaf_value"] == 5000
    assert trees_to_dataframe(model)["node_depth"].max() == 5001


@pytest.mark.parametrize("kind", ["multiclass", "lone_leaf"])
def test_importances_and_bounds(kind):
    model, booster = reloaded(kind)
    assert_array_equal(model.importances(), booster.feature_importance(), strict=True)
    gains = booster.feature_importance("gain", iteration=2)
    assert_allclose(model.rounds(0, 2).importances("gain"), gains, rtol=1e-6, strict=True)
    assert model.bounds() == (booster.lower_bound(), booster.upper_bound())


def test_split_values():
    model, booster = reloaded("categories")
    for ours, theirs in zip(
        np.histogram(model.split_values("Column_0"), 5), booster.get_split_value_histogram(0, 5), strict=True
    ):
        assert_array_equal(ours, theirs)


def test_changing_a_leaf_makes_another_model():
    model, X = loaded(trained("numeric")), features(200)
    before, leaves = predict(model, X), predict(model, X, "leaf")[:, 2]
    changed = model.with_leaf_output(2, leaves[0], model.leaf_output(2, leaves[0]) + 10)
    assert_allclose(predict(changed, X) - before, 10 * (leaves == leaves[0]), atol=1e-12)
    assert_array_equal(predict(model, X), before)


def test_shuffling_moves_whole_rounds_within_its_range():
    model = loaded(trained("multiclass"))
    order = np.reshape(
        [list(map(id, model.trees)).index(id(tree)) for tree in model.shuffled(1, 5).trees], (6, 3)
    )
    assert_array_equal(order - order[:, :1], [[0, 1, 2]] * 6)
    rounds = list(order[:, 0] // 3)
    assert (rounds[0], rounds[5]) == (0, 5) and rounds != sorted(rounds) == list(range(6))


@pytest.mark.parametrize(
    "misuse, cause",
    [
        (lambda model: model.importances("cover"), "importance_type"),
        (lambda model: model.leaf_output(99, 0), "tree_id"),
        (lambda model: model.leaf_output(0, -1), "leaf_id"),
        (lambda model: model.with_leaf_output(0, 0, np.nan), "finite"),
        (lambda model: model.rounds(0, 1.5), "num_iteration"),
        (lambda model: model.split_values("absent"), "absent"),
        (lambda model: model.split_values(CATEGORY), "categorical"),
        (lambda model: trees_to_dataframe(model.with_trees([])), "no trees"),
    ],
)
def test_misuse_is_named(misuse, cause):
    with pytest.raises(InputError, match=cause):
        misuse(loaded(trained("categories")))


def test_a_new_model_and_its_continuation():
    stump = chain([0], [0.5], [1, 2])
    model = new_model(resolve({"objective": "binary"}), SCHEMA, LAYOUT, [stump])
    assert model.feature_infos == ("[-inf:2.5]", "-1:3:0", "none")
    longer = model.extended(resolve({"objective": "binary", "learning_rate": 0.3}), LAYOUT, [stump])
    assert (longer.round_count, longer.parameters["learning_rate"]) == (2, 0.3)
    booster = lightgbm.Booster(model_str=model_text(longer))
    assert_allclose(booster.predict(np.ones((1, 3))), 1 / (1 + np.exp(-4)))
    assert_close(dump_model(longer)["feature_infos"], booster.dump_model()["feature_infos"])


@pytest.mark.parametrize(
    "params, layout, cause",
    [
        ({"objective": "multiclass", "num_class": 3}, LAYOUT, "num_class"),
        ({"boosting": "rf", "feature_fraction": 0.5}, LAYOUT, "rf"),
        ({}, BinLayout(LAYOUT.features[:2]), "3 features"),
    ],
)
def test_a_continuation_must_fit(params, layout, cause):
    model = new_model(resolve({}), SCHEMA, LAYOUT, [chain([0], [0.5], [1, 2])])
    with pytest.raises(InputError, match=cause):
        model.extended(resolve(params), layout, [])
