"""Real tools that are written for LightGBM."""

import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.api_samples import QUIET, classes, fit, sets, table

import waveboost as wb

X, y = table()


@pytest.fixture
def aliased():
    def lightgbm_names():
        return [name for name in sys.modules if name.partition(".")[0] == "lightgbm"]

    real = {name: sys.modules.pop(name) for name in lightgbm_names()}
    wb.alias_lightgbm()
    yield
    for name in lightgbm_names():
        del sys.modules[name]
    sys.modules.update(real)


def test_the_alias_serves_every_form_of_import(aliased):
    import lightgbm.sklearn
    from lightgbm.basic import Booster
    from lightgbm.callback import early_stopping

    wb.alias_lightgbm()
    assert (lightgbm, lightgbm.sklearn.LGBMRanker) == (wb, wb.LGBMRanker)
    assert (Booster, early_stopping) == (wb.Booster, wb.early_stopping)


def test_the_alias_does_not_displace_an_imported_lightgbm():
    pytest.importorskip("lightgbm")
    with pytest.raises(wb.LightGBMError, match="already imported"):
        wb.alias_lightgbm()


def test_shap_and_treelite_take_a_converted_model():
    shap, treelite, _ = map(pytest.importorskip, ("shap", "treelite", "lightgbm"))
    booster = fit()
    converted = booster.to_lightgbm()
    contributions = booster.predict(X, pred_contrib=True)[:, :-1]
    assert_allclose(shap.TreeExplainer(converted).shap_values(X), contributions, atol=1e-6)
    compiled = treelite.frontend.from_lightgbm(converted)
    assert_allclose(treelite.gtil.predict(compiled, X).ravel(), booster.predict(X), atol=1e-9)


def test_shap_and_treelite_take_our_own_objects_under_the_alias(aliased):
    shap, treelite = map(pytest.importorskip, ("shap", "treelite"))
    model = wb.LGBMClassifier(n_estimators=3, **QUIET).fit(X, classes(y, 3))
    explanation = shap.TreeExplainer(model)(X[:50])
    assert_allclose(
        explanation.values.sum(1) + explanation.base_values, model.decision_function(X[:50]), atol=1e-9
    )

    booster = fit()
    explainer = shap.TreeExplainer(booster, data=X[:30])
    assert_allclose(
        explainer.shap_values(X[:9]).sum(1) + explainer.expected_value, booster.predict(X[:9]), atol=1e-6
    )

    compiled = treelite.frontend.from_lightgbm(model.booster_)
    assert_allclose(treelite.gtil.predict(compiled, X)[:, 0], model.predict_proba(X), atol=1e-9)


@pytest.mark.parametrize("cross_validates", [False, True])
def test_optuna_prunes_a_poor_trial(cross_validates):
    optuna, integration, _ = map(pytest.importorskip, ("optuna", "optuna_integration", "lightgbm"))

    def objective(trial):
        params = {**QUIET, "learning_rate": [0.3, 0.001][trial.number]}
        callbacks = [integration.LightGBMPruningCallback(trial, "l2")]
        training, validation = sets()
        if cross_validates:
            return wb.cv(params, training, 6, nfold=2, callbacks=callbacks)["valid l2-mean"][-1]
        return wb.train(params, training, 6, validation, callbacks=callbacks).best_score["valid_0"]["l2"]

    study = optuna.create_study(pruner=optuna.pruners.MedianPruner(n_startup_trials=1))
    study.optimize(objective, n_trials=2)
    assert [trial.state.name for trial in study.trials] == ["COMPLETE", "PRUNED"]
    assert np.all(np.diff(list(study.trials[0].intermediate_values.values())) < 0)
