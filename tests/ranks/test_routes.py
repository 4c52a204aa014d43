"""The routes between GPUs: their bits, their trials, and the peer route's faults."""

import numpy as np
import pytest
from support.rank_cases import expected, fit
from support.training_cases import random_case

import waveboost as lgb
from waveboost.backends.cuda.backend import CudaBackend
from waveboost.backends.cuda.growth import CudaTreeBuilder
from waveboost.backends.cuda.runtime import driver, peer_memory
from waveboost.collectives import peer, routes
from waveboost.growth.grower import Grower

THREE_GPUS = {"device_type": "cuda", "n_gpus": 3, "verbosity": 1}


def on_one_card(ranks, **more):
    return {"device_type": "cuda", "gpu_device_id_list": [0] * ranks, **more}


@pytest.fixture
def nccl(monkeypatch):
    """Distinct emulated GPUs, with NCCL."""
    from support import fake_nccl

    fake = fake_nccl.install(monkeypatch)
    monkeypatch.setattr(driver, "find_driver", lambda: None)
    yield fake
    assert all(communicator.is_aborted for communicator in fake.communicators)


@pytest.mark.parametrize("learner", ["data", "feature"])
@pytest.mark.parametrize("ranks", [2, 3, 8])
@pytest.mark.parametrize("route", ["copy", "host"])
def test_slower_routes_give_the_same_bits(cuda, route, ranks, learner):
    assert fit(on_one_card(ranks, collective=route, tree_learner=learner), rounds=2) == expected(rounds=2)


@pytest.mark.parametrize("learner", ["data", "feature"])
@pytest.mark.parametrize("ranks", [2, 3, 8])
def test_nccl_gives_the_same_bits(nccl, ranks, learner):
    params = {"device_type": "cuda", "num_gpu": ranks, "collective": "nccl", "tree_learner": learner}
    assert fit(params, rounds=2) == expected(rounds=2)
    assert len(nccl.communicators) == ranks


@pytest.mark.parametrize("learner", ["data", "feature"])
@pytest.mark.parametrize("seed", range(10))
def test_random_fits_through_peer_memory(cuda, seed, learner):
    table, params = random_case(300 + seed, row_counts=(900,))

    def model(machine):
        return lgb.train(params | machine, lgb.Dataset(**table), 3).model_to_string()

    machine = on_one_card(2 + seed % 2, collective="peer", tree_learner=learner)
    assert model(machine) == model({"device_type": "cpu"})


@pytest.mark.parametrize("seed", range(10))
def test_waves_that_are_queued_ahead_give_the_same_bits(cuda, seed):
    table, params = random_case(400 + seed, row_counts=(900,))

    def model(machine):
        return lgb.train(params | machine, lgb.Dataset(**table), 4).model_to_string()

    machine = on_one_card(2, collective="copy", tree_learner="feature" if seed % 3 == 0 else "data")
    assert model(machine) == model({"device_type": "cpu"})


def test_nccl_reads_one_plan_a_tree(nccl, monkeypatch):
    X = np.random.default_rng(0).normal(size=(2000, 4))
    params = {"device_type": "cuda", "num_gpu": 2, "collective": "nccl", "max_depth": 4, "num_leaves": 16}
    booster = lgb.Booster(params | {"verbosity": -1}, lgb.Dataset(X, X.sum(axis=1)))
    booster.update()
    reads, status = [], CudaTreeBuilder.status
    monkeypatch.setattr(CudaTreeBuilder, "status", lambda self: reads.append(self) or status(self))
    for _ in range(3):
        booster.update()
    booster.free_dataset()
    assert len(reads) == 2 * 3


def test_peer_memory_comes_first(nccl, capsys):
    assert fit(THREE_GPUS, rounds=2) == expected(rounds=2)
    told = "Training on 3 ranks, which divide the rows and reduce through peer memory: GPU 0; GPU 1; GPU 2."
    assert told in capsys.readouterr().out and not nccl.communicators


def refuse_access(patch):
    def refuse(backend, other):
        if backend.gpu == 1:
            raise RuntimeError("no peer access")

    patch.setattr(peer_memory, "enable_access", refuse)
    return "on rank 1 (GPU 1), no peer access."


def misdirect(patch, buffer_number):
    """Rank 1's accesses to a buffer of rank 2 go astray without an error, as they do behind some IOMMUs."""
    attach, nowhere, seen = peer_memory.attach, np.zeros(2**21, np.int64), []

    def astray(backend, exported):
        if (backend.gpu, exported.gpu) == (1, 2):
            seen.append(exported)
            if len(seen) == buffer_number + 1:
                return nowhere.ctypes.data
        return attach(backend, exported)

    patch.setattr(peer_memory, "attach", astray)
    patch.setattr(peer, "_TRIAL_SECONDS", 1)


def lose_signals(patch):
    misdirect(patch, 0)
    return "no signal came from rank"


def read_zeros(patch):
    misdirect(patch, 1)
    return "on rank 1 (GPU 1), a known sum came out wrong."


@pytest.mark.parametrize("fault", [refuse_access, lose_signals, read_zeros])
def test_broken_peer_access_falls_back_to_nccl(nccl, fault, monkeypatch, capsys):
    reason = fault(monkeypatch)
    abandoned = len(peer._abandoned)
    assert fit(THREE_GPUS, rounds=2) == expected(rounds=2) and len(peer._abandoned) == abandoned
    told = capsys.readouterr().out
    assert (
        "cannot reduce through peer memory" in told
        and reason in told
        and "reduce through NCCL: GPU 0" in told
    )


@pytest.mark.parametrize(
    ("fault", "value", "reason"), [("is_stalled", True, "did not answer"), ("broken_rank", 0, "RemoteError")]
)
def test_an_nccl_that_does_not_start_falls_back_to_copies(nccl, fault, value, reason, monkeypatch, capsys):
    refuse_access(monkeypatch)
    monkeypatch.setattr(routes, "_TRIAL_SECONDS", 2)
    setattr(nccl, fault, value)
    assert fit(THREE_GPUS, rounds=2) == expected(rounds=2)
    told = capsys.readouterr().out
    assert reason in told and "reduce through device-to-device copies: GPU 0" in told


def test_a_forced_route_does_not_fall_back(nccl, monkeypatch):
    refuse_access(monkeypatch)
    with pytest.raises(
        lgb.DeviceError, match=r"cannot reduce through peer memory: on rank 1 .*no peer access"
    ):
        fit(THREE_GPUS | {"collective": "peer"})


def test_a_forced_route_on_cpus_warns(capsys):
    fit({"num_gpu": 2, "collective": "peer", "verbosity": 0}, rounds=1)
    assert "collective='peer' has no effect" in capsys.readouterr().out


def test_a_gpu_that_stays_away_is_named_and_the_card_works_on(cuda, monkeypatch):
    fit(on_one_card(3), rounds=2)  # A rank that compiled would seem frozen too.
    grow = Grower.follow

    def skip(self, batch):
        if self.spec.rank != 2 or batch.round_number < 2:
            grow(self, batch)

    with monkeypatch.context() as patch:
        patch.setattr(Grower, "follow", skip)
        with pytest.raises(lgb.ClusterError, match=r"No answer from rank 2 \([^)]*\) within time_out"):
            fit(on_one_card(3, time_out=0.1))
    assert fit(on_one_card(3), rounds=2) == expected(rounds=2)


def test_ctrl_c_keeps_only_whole_trees(cuda, monkeypatch):
    follow, boosters = Grower.follow, []

    def interrupt(self, batch):
        if self.spec.rank == 1 and batch.round_number == 2:
            raise KeyboardInterrupt
        follow(self, batch)

    def train(rounds, machine):
        X = np.random.default_rng(0).normal(size=(3000, 4))
        keep = [lambda env: boosters.append(env.model)]
        return lgb.train({"verbosity": -1, **machine}, lgb.Dataset(X, X.sum(axis=1)), rounds, callbacks=keep)

    monkeypatch.setattr(Grower, "follow", interrupt)
    with pytest.raises(KeyboardInterrupt):
        train(5, on_one_card(3))
    assert boosters[0].dump_model()["tree_info"] == train(2, {"device_type": "cpu"}).dump_model()["tree_info"]


def test_on_device_functions_use_no_link_that_failed_its_trial(nccl, monkeypatch):
    from support.emulator import EmulatedBackend

    def model(params):
        X = np.random.default_rng(0).normal(size=(300, 2))
        objective = lgb.on_device(lambda scores, rows: (scores - X[:, 0], scores * 0 + 1))
        params = {"objective": objective, "verbosity": -1, **params}
        return lgb.train(params, lgb.Dataset(X, X[:, 0]), 2).model_to_string()

    read_zeros(monkeypatch)
    monkeypatch.setattr(EmulatedBackend, "copy", lambda self, target, source: self.clear(target))
    assert model({"device_type": "cuda", "num_gpu": 3}) == model({"device_type": "cpu"})


def test_any_tree_learner_is_still_accepted():
    X = np.random.default_rng(0).normal(size=(100, 2))
    with pytest.warns(UserWarning, match="'fetaure' is not one of auto, data, feature"):
        booster = lgb.Booster({"tree_learner": "fetaure", "device_type": "cpu"}, lgb.Dataset(X, X[:, 0]))
    with pytest.warns(UserWarning, match="new tree_learner has no effect"):
        booster.reset_parameter({"tree_learner": "data"})
    assert not booster.update()


@pytest.mark.gpu
@pytest.mark.parametrize("learner", ["data", "feature"])
@pytest.mark.parametrize("ranks", [3, 8])
def test_random_delays_give_no_wrong_sum(ranks, learner, monkeypatch):
    """Before each step of an exchange, a rank's GPU may idle for up to 60 microseconds."""
    cupy = pytest.importorskip("cupy")
    source = """extern "C" __global__ void idle(unsigned salt) {
        long long start = clock64();
        unsigned draw = ((unsigned)start + salt) * 2654435761u >> 12;
        while (draw % 4 == 0 && clock64() - start < draw % 100000) {}
    }"""
    idle, launch, rng = cupy.RawKernel(source, "idle"), CudaBackend.launch, np.random.default_rng(ranks)
    idle((1,), (1,), (np.uint32(0),))

    def delayed(self, file, *arguments, **options):
        if file.startswith("ranks/peer"):
            idle((1,), (1,), (np.uint32(rng.integers(2**32)),), stream=self.stream)
        launch(self, file, *arguments, **options)

    X = rng.normal(size=(150_000, 24))
    y = X[:, 0] * X[:, 1] + np.sin(X).sum(axis=1) + rng.normal(size=len(X))

    def run(machine):
        params = {"num_leaves": 40, "learning_rate": 0.01, "bagging_fraction": 0.8, "bagging_freq": 1}
        history, rows = {}, lgb.Dataset(X, y)
        valid = [lgb.Dataset(X[:5000], y[:5000], reference=rows)]
        params |= {"time_out": 0.5, "verbosity": -1, **machine}
        booster = lgb.train(params, rows, 1000, valid, callbacks=[lgb.record_evaluation(history)])
        return booster.model_to_string(), history

    alone = run({"device_type": "cuda"})
    monkeypatch.setattr(CudaBackend, "launch", delayed)
    assert run(on_one_card(ranks, collective="peer", tree_learner=learner)) == alone
