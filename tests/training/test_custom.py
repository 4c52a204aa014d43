import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax
from support.api_samples import QUIET, classes, fit, sets, squared_error, table, trees_text

import waveboost as wb


def softmax_loss(scores, dataset):
    probabilities = softmax(scores, axis=1)
    return probabilities - np.eye(3)[dataset.get_label().astype(int)], 1.5 * probabilities * (
        1 - probabilities
    )


def test_a_custom_squared_error_builds_the_built_in_model(device):
    params = {**QUIET, "device_type": device}
    custom = wb.train({**params, "objective": squared_error}, sets()[0], 3)
    assert trees_text(custom) == trees_text(fit(3, boost_from_average=False))
    assert trees_text(custom) == trees_text(wb.train(params, sets()[0], 3, fobj=squared_error))


def test_update_with_a_function_replaces_the_objective():
    X, y = table()
    booster = wb.Booster({**QUIET, "objective": "binary"}, wb.Dataset(X, y > 0))
    booster.update(fobj=squared_error)
    booster.update(fobj=squared_error)
    wanted = wb.train({**QUIET, "boost_from_average": False}, wb.Dataset(X, y > 0), 2)
    assert_allclose(booster.predict(X), wanted.predict(X), atol=1e-12)
    with pytest.raises(wb.InputError, match="fobj"):
        booster.update()


def test_a_function_can_take_over_from_a_built_in_objective():
    X, y = table()
    booster = wb.Booster(QUIET, wb.Dataset(X, y))
    booster.update()
    booster.update(fobj=squared_error)
    assert_allclose(booster.predict(X), fit(2).predict(X), atol=1e-9)


@pytest.mark.parametrize("flat", [False, True])
def test_multiclass_gradients_come_by_row_or_class_after_class(flat):
    def objective(scores, dataset):
        return [part.T.ravel() if flat else part for part in softmax_loss(scores, dataset)]

    X, y = table()
    params = {**QUIET, "num_class": 3, "boost_from_average": False}
    custom, built_in = (
        wb.train({**params, "objective": chosen}, wb.Dataset(X, classes(y, 3)), 3)
        for chosen in (objective, "multiclass")
    )
    assert_allclose(custom.predict(X), built_in.predict(X, raw_score=True), atol=1e-5)


@pytest.mark.parametrize("params", [{"objective": "binary"}, {"objective": "multiclass", "num_class": 3}])
def test_a_custom_metric_sees_what_predict_gives(params, device):
    X, y = table()
    dataset, seen = wb.Dataset(X, classes(y, params.get("num_class", 2))), []

    def metrics(predictions, data):
        seen.append(predictions)
        return [("rows", data.num_data(), True), ("zero", 0, False)]

    booster = wb.train({**QUIET, **params, "device_type": device}, dataset, 2, dataset, feval=[metrics])
    assert_allclose(seen[0], booster.predict(X, num_iteration=1), atol=1e-12)
    assert_allclose(seen[1], booster.predict(X), atol=1e-12)
    assert list(booster.best_score["training"].items())[1:] == [("rows", 400), ("zero", 0)]


@pytest.mark.parametrize("mark", [wb.on_device, lambda function: function])
def test_functions_that_write_to_their_arguments_do_no_harm(mark):
    @mark
    def objective(scores, dataset):
        scores -= dataset.get_label()
        return scores, np.ones_like(scores)

    @mark
    def metric(predictions, dataset):
        predictions[:] = 0
        return "zero", 0, False

    training, _ = sets()
    booster = wb.train({**QUIET, "objective": objective}, training, 3, training, feval=metric)
    assert trees_text(booster) == trees_text(fit(3, boost_from_average=False))


def test_marked_functions_work_on_the_training_device(device, request):
    library = pytest.importorskip("cupy") if request.node.get_closest_marker("gpu") else np

    @wb.on_device
    def objective(y_true, scores):
        assert isinstance(y_true, library.ndarray) and isinstance(scores, library.ndarray)
        return scores - y_true, library.ones_like(scores)

    @wb.on_device
    def metric(y_true, predictions):
        assert isinstance(predictions, library.ndarray)
        return "own", ((predictions - y_true) ** 2).mean(), False

    X, y = table()
    model = wb.LGBMRegressor(n_estimators=3, objective=objective, **{**QUIET, "device_type": device})
    model.fit(X, y, eval_X=X, eval_y=y, eval_metric=metric)
    assert trees_text(model.booster_) == trees_text(fit(3, boost_from_average=False))
    assert_allclose(model.evals_result_["training"]["own"], model.evals_result_["training"]["l2"])


@pytest.mark.parametrize(
    ("objective", "cause"),
    [
        (
            lambda scores, _: (np.where(np.arange(400) == 7, np.nan, 1), scores + 1),
            "gradient of nan for row 7",
        ),
        (lambda scores, _: (scores, scores + np.inf), "hessian of inf for row 0"),
        (lambda scores, _: (scores + 1e200, scores + 1), "(?i)gradient"),
        (lambda scores, _: (scores[1:], scores), r"shape \(399,\), not \(400,\)"),
        (lambda scores, _: scores, "two arrays"),
    ],
)
def test_a_faulty_objective_is_refused(objective, cause):
    with pytest.raises(wb.InputError, match=cause):
        fit(objective=objective)


def test_nan_from_an_objective_on_the_device_is_refused(device):
    with pytest.raises(wb.InputError, match=r"(?i)gradient"):
        fit(objective=wb.on_device(lambda scores, _: (scores * np.nan, scores + 1)), device_type=device)


def test_a_faulty_metric_is_refused():
    training, validation = sets()
    with pytest.raises(wb.InputError, match="is_higher_better"):
        wb.train(QUIET, training, 1, validation, feval=lambda *_: 0.5)
    with pytest.raises(wb.InputError, match="feval"):
        wb.train(QUIET, training, 1, validation, feval="auc")


def test_three_ranks_give_a_custom_objectives_model_and_survive_its_error(cuda):
    params = {**QUIET, "device_type": cuda, "gpu_device_id_list": "0,0,0"}
    with pytest.raises(ZeroDivisionError):
        wb.train({**params, "objective": lambda *_: 1 / 0}, sets()[0], 2)
    several = wb.train({**params, "objective": squared_error}, sets()[0], 2)
    assert several.model_to_string() == fit(2, objective=squared_error).model_to_string()


def test_gradients_that_are_not_numbers_are_refused():
    with pytest.raises(wb.InputError, match="gradients that are not numbers"):
        fit(objective=lambda scores, _: (["steep"] * len(scores), scores))
