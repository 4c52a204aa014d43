"""The CPU's pool of threads: many workers, several pools at once, a fork, and no main thread."""

import multiprocessing
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.training_cases import assert_same_run, boost, random_case, train_on, trainer_for

from waveboost.backends.cpu.backend import CpuBackend
from waveboost.backends.cpu.runtime.spinning_pool import ParallelKernel, SpinningPool

PARAMS = {"objective": "regression", "num_leaves": 20, "verbosity": -1}
AFTER_THE_MAIN_THREAD = """
import threading
import numpy as np
import waveboost as lgb

def fit():
    X = np.random.default_rng(0).normal(size=(300_000, 3))
    params = {"device_type": "cpu", "num_threads": 3, "verbosity": -1}
    return lgb.train(params, lgb.Dataset(X, X[:, 0]), 2).predict(X)

def fit_later():
    threading.main_thread().join()
    print(np.array_equal(fit(), expected))

expected = fit()
threading.Thread(target=fit_later).start()
"""


def noisy_table(rows, features):
    rng = np.random.default_rng(rows)
    X = rng.normal(size=(rows, features)).astype(np.float32)
    return {"data": X, "label": X[:, 0] * X[:, -1] + rng.normal(size=rows)}


@pytest.mark.parametrize("seed", range(8))
def test_sixteen_threads_equal_one(seed):
    table, params = random_case(seed, (3000, 70_001), (3, 37))
    assert_same_run(train_on("cpu", table, params, 2, threads=16), train_on("cpu", table, params, 2))


def test_pools_work_side_by_side():
    table = noisy_table(40_000, 9)
    expected = train_on("cpu", table, PARAMS)
    with ThreadPoolExecutor(3) as pool:
        for run in pool.map(lambda threads: train_on("cpu", table, PARAMS, threads=threads), (2, 3, 5)):
            assert_same_run(run, expected)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_trains_with_its_parents_pool():
    table, backend = noisy_table(40_000, 9), CpuBackend(3)
    expected = boost(trainer_for(table, PARAMS, backend), 2)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: assert_same_run(boost(trainer_for(table, PARAMS, backend), 2), expected), daemon=True
    )
    child.start()
    child.join(120)
    assert child.exitcode == 0


def test_a_fit_outlives_the_main_thread():
    printed = subprocess.check_output([sys.executable, "-c", AFTER_THE_MAIN_THREAD], text=True, timeout=300)
    assert printed.splitlines()[-1] == "True"


@ParallelKernel
def fill_share(part, parts, control, values, value):
    for at in range(part, len(values), parts):
        values[at] = value


def test_a_parallel_kernel_is_compiled_for_each_type_of_argument():
    pool = SpinningPool(3)
    for dtype, value in [(np.int32, 7), (np.float64, 0.5), (np.int32, 9), (np.float64, 2)]:
        values = np.zeros(100, dtype)
        pool.run(fill_share, 3, values, value)
        assert values.tolist() == [value] * 100


@ParallelKernel
def add_parts(part, parts, control, totals):
    totals[part] += parts


@ParallelKernel
def count_down(part, parts, control, next_parts, finished):
    next_parts[0] -= 1
    finished[0] = next_parts[0] < 0


def test_a_recording_repeats_with_the_parts_that_its_own_kernels_choose():
    pool, totals, parts, finished = SpinningPool(4), np.zeros(4, int), np.array([4]), np.array([0])

    def steps():
        pool.run(add_parts, parts, totals)
        pool.run(count_down, 1, parts, finished)

    recording = pool.record(steps, until=finished)
    assert not totals.any()
    pool.repeat(recording)
    assert totals.tolist() == [4 + 3 + 2 + 1, 4 + 3 + 2, 4 + 3, 4]
