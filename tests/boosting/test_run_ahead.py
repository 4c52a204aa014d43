"""A GPU that runs rounds ahead of the host gives the CPU's models, metrics and callbacks."""

import numpy as np
import pytest

import waveboost as lgb
from waveboost.backends.cuda import workspace
from waveboost.backends.cuda.backlog import CudaBacklog
from waveboost.backends.cuda.growth import CudaGrowth
from waveboost.backends.cuda.runtime import memory_pool
from waveboost.backends.cuda.runtime.turns import Turns
from waveboost.growth.export import TreeExporter

RNG = np.random.default_rng(0)
X = np.column_stack([RNG.normal(size=(500, 3)), RNG.integers(9, size=500)])
SIGNAL = X[:, 0] * X[:, 1] + X[:, 3] % 3 + RNG.normal(size=500)
GRADES = np.digitize(SIGNAL, [0.3, 1.5])
BASE = {"verbose": -1, "num_leaves": 4, "learning_rate": 0.3, "min_data_per_group": 10}
FITS = {
    "looking ahead": ({"metric": ["l2", "l1"]}, SIGNAL),
    "sampled": (
        {"objective": "binary", "metric": ["auc", "binary_logloss"], "subsample": 0.7, "subsample_freq": 2}
        | {"feature_fraction": 0.5},
        GRADES > 0,
    ),
    "one batch a class": ({"objective": "multiclass", "num_class": 3}, GRADES),
    "ranking": ({"objective": "rank_xendcg", "eval_at": [1, 3], "max_depth": 2}, GRADES),
    "rounds without a split": ({"feature_fraction": 0.25, "min_gain_to_split": 30}, SIGNAL),
}


@pytest.fixture
def blocks(monkeypatch):
    """The batches in each block that the host queues. The ring is short, so that it wraps."""
    sizes, mark = [], CudaBacklog.mark
    monkeypatch.setattr(workspace, "_BLOCK_BATCHES", 3)
    monkeypatch.setattr(Turns, "is_contended", False)  # An earlier test's threads may have made it so.
    monkeypatch.setattr(CudaBacklog, "mark", lambda self, size: sizes.append(size) or mark(self, size))
    return sizes


def fit(device, params, y, rounds=12, callbacks=(), **options):
    groups = [[10] * 35, [10] * 15] if "rank" in params.get("objective", "") else [None, None]
    train = lgb.Dataset(X[:350], y[:350], group=groups[0], categorical_feature=[3])
    sets, history = [train, train.create_valid(X[350:], y[350:], group=groups[1])], {}
    callbacks = [lgb.record_evaluation(history), *callbacks]
    return lgb.train(
        BASE | params | {"device_type": device}, train, rounds, sets, callbacks=callbacks, **options
    ), history


def assert_same(ours, expected):
    assert ours[0].model_to_string() == expected[0].model_to_string()
    assert (ours[1], ours[0].best_iteration) == (expected[1], expected[0].best_iteration)


@pytest.mark.parametrize("name", FITS)
def test_watched_rounds_run_in_blocks(cuda, blocks, name, monkeypatch):
    monkeypatch.setattr(CudaGrowth, "max_batch", 1)
    rounds = 6 if "class" in name else 12
    ours = fit(cuda, *FITS[name], rounds)
    grown_again = [3, 3, 1, 3, 3, 3]  # Its first round has no split.
    assert blocks == ([3] * 6 if "class" in name else grown_again if "without" in name else [3] * 4)
    assert_same(ours, fit("cpu", *FITS[name], rounds))
    assert (ours[0].current_iteration() < rounds) == ("without" in name)


def test_a_fit_among_other_threads_takes_longer_blocks_and_less_of_the_card(cuda, blocks, monkeypatch):
    shares, plan = set(), workspace.Workspace.plan

    def noting_share(space, *arguments):
        shares.add(space.multiprocessors / space._backend.multiprocessors)
        plan(space, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(workspace.Workspace, "plan", noting_share)
        patch.setattr(Turns, "is_contended", True)
        patch.setattr(memory_pool._FreeQueue, "is_busy", lambda self: True)
        ours = fit(cuda, *FITS["sampled"])
    assert blocks == [12] and max(shares) <= 0.5
    assert_same(ours, fit("cpu", *FITS["sampled"]))


def test_a_fit_among_other_threads_exports_its_trees_at_once(cuda, blocks, monkeypatch):
    sizes, export = [], TreeExporter.export
    monkeypatch.setattr(TreeExporter, "export", lambda *given: sizes.append(len(given[1])) or export(*given))
    monkeypatch.setattr(workspace, "_BATCHES_AMONG_THREADS", 3)
    monkeypatch.setattr(Turns, "is_contended", True)
    fit(cuda, *FITS["looking ahead"])
    assert blocks == [3] * 4 and sizes == [12]


def test_the_classes_of_one_batch_are_measured(cuda, blocks):
    assert_same(*(fit(device, *FITS["one batch a class"], 5) for device in (cuda, "cpu")))
    assert blocks == [3, 2]


def test_training_goes_on_from_the_round_that_stopped_early(cuda, blocks):
    def stopped(device):
        params, stop = {"learning_rate": 1.0}, lgb.early_stopping(3, verbose=False)
        booster, history = fit(device, params, SIGNAL, 50, [stop], keep_training_booster=True)
        booster.update()
        return booster, (history, booster.eval_valid(), booster.model_to_string(-1))

    ours = stopped(cuda)
    assert sum(blocks) > ours[0].current_iteration()
    assert_same(ours, stopped("cpu"))


@pytest.mark.parametrize(
    "act",
    [
        lambda model: model.predict(X).tolist(),
        lambda model: model.eval_valid(lambda scores, _: ("sum", scores.sum(), False)),
        lambda model: model.reset_parameter({"learning_rate": 0.05}).current_iteration(),
        lambda model: model.rollback_one_iter().current_iteration(),
    ],
    ids=["predict", "custom metric", "new rate", "rollback"],
)
def test_a_callback_finds_the_booster_at_its_own_round(cuda, blocks, act):
    seen = []
    callbacks = [lambda env: env.iteration == 4 and seen.append(act(env.model))]
    assert_same(*(fit(device, {}, SIGNAL, 8, callbacks) for device in (cuda, "cpu")))
    assert seen[0] == seen[1] and blocks


def test_two_ordinary_rounds_show_what_a_users_callback_does(cuda, blocks):
    assert_same(*(fit(device, {}, SIGNAL, 12, [lambda env: None]) for device in (cuda, "cpu")))
    assert blocks == [1, 3, 3, 3]


@pytest.mark.parametrize("from_average", [True, False])
def test_a_first_round_without_a_split_is_grown_again(cuda, blocks, from_average):
    params = {"min_gain_to_split": 1e9, "boost_from_average": from_average}
    ours = fit(cuda, params, SIGNAL, 4)
    assert_same(ours, fit("cpu", params, SIGNAL, 4))
    assert blocks and ours[0].predict(X[:1]) == pytest.approx(SIGNAL[:350].mean())


def test_growing_it_again_needs_room_for_one_workspace(cuda):
    table = np.random.default_rng(0).normal(size=(400, 20))
    params = {"min_gain_to_split": 1e9, "num_leaves": 63, "histogram_pool_size": 8, "gpu_memory_limit": 12}
    booster = lgb.train(params | {"device_type": cuda, "verbose": -1}, lgb.Dataset(table, table[:, 0]), 2)
    assert booster.predict(table[:1]) == pytest.approx(table[:, 0].mean())


def test_nothing_runs_ahead_of_a_custom_metric(cuda, blocks):
    fit(cuda, {}, SIGNAL, 5, feval=lambda scores, _: ("sum", scores.sum(), False))
    assert not blocks


def test_the_round_that_overflows_is_named(cuda, blocks):
    messages = []
    for device in (cuda, "cpu"):
        with pytest.raises(lgb.LightGBMError, match="NaN or infinite") as caught:
            fit(device, {"learning_rate": 1e280}, SIGNAL)
        messages.append(str(caught.value))
    assert messages[0] == messages[1] and blocks


def test_folds_run_ahead_side_by_side(cuda, blocks):
    ours, expected = (
        lgb.cv(BASE | {"device_type": device}, lgb.Dataset(X, SIGNAL), 6, nfold=2) for device in (cuda, "cpu")
    )
    assert ours == expected and blocks == [3, 3, 3, 3]


@pytest.mark.parametrize(
    ("params", "y"),
    [
        ({"metric": ["l2", "r2"]}, np.column_stack([SIGNAL, X[:, 2]])),
        ({"objective": "survival:cox", "metric": "cox-nloglik"}, np.exp(SIGNAL) * np.sign(X[:, 2] + 1)),
        ({"objective": "survival:aft"}, np.exp(SIGNAL)),
    ],
    ids=["targets", "cox", "aft"],
)
def test_losses_and_metrics_of_several_steps_are_recorded_in_folds(cuda, blocks, params, y):
    ours, expected = (
        lgb.cv(BASE | params | {"device_type": device}, lgb.Dataset(X, y), 4, nfold=2, eval_train_metric=True)
        for device in (cuda, "cpu")
    )
    assert ours == expected and blocks
