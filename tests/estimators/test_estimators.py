import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.datasets import make_regression
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from support.api_samples import QUIET, classes, fit, table, trees_text

import waveboost as wb

X, y = table()
VALID_X, VALID_Y = table(200, seed=1)

_ROWS_COUNT = "Bins and min_child_samples count rows, so a weight of 2 differs from a repeated row."
EXPECTED_FAILURES = {
    "check_no_attributes_set_in_init": "Parameters in **kwargs become attributes too, as in LightGBM.",
    "check_sample_weight_equivalence_on_dense_data": _ROWS_COUNT,
    "check_sample_weight_equivalence_on_sparse_data": _ROWS_COUNT,
}
CHECKED = {**QUIET, "n_estimators": 10, "learning_rate": 0.3, "min_child_samples": 2}


@parametrize_with_checks(
    [wb.LGBMRegressor(**CHECKED), wb.LGBMClassifier(**CHECKED)],
    expected_failed_checks=lambda estimator: EXPECTED_FAILURES,
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_a_first_fit_on_make_regression(device, request, capsys):
    is_emulated = "emulated" in request.node.name
    features, labels = make_regression(*((500, 12) if is_emulated else (10_000, 150)), random_state=0)
    fewer = {"n_estimators": 4, "learning_rate": 0.6} if is_emulated else {}
    model = wb.LGBMRegressor(objective="regression", device=device, verbose=3, **fewer).fit(features, labels)
    assert model.score(features, labels) > (0.7 if is_emulated else 0.95)
    assert "[waveboost] [Info]" in capsys.readouterr().out
    on_cpu = clone(model).set_params(device="cpu").fit(features, labels)
    assert_array_equal(model.predict(features), on_cpu.predict(features))


def test_a_pipeline_in_a_search_over_two_processes():
    pipeline = Pipeline([("scale", StandardScaler()), ("trees", wb.LGBMRegressor(n_estimators=10, **QUIET))])
    grid = {"trees__max_bin": [2, 63]}
    searches = [
        GridSearchCV(pipeline, grid, cv=2, n_jobs=jobs, error_score="raise").fit(X, y) for jobs in (1, 2)
    ]
    assert searches[1].best_params_ == {"trees__max_bin": 63}
    assert_array_equal(*(search.cv_results_["mean_test_score"] for search in searches))


def test_an_estimator_builds_the_model_that_train_does():
    model = wb.LGBMRegressor(n_estimators=3, min_data=50, random_state=4, colsample_bytree=0.5, **QUIET).fit(
        X, y
    )
    assert trees_text(model.booster_) == trees_text(fit(3, min_data_in_leaf=50, seed=4, feature_fraction=0.5))
    assert (model.n_features_in_, model.n_estimators_, model.objective_) == (4, 3, "regression")
    assert model.feature_importances_.sum() == model.booster_.trees_to_dataframe()["threshold"].count()
    more = clone(model).fit(X, y, init_model=model)
    assert more.n_iter_ == 6


@pytest.mark.filterwarnings("ignore:The argument .eval_set. is deprecated")
@pytest.mark.parametrize("count", [2, 3])
@pytest.mark.parametrize("class_weight", [None, "balanced", {"b": 3}])
def test_a_classifier_matches_lightgbm(count, class_weight):
    lightgbm = pytest.importorskip("lightgbm")
    labels, valid_labels = (np.array(list("cba"))[classes(values, 4) % count] for values in (y, VALID_Y))
    ours, theirs = (
        library.LGBMClassifier(n_estimators=3, class_weight=class_weight, **QUIET).fit(
            X,
            labels,
            sample_weight=np.arange(400) % 2 + 1,
            eval_set=[(VALID_X, valid_labels)],
            eval_metric="error",
        )
        for library in (wb, lightgbm)
    )
    assert (ours.objective_, ours.n_classes_) == (theirs.objective_, count)
    assert_array_equal(ours.classes_, theirs.classes_)
    assert_array_equal(ours.predict(X), theirs.predict(X))
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-5)
    assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-5)
    assert list(ours.evals_result_["valid_0"]) == list(theirs.evals_result_["valid_0"])
    assert ours.best_score_["valid_0"] == pytest.approx(dict(theirs.best_score_["valid_0"]), abs=1e-5)


def test_two_classes_under_a_multiclass_objective():
    model = wb.LGBMClassifier(objective="multiclass", n_estimators=5, **QUIET).fit(X, y > 0)
    assert model.predict_proba(X).shape == (400, 2)
    assert model.score(X, y > 0) > 0.8


def test_the_labels_decide_the_number_of_classes():
    with pytest.warns(UserWarning, match="num_class=5"):
        model = wb.LGBMClassifier(num_class=5, n_estimators=1, **QUIET).fit(X, classes(y, 3))
    assert model.predict_proba(X).shape == (400, 3)


def test_every_way_to_pass_validation_sets():
    weights = np.arange(200) % 3

    def history(**arguments):
        return wb.LGBMRegressor(n_estimators=2, **QUIET).fit(X, y, **arguments).evals_result_

    one = history(eval_set=[(VALID_X, VALID_Y)])
    assert one == history(eval_set=(VALID_X, VALID_Y)) == history(eval_X=VALID_X, eval_y=VALID_Y)
    both = history(eval_X=(X, VALID_X), eval_y=(y, VALID_Y), eval_sample_weight=[None, weights])
    assert list(both) == ["training", "valid_1"]
    errors = (fit(2).predict(VALID_X) - VALID_Y) ** 2
    assert both["valid_1"]["l2"][-1] == pytest.approx(np.average(errors, weights=weights))
    with pytest.raises(wb.InputError, match="eval_y"):
        history(eval_X=VALID_X)
    with pytest.raises(wb.InputError, match="eval_sample_weight"):
        history(eval_X=VALID_X, eval_y=VALID_Y, eval_sample_weight=weights)


def test_early_stopping_by_the_removed_arguments(capsys):
    model = wb.LGBMRegressor(learning_rate=0.7, **QUIET)
    model.fit(
        X, y, eval_set=[(VALID_X, VALID_Y)], eval_names=["test"], early_stopping_rounds=2, verbose=False
    )
    assert model.best_iteration_ == model.n_estimators_ == np.argmin(model.evals_result_["test"]["l2"]) + 1
    assert capsys.readouterr().out == ""


def test_a_ranker_passes_weights_and_groups_to_a_metric():
    def rows(y_true, y_pred, weight, group):
        return "rows", weight.sum() + group.sum(), True

    labels, groups = classes(y, 4), [10] * 40
    model = wb.LGBMRanker(n_estimators=5, **QUIET)
    arguments = {
        "eval_X": X[:50],
        "eval_y": labels[:50],
        "eval_sample_weight": [np.full(50, 2)],
        "eval_metric": rows,
    }
    model.fit(X, labels, group=groups, eval_group=[[25, 25]], eval_at=[3], **arguments)
    assert model.best_score_["valid_0"] == {"ndcg@3": pytest.approx(1, abs=0.2), "rows": 150}
    with pytest.raises(wb.InputError, match="eval_group"):
        model.fit(X, labels, group=groups, **arguments)
    with pytest.raises(wb.InputError, match="needs group"):
        model.fit(X, labels)


def test_frames_keep_names_and_categories_through_a_pickle():
    frame = pd.DataFrame({"mass, kg": X[:, 0], "kind": np.array(["p", "q"])[np.arange(400) % 2]})
    labels = pd.Series(np.where(frame["kind"] == "p", "yes", "no"), dtype="category")
    model = pickle.loads(pickle.dumps(wb.LGBMClassifier(n_estimators=5, **QUIET).fit(frame, labels)))
    assert list(model.feature_names_in_) == model.feature_name_ == ["mass, kg", "kind"]
    assert_array_equal(model.predict(frame[["kind", "mass, kg"]]), labels)
    assert not hasattr(model.fit(X, labels), "feature_names_in_")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"y": y}, "Unknown label type"),
        ({"y": np.where(y > 3, np.nan, y > 0)}, "NaN"),
        ({"y": ["a", "b", None, "a"] * 100}, "missing"),
        ({"y": y > 0, "eval_X": X, "eval_y": classes(y, 3)}, "label 2"),
        ({"y": (y > 0)[1:]}, "399"),
    ],
)
def test_bad_labels_are_refused_and_leave_no_model(arguments, cause):
    model = wb.LGBMClassifier(n_estimators=1, **QUIET).fit(X, y > 0)
    with pytest.raises(wb.InputError, match=cause):
        model.fit(X, **arguments)
    with pytest.raises(NotFittedError):
        model.predict(X)


def test_a_class_weight_for_no_class_is_refused():
    with pytest.raises(wb.InputError, match="class_weight names"):
        wb.LGBMClassifier(class_weight={"1": 2}, **QUIET).fit(X, classes(y, 2))


def test_a_subclass_with_its_own_argument_can_be_cloned():
    class Own(wb.LGBMRegressor):
        def __init__(self, *, mine=1, **kwargs):
            super().__init__(**kwargs)
            self.mine = mine

    model = clone(Own(mine=2, n_estimators=2, **QUIET)).fit(X, y)
    assert (model.mine, model.n_estimators_, model.get_params()["verbose"]) == (2, 2, -1)


def test_xgboost_style_depth_and_a_random_generator():
    model = wb.LGBMRegressor(
        grow_policy="depthwise", max_depth=6, n_estimators=1, min_child_samples=1, verbose=-1
    )
    model.set_params(random_state=np.random.default_rng(0), n_jobs=-2, device="cpu").fit(X, y)
    assert 31 < model.booster_.dump_model()["tree_info"][0]["num_leaves"] <= 64


def test_a_classifier_continues_from_itself_and_keeps_the_numbers_of_its_classes():
    X, y = table()
    labels = np.array(["a", "b", "c"])[classes(y, 3)]
    model = wb.LGBMClassifier(n_estimators=2, **QUIET).fit(X, labels)
    model.fit(X[labels != "a"], labels[labels != "a"], init_model=model)
    assert model.n_iter_ == 4 and model.classes_.tolist() == ["a", "b", "c"]
    with pytest.raises(wb.InputError, match="'d', which is not a class of init_model"):
        model.fit(X, np.where(labels == "a", "d", labels), init_model=model)


def test_a_fitted_estimator_predicts_by_its_latest_parameters():
    X, y = table()
    model = wb.LGBMRegressor(n_estimators=2, **QUIET).fit(X, y)
    expected = model.predict(X * [1, 1, 1, 0])
    model.set_params(predict_disable_shape_check=True, num_leaves=3)
    np.testing.assert_array_equal(model.predict(X[:, :3]), expected)


def test_one_weight_for_all_rows_and_an_empty_eval_set():
    X, y = table()
    model = wb.LGBMRegressor(n_estimators=2, reg_lambda=50, **QUIET)
    expected = model.fit(X, y, np.full(len(y), 2.0)).predict(X)
    np.testing.assert_array_equal(model.fit(X, y, 2, eval_set=()).predict(X), expected)


@pytest.mark.parametrize("stray", [-1, 2])
def test_a_validation_label_beyond_numbered_classes_is_named(stray):
    features, labels = np.arange(60.0).reshape(-1, 1), np.arange(60) % 2
    with pytest.raises(wb.InputError, match=f"Row 1 of a validation set has the label {stray}"):
        wb.LGBMClassifier(n_estimators=1).fit(features, labels, eval_set=[(features[:2], [0, stray])])
