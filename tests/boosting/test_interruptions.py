"""Wherever Ctrl-C lands in a call, the call has happened wholly or not at all."""

from functools import partial

import pytest
from support.api_samples import QUIET, squared_error, table, trees_text
from support.interrupts import interrupt

import waveboost as wb
from waveboost.backends.cuda.runtime.turns import Turns

# Python reports a KeyboardInterrupt that lands where it closes a generator.
pytestmark = pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")

DART = {"boosting": "dart", "skip_drop": 0, "drop_rate": 0.7}
FOREST = {"boosting": "rf", "bagging_fraction": 0.7, "bagging_freq": 1}


def check_points(params, call, rounds=3, stride=1):
    training = wb.Dataset(*table(200))
    validation = wb.Dataset(*table(50, seed=1), reference=training)

    def begin():
        booster = wb.Booster({**QUIET, "num_leaves": 3, "metric": "l2", **params}, training)
        booster.add_valid(validation, "valid")
        for _ in range(rounds):
            booster.update()
        return booster

    def outcome(booster):
        at_once = booster.current_iteration(), booster.dump_model()["tree_info"]
        booster.update()
        return at_once, trees_text(booster), booster.eval_train(), booster.eval_valid()

    call(begin())  # A first call compiles.
    done = begin()
    points, _ = interrupt(partial(call, done), at=-1)
    allowed, stops = [outcome(begin()), outcome(done)], 0
    for point in range(0, points, stride):
        booster = begin()
        stops += interrupt(partial(call, booster), at=point)[1]
        assert outcome(booster) in allowed, point
    assert stops > points / stride / 2


@pytest.mark.parametrize("params", [{}, DART, FOREST, {**DART, "objective": squared_error}])
def test_update(params):
    check_points(params, wb.Booster.update, stride=3)


def test_the_first_update():
    check_points({}, wb.Booster.update, rounds=0, stride=3)


def test_rollback():
    check_points(DART, wb.Booster.rollback_one_iter)


def test_evaluation():
    check_points(DART, wb.Booster.eval_valid, stride=3)


def test_reset_parameter():
    check_points(DART, lambda booster: booster.reset_parameter({"num_leaves": 5}), stride=29)


def test_update_on_a_gpu(cuda, monkeypatch):
    monkeypatch.setattr(Turns, "is_contended", False)  # Polling would make the number of points vary.
    check_points({"device_type": cuda}, wb.Booster.update, rounds=2, stride=23)
