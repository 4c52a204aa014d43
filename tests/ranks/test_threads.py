"""Several ranks in one process."""

import gc
import re
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from support.rank_cases import PARAMS, ROWS, expected, fit, table

import waveboost as lgb
from waveboost.backends.cuda.runtime import discovery, driver
from waveboost.boosting.learner import RankLearner
from waveboost.parameters import resolve
from waveboost.ranks.placement import places_in_process, split_rows


def rank_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("waveboost-rank")]


def on_one_card(device, ranks):
    return {"device_type": device, "gpu_device_id_list": ",".join("0" * ranks)}


@pytest.mark.parametrize("learner", ["data", "feature"])
@pytest.mark.parametrize("ranks", [1, 2, 3, 8])
def test_ranks_build_the_model_of_one_thread(device, ranks, learner, request):
    is_quick = "emulated" not in request.node.name
    options = {"stops_early": True} if is_quick else {"rounds": 2}
    assert fit(on_one_card(device, ranks) | {"tree_learner": learner}, **options) == expected(**options)


def test_more_ranks_than_rows(device):
    def model(**params):
        X = np.arange(5.0).reshape(-1, 1)
        params |= {"min_data_in_leaf": 1, "min_data_in_bin": 1, "num_leaves": 3, "verbosity": -1}
        return lgb.train(params, lgb.Dataset(X, X[:, 0] ** 2), 2).model_to_string()

    assert model(**on_one_card(device, 8)) == model(device_type="cpu")


@pytest.mark.parametrize("learner", ["data", "feature"])
@pytest.mark.parametrize("on_device", [False, True])
def test_custom_functions_run_once_and_see_all_rows(device, on_device, learner):
    X, y, _ = table()
    calls = []

    def objective(scores, dataset):
        calls.append((threading.current_thread(), scores.shape))
        return scores * 2 + (scores * 0 + 1).cumsum(axis=0) % 3 + scores[::-1] - 1, scores * 0 + 2

    def metric(scores, dataset):
        calls.append((threading.current_thread(), scores.shape))
        return "last", float(scores[-1, 2]), False

    def train(params):
        rows = lgb.Dataset(X.assign(p=np.arange(ROWS) % 3), y)
        functions = [lgb.on_device(each) if on_device else each for each in (objective, metric)]
        params = PARAMS | params | {"objective": functions[0]}
        booster = lgb.train(params, rows, 2, [rows], feval=functions[1])
        return booster.model_to_string(), booster.best_score

    several = train(on_one_card(device, 3) | {"tree_learner": learner})
    assert calls == [(threading.current_thread(), (ROWS, 3))] * 4
    assert several == train({})


def test_ranks_continue_from_a_model():
    start = lgb.Booster(model_str=expected(rounds=2)["model"])
    continued = fit({"num_gpu": 3}, rounds=2, init_model=start)
    assert continued == fit(rounds=2, init_model=start)
    assert continued["model"].count("Tree=") == 12


def test_rows_are_split_between_queries():
    assert split_rows(10, None, 3) == [range(3), range(3, 6), range(6, 10)]
    assert split_rows(10, np.array([1, 8, 1]), 4) == [range(9), range(9, 9), range(9, 9), range(9, 10)]


def fail_on_rank(patch, rank, action):
    """Make a rank act at the start of its third round."""
    prepare = RankLearner.prepare

    def faulty(self, config, number, scores):
        if self.rank.collective.rank == rank and number == 2:
            action()
        return prepare(self, config, number, scores)

    patch.setattr(RankLearner, "prepare", faulty)


def test_a_rank_out_of_memory_ends_the_run(device):
    with pytest.MonkeyPatch.context() as patch:
        fail_on_rank(patch, 1, lambda: np.empty(2**60, np.uint8))
        with pytest.raises(lgb.ClusterError, match=r"failed on rank 1 .*MemoryError") as caught:
            fit(on_one_card(device, 3))
    assert isinstance(caught.value.__cause__, MemoryError) and not rank_threads()
    assert fit(on_one_card(device, 3), rounds=2) == expected(rounds=2)


def test_a_frozen_rank_is_named_and_left_behind(monkeypatch):
    fit({"num_gpu": 3}, rounds=2)  # A rank that compiled would seem frozen too.
    thaw = threading.Event()
    fail_on_rank(monkeypatch, 2, lambda: thaw.wait(60))
    try:
        with pytest.raises(lgb.ClusterError, match=r"No answer from rank 2 \([^)]*\) within time_out"):
            fit({"num_gpu": 3, "time_out": 0.04})
        assert fit({"num_gpu": 2}) == expected()
    finally:
        thaw.set()
    for thread in rank_threads():
        thread.join(30)
    assert not rank_threads()


@pytest.mark.parametrize("reads_before", [0, 1], ids=["finding bins", "binning"])
def test_a_rank_that_freezes_while_it_reads_the_shared_rows_is_named(reads_before):
    X, y, _ = table()
    rows, thaw, readers = X.drop(columns="kind").to_numpy(), threading.Event(), []

    class HungFileSystem(lgb.Sequence):
        def __len__(self):
            return len(rows)

        def __getitem__(self, index):
            if threading.current_thread() in rank_threads():
                readers.append(threading.current_thread().name.removeprefix("waveboost-rank-"))
                if len(readers) > reads_before:
                    thaw.wait(60)
            return rows[index]

    lgb.train(PARAMS, lgb.Dataset(HungFileSystem(), y), 1)  # A rank that compiled would seem frozen too.
    try:
        with pytest.raises(lgb.ClusterError) as caught:
            lgb.train(PARAMS | {"num_gpu": 3, "time_out": 0.04}, lgb.Dataset(HungFileSystem(), y), 1)
        assert re.match(rf"No answer from rank {readers[-1]} \([^)]*\) within time_out", str(caught.value))
    finally:
        thaw.set()
    for thread in rank_threads():
        thread.join(30)
    assert not rank_threads()


def test_ranks_sleep_while_they_wait_for_a_slow_one(device, monkeypatch):
    shares = []

    def lag():
        time.sleep(0.5)  # The others reach their first collective.
        start = time.monotonic(), time.process_time()
        time.sleep(1)
        shares.append((time.process_time() - start[1]) / (time.monotonic() - start[0]))

    fail_on_rank(monkeypatch, 1, lag)
    lgb.train(PARAMS | on_one_card(device, 3), lgb.Dataset(*table(60)[:2]), 3)
    assert len(shares) == 1 and shares[0] < 0.25


def test_bad_input_stays_an_input_error():
    X, y, _ = table()
    with pytest.raises(lgb.InputError, match="label"):
        lgb.train(PARAMS | {"num_gpu": 3}, lgb.Dataset(X, y.where(y.index != 800, 7)))


def test_an_error_in_a_callback_comes_out_as_it_is():
    with pytest.raises(ZeroDivisionError):
        fit({"num_gpu": 3}, [lambda env: 1 / (env.iteration - 1)])
    assert not rank_threads()


@pytest.mark.skipif(sys.platform == "win32", reason="needs pthread_kill")
def test_ctrl_c_ends_the_run(monkeypatch):
    if threading.current_thread() is not threading.main_thread():
        pytest.skip("signals reach only the main thread")
    fail_on_rank(monkeypatch, 1, lambda: signal.pthread_kill(threading.main_thread().ident, signal.SIGINT))
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            fit({"num_gpu": 3}, rounds=10_000)
    finally:
        signal.signal(signal.SIGINT, handler)
    assert not rank_threads()


def test_concurrent_fits_take_turns(device):
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(lambda ranks: fit(on_one_card(device, ranks), rounds=2), [2, 3]))
    assert results == [expected(rounds=2)] * 2


def test_a_forgotten_booster_ends_its_threads():
    booster = lgb.Booster(PARAMS | {"num_gpu": 2}, lgb.Dataset(*table()[:2]))
    booster.update()
    assert len(rank_threads()) == 2
    del booster
    deadline = time.monotonic() + 30
    while rank_threads() and time.monotonic() < deadline:
        gc.collect()
        time.sleep(0.01)
    assert not rank_threads()


@pytest.fixture
def four_gpus(monkeypatch):
    """GPU 0 is working, and GPU 2 is nearly full."""
    loads = {"bus0": (90, 1), "bus1": (3, 2), "bus2": (0, 70), "bus3": (0, 0)}
    nvml = SimpleNamespace(
        NVMLError=OSError,
        nvmlInit=lambda: None,
        nvmlShutdown=lambda: None,
        nvmlDeviceGetHandleByPciBusId=loads.get,
        nvmlDeviceGetUtilizationRates=lambda load: SimpleNamespace(gpu=load[0]),
        nvmlDeviceGetMemoryInfo=lambda load: SimpleNamespace(used=load[1], total=80),
    )
    monkeypatch.setitem(sys.modules, "pynvml", nvml)
    monkeypatch.setattr(discovery, "gpu_count", lambda: 4)
    monkeypatch.setattr(discovery, "gpu_is_usable", lambda gpu: gpu < 4)
    monkeypatch.setattr(driver, "card_of", lambda gpu: SimpleNamespace(bus_id=f"bus{gpu}"))


@pytest.mark.parametrize(
    ("params", "gpus"),
    [
        ({}, [1]),
        ({"num_gpu": 2, "num_threads": 1}, [1, 3]),
        ({"n_gpus": 3}, [1, 2, 3]),
        ({"num_gpu": -1}, [0, 1, 2, 3]),
        ({"gpu_id": 0}, [0]),
        ({"gpu_device_id": 2, "num_gpu": 2}, [2, 3]),
        ({"gpu_device_id_list": "2,0,0"}, [2, 0, 0]),
        ({"device_type": "cpu", "num_gpu": 2}, [None, None]),
        ({"device_type": "cpu", "num_gpu": -1}, [None]),
    ],
)
def test_the_choice_of_gpus(four_gpus, params, gpus):
    assert [place.gpu for place in places_in_process(resolve(params))] == gpus


@pytest.mark.parametrize(
    ("params", "gpus"),
    [
        ({}, [3]),
        ({"device_type": "cuda"}, [3]),
        ({"num_gpu": -1}, [0, 2, 3]),
        ({"num_gpu": 4}, [0, 2, 3]),
        ({"gpu_device_id_list": "1,2"}, [2]),
        ({"gpu_device_id": 1}, [None]),
    ],
)
def test_an_unusable_card_is_passed_over(four_gpus, monkeypatch, params, gpus):
    monkeypatch.setattr(discovery, "gpu_is_usable", lambda gpu: gpu != 1)
    assert [place.gpu for place in places_in_process(resolve(params))] == gpus


def test_the_gpu_that_holds_the_data_comes_first(four_gpus):
    assert [place.gpu for place in places_in_process(resolve({"num_gpu": 2}), home=0)] == [0, 1]


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"num_gpu": 5}, "num_gpu is 5, but this process sees 4"),
        ({"num_gpu": 3, "gpu_device_id_list": "0,1"}, "names 2 devices"),
        ({"gpu_id": 1, "gpu_device_id_list": "0,1"}, "not both"),
    ],
)
def test_impossible_choices_are_refused(four_gpus, params, message):
    with pytest.raises(lgb.LightGBMError, match=message):
        places_in_process(resolve(params))


@pytest.mark.gpu
def test_nvml_knows_the_card_by_its_bus():
    pynvml = pytest.importorskip("pynvml")
    pynvml.nvmlInit()
    handle = pynvml.nvmlDeviceGetHandleByPciBusId(driver.card_of(0).bus_id)
    assert pynvml.nvmlDeviceGetMemoryInfo(handle).total >= driver.card_of(0).memory_bytes
    pynvml.nvmlShutdown()
