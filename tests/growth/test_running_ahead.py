"""A GPU works ahead of the host on guesses. Wrong guesses must cost time only."""

import numpy as np
import pytest
from support.training_cases import assert_same_run, boost, random_case, train_on, trainer_for

from waveboost.backends import open_backend
from waveboost.backends.cuda.runtime import driver, early_launch, graph_loop, libraries
from waveboost.errors import DeviceError
from waveboost.growth import schedules
from waveboost.parameters import resolve

ROWS = 1500


def table_for(objective):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(ROWS, 4))
    signal = np.sin(3 * X[:, 0]) * X[:, 1] + 0.3 * rng.normal(size=ROWS)
    return {
        "data": X,
        "label": (signal > 0) * 1.0 if objective == "binary" else signal,
        "weight": rng.random(ROWS),
    }


def change(**changes):
    return lambda trainer, params: trainer.reconfigure(resolve(params | changes))


INTERRUPTIONS = {
    "none": lambda trainer, params: None,
    "rollback": lambda trainer, params: trainer.rollback(),
    "learning rate": change(learning_rate=0.7),
    "leaves": change(num_leaves=3),
    "bagging": change(bagging_fraction=0.5, bagging_freq=1),
    "no split": change(min_gain_to_split=1e9),
    "other gradients": lambda trainer, params: trainer.update(
        np.sin(np.arange(ROWS))[None], np.ones((1, ROWS))
    ),
    "reading": lambda trainer, params: (trainer.trees(), trainer.evaluate(0), trainer.snapshot()),
}


@pytest.mark.parametrize("objective", ["regression", "binary"])
@pytest.mark.parametrize("interruption", INTERRUPTIONS)
def test_gradients_written_ahead_follow_what_happens_between_rounds(cuda, objective, interruption):
    params = {"objective": objective, "num_leaves": 5, "max_bin": 31, "gradient_bits": 16, "verbosity": -1}

    def run(device):
        with open_backend(device) as backend:
            trainer = trainer_for(table_for(objective), params, backend)
            assert trainer._learner.grower.looks_ahead == (device != "cpu")
            trainer.update()
            trainer.update()
            INTERRUPTIONS[interruption](trainer, params)
            return boost(trainer, 2)

    assert_same_run(run(cuda), run("cpu"))


@pytest.mark.parametrize("seed", range(6))
def test_a_driver_without_loops_in_graphs(cuda_backend, seed):
    cuda_backend.can_repeat = False
    table, params = random_case(200 + seed, row_counts=(700,))
    params["max_depth"] = -1
    assert_same_run(boost(trainer_for(table, params, cuda_backend), 3), train_on("cpu", table, params))


@pytest.mark.parametrize(
    ("driver_version", "nvrtc_version", "loops"),
    [((12, 4), (12, 3), True), ((12, 3), (12, 9), False), ((13, 0), (12, 2), False)],
)
def test_a_loop_needs_the_driver_nvrtc_and_the_bindings(driver_version, nvrtc_version, loops, monkeypatch):
    monkeypatch.setattr(driver, "find_driver", lambda: driver.Driver(driver_version, driver.Status.READY))
    monkeypatch.setattr(libraries, "find_libraries", lambda: libraries.Libraries(nvrtc_version=nvrtc_version))
    monkeypatch.setattr(graph_loop, "load_bindings", object)
    assert graph_loop.is_available() == loops
    monkeypatch.setattr(graph_loop, "load_bindings", lambda: None)
    assert not graph_loop.is_available()


def test_a_driver_that_refuses_the_loop(cuda_backend, monkeypatch):
    def refuse(body):
        raise DeviceError("not supported")

    monkeypatch.setattr(schedules, "_gpus_with_loops", set())  # A process has but one driver.
    cuda_backend.repeat = refuse
    table, params = table_for("regression"), {"num_leaves": 9, "verbosity": -1}
    assert_same_run(boost(trainer_for(table, params, cuda_backend), 3), train_on("cpu", table, params))


@pytest.mark.gpu
def test_early_launches_change_no_bit(monkeypatch):
    """Many rounds of short kernels, where a read before its wait would soonest show."""
    for seed in range(300, 306):
        table, params = random_case(seed, row_counts=(150_001,), feature_counts=(13, 65))
        early = train_on("cuda", table, params, 60)
        with monkeypatch.context() as patch:
            patch.setattr(early_launch, "is_available", lambda architecture: False)
            assert_same_run(early, train_on("cuda", table, params, 60))


@pytest.mark.parametrize(
    ("params", "can_repeat", "schedule"),
    [
        ({"max_depth": 3, "num_leaves": 8}, True, schedules.FixedDepthSchedule),
        ({"max_depth": 4, "num_leaves": 8}, True, schedules.DeviceLoopSchedule),
        ({"num_leaves": 8}, False, schedules.HostLoopSchedule),
    ],
)
def test_a_gpu_takes_the_schedule_that_needs_the_host_least(params, can_repeat, schedule, cuda_backend):
    X = np.random.default_rng(0).normal(size=(300, 3))
    cuda_backend.can_repeat &= can_repeat
    trainer = trainer_for({"data": X, "label": X[:, 0]}, params | {"verbosity": -1}, cuda_backend)
    assert type(trainer._learner.grower._schedule) is schedule
