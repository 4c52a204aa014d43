"""`waveboost.cluster` and LightGBM's lists of machines, over real connections on loopback."""

import contextvars
import gc
import inspect
import pickle
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest
from support.rank_cases import PARAMS, Fault, child_environment, expected, fit, table

import waveboost as lgb
from waveboost.cli.lightgbm_tasks import run_task
from waveboost.cli.training import TrainOptions, train_on_file
from waveboost.collectives import rendezvous
from waveboost.ranks import cluster, launchers

HOST = "127.0.0.1"
SECRET = "known-to-this-test"
PROGRAM = Path(__file__).parents[1] / "support" / "cluster_program.py"
X, y, _ = table()


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    for name in ["RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS"]:
        monkeypatch.delenv(name, raising=False)
    for name in ["SLURM_STEP_NODELIST", "SLURM_JOB_ID", "SLURM_STEP_ID"]:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("WAVEBOOST_SECRET", SECRET)


@pytest.fixture
def ports():
    """Three that are bound but not listening, so that no other program can take them."""
    with ExitStack() as stack:
        holders = [stack.enter_context(socket.socket()) for _ in range(3)]
        for holder in holders:
            holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            holder.bind((HOST, 0))
        yield [holder.getsockname()[1] for holder in holders]


@pytest.fixture
def address(ports):
    return f"{HOST}:{ports[0]}"


def outcomes(function, ranks):
    """Each rank's result or error, with a thread for each."""
    with ThreadPoolExecutor(len(ranks)) as pool:
        futures = [pool.submit(function, rank) for rank in ranks]
    return [future.exception() or future.result() for future in futures]


def share_of(rank):
    """Of three ranks, the second has no rows."""
    return lambda rows: rows[[slice(len(rows) // 3), slice(0), slice(len(rows) // 3, None)][rank]]


def open_clusters():
    return [thread for thread in threading.enumerate() if thread.name == "waveboost-cluster"]


def test_ranks_build_the_model_of_one_thread_and_may_meet_again(address, capsys):
    def train(rank):
        time.sleep(0.2 * (rank == 0))
        with lgb.cluster(rank, 3, address) as member:
            assert (member.rank, member.size) == (rank, 3)
            first = fit({"verbosity": 1}, share=share_of(rank), stops_early=True)
        with lgb.cluster(rank, 3, address, SECRET.encode()):
            return first, fit(rounds=2, share=share_of(rank))

    assert outcomes(train, range(3)) == [(expected(stops_early=True), expected(rounds=2))] * 3
    log = capsys.readouterr().out
    assert "Training on 3 ranks" in log and SECRET not in log + expected(rounds=2)["model"]
    assert not open_clusters()


@pytest.mark.timeout(150)
@pytest.mark.parametrize(
    ("device_type", "collective", "route"),
    [
        ("cpu", "host", "the host"),
        pytest.param("cuda", "nccl", "NCCL", marks=pytest.mark.gpu),
        pytest.param("cuda", "peer", "peer memory", marks=pytest.mark.gpu),
    ],
)
def test_processes_build_the_model_of_one_thread(ports, tmp_path, device_type, collective, route):
    wanted = expected(stops_early=True)
    command = [sys.executable, PROGRAM.with_name("torchrun_program.py"), device_type, collective, tmp_path]
    shared = child_environment() | {
        "WORLD_SIZE": "3",
        "MASTER_ADDR": HOST,
        "MASTER_PORT": str(ports[0] - 1000),
    }
    with ExitStack() as stack:
        children = [subprocess.Popen(command, env=shared | {"RANK": str(rank)}) for rank in range(3)]
        for child in children:
            stack.callback(child.kill)
        assert [child.wait() for child in children] == [0] * 3
    assert [pickle.loads((tmp_path / f"result-{rank}").read_bytes()) for rank in range(3)] == [wanted] * 3
    assert (tmp_path / "route-0").read_text() == route


def test_the_ranks_train_again_after_an_error(address):
    def train(rank):
        with lgb.cluster(rank, 3, address):
            with pytest.raises(KeyError if rank == 1 else lgb.ClusterError, match="a slip in a callback"):
                fit(share=share_of(rank), callbacks=[Fault("raise")])
            return fit(rounds=2, share=share_of(rank))

    assert outcomes(train, range(3)) == [expected(rounds=2)] * 3


def test_a_rank_that_leaves_the_block_is_named(address):
    def train(rank):
        with lgb.cluster(rank, 2, address):
            return fit() if rank == 0 else "left"

    error, left = outcomes(train, range(2))
    assert left == "left" and isinstance(error, lgb.ClusterError)
    assert str(error).startswith("Lost rank 1 (process ") and "left the cluster" in str(error)


def test_a_frozen_rank_and_a_killed_one_are_named(ports, tmp_path):
    """Rank 1 is a process with torchrun's variables."""
    variables = {"RANK": 1, "WORLD_SIZE": 3, "MASTER_ADDR": HOST, "MASTER_PORT": ports[0] - 1000}
    variables |= {"MARKER": tmp_path / "marker"}
    expected(rounds=2)  # Fills Numba's cache for both processes.
    child = psutil.Popen(
        [sys.executable, PROGRAM],
        env=child_environment() | {name: str(variables[name]) for name in variables},
    )

    def train(rank):
        with lgb.cluster(rank, 3, (HOST, ports[0]), time_out=3):
            assert fit(rounds=2, share=share_of(rank)) == expected(rounds=2)
            with pytest.raises(
                lgb.ClusterError, match=rf"No answer from rank 1 \(process {child.pid} .*frozen"
            ):
                fit({"time_out": 0.06}, share=share_of(rank))
            child.resume()
            assert fit(rounds=2, share=share_of(rank)) == expected(rounds=2)
            for _ in range(2):
                with pytest.raises(lgb.ClusterError, match=rf"Lost rank 1 \(process {child.pid} .*died"):
                    fit(share=share_of(rank))

    try:
        assert outcomes(train, [0, 2]) == [None, None]
        assert Fault("SIGKILL", marker=tmp_path / "marker").seconds_since() < 10
    finally:
        child.kill()
        child.wait()


def enter(rank, size, address, **options):
    with lgb.cluster(rank, size, address, **options):
        return "entered"


def test_ranks_that_never_start_are_named(address):
    errors = outcomes(lambda rank: enter(rank, 4, address, time_out=0.03), range(2))
    assert all(isinstance(error, lgb.ClusterError) for error in errors)
    assert all("(0.03 minutes) for ranks 2, 3 of 4 to join" in str(error) for error in errors)
    with pytest.raises(lgb.ClusterError, match=f"for rank 0 at {address}.*ConnectionRefusedError"):
        enter(1, 2, address, time_out=0.003)


@pytest.mark.parametrize(
    ("second", "cause"),
    [({"secret": "a-wrong-one"}, "not have the same secret"), ({"size": 3}, "different sizes")],
)
def test_a_rank_that_does_not_belong_is_named_at_both_ends(address, monkeypatch, second, cause):
    monkeypatch.setattr(rendezvous, "_SECONDS_AFTER_REFUSAL", 0.1)
    for error in outcomes(
        lambda rank: enter(rank, address=address, **{"size": 2} | (second if rank else {})), [0, 1]
    ):
        assert isinstance(error, lgb.ClusterError) and cause in str(error)
        assert SECRET not in str(error) and "a-wrong-one" not in str(error)


def test_a_wrong_secret_does_not_keep_the_right_one_out(address):
    def join(rank):
        if rank == 1:
            with pytest.raises(lgb.ClusterError, match="same secret"):
                enter(1, 2, address, secret="a-wrong-one")
        return enter(rank, 2, address)

    assert outcomes(join, range(2)) == ["entered"] * 2


def test_a_port_that_is_taken_is_named():
    with socket.create_server((HOST, 0)) as other, pytest.raises(lgb.ClusterError, match="cannot listen at"):
        enter(0, 2, other.getsockname())
    assert not open_clusters()


def test_nothing_listens_without_a_secret(address, ports, monkeypatch):
    monkeypatch.delenv("WAVEBOOST_SECRET")
    monkeypatch.setattr(rendezvous.Rendezvous, "listen", None)
    listed = {"machines": [f"{HOST}:{port}" for port in ports], "local_listen_port": ports[0]}
    for start in (
        lambda: enter(0, 2, address),
        lambda: enter(0, 2, address, secret=" "),
        lambda: fit(listed),
    ):
        with pytest.raises(lgb.InputError, match=r"never listens without a shared secret.*WAVEBOOST_SECRET"):
            start()
    with lgb.cluster(0, 1):
        assert fit(rounds=2) == expected(rounds=2)


SRUN = "SLURM_PROCID=5 SLURM_STEP_NUM_TASKS=8 SLURM_JOB_ID=1234 SLURM_STEP_ID=1"


@pytest.mark.parametrize(
    ("variables", "wanted"),
    [
        ("RANK=1 WORLD_SIZE=2 MASTER_ADDR=head MASTER_PORT=29500", (1, 2, "head:30500")),
        ("RANK=1 WORLD_SIZE=2 MASTER_ADDR=::1 MASTER_PORT=65000", (1, 2, "[::1]:64000")),
        (f"{SRUN} SLURM_STEP_NODELIST=gpu[07-09,12],big1", (5, 8, "gpu07:23341")),
        (f"{SRUN} SLURM_STEP_NODELIST=big1,gpu[1,2]", (5, 8, "big1:23341")),
        (f"{SRUN} SLURM_STEP_NODELIST=r[1-2]n[03,05]", (5, 8, "r1n03:23341")),
        (f"{SRUN} SLURM_STEP_NODELIST=a RANK=0 WORLD_SIZE=4 MASTER_ADDR=b MASTER_PORT=1", (0, 4, "b:1001")),
    ],
)
def test_the_defaults_come_from_the_launcher(variables, wanted, monkeypatch):
    class Unconnected:
        def __init__(self, rank, size, secret, timeout):
            self.place = rank, size

        def meet(self, first):
            raise LookupError((*self.place, str(first)))

        def close(self):
            pass

    monkeypatch.setattr(launchers, "Rendezvous", Unconnected)
    for variable in variables.split():
        monkeypatch.setenv(*variable.split("="))
    with pytest.raises(LookupError) as met:
        enter(None, None, None)
    assert met.value.args[0] == wanted


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((None, None, None), "Pass size=.*WORLD_SIZE or SLURM_STEP_NUM_TASKS"),
        ((2, 2, None), "rank must be an integer from 0 to 1, not 2"),
        ((0, 2, None), "Pass address=.*MASTER_ADDR"),
        ((0, 2, HOST), "address must be rank 0's host and port"),
    ],
)
def test_bad_arguments_are_named(arguments, cause):
    with pytest.raises(lgb.InputError, match=cause):
        enter(*arguments)


@pytest.mark.parametrize(
    ("host", "number", "bound"),
    [
        ("localhost", HOST, HOST),
        (HOST, HOST, HOST),
        ("node1", "192.0.2.1", "192.0.2.1"),
        ("node1", "127.0.1.1", "0.0.0.0"),
    ],
)
def test_the_interface_is_the_one_that_other_ranks_dial(host, number, bound, monkeypatch):
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: [(None, None, None, "", (number, 0))])
    assert rendezvous.interface_for(host) == bound


# LightGBM's lists of machines.


def listed(ports, rank):
    return {"machines": ",".join(f"{HOST}:{port}" for port in ports), "local_listen_port": ports[rank]}


def test_machines_give_the_model_of_one_thread(ports):
    results = outcomes(
        lambda rank: fit(listed(ports, rank), share=share_of(rank), stops_early=True), range(3)
    )
    assert results == [expected(stops_early=True)] * 3
    assert not open_clusters()


def test_a_rank_that_had_to_dial_again_frees_its_port_without_the_collector(ports):
    def train(rank):
        time.sleep(0.3 * (rank == 0))
        return fit(listed(ports[:2], rank), rounds=2, share=share_of(2 * rank))

    gc.disable()
    try:
        assert outcomes(train, range(2)) == [expected(rounds=2)] * 2
        assert not open_clusters()
    finally:
        gc.enable()


@pytest.mark.parametrize(("preset", "fails"), [("none", False), ("none", True), ("accurate", False)])
def test_a_fit_frees_its_port_though_its_frames_are_kept(ports, preset, fails):
    kept = []

    def keep_frames(env):
        kept.append((inspect.stack(0), contextvars.copy_context()))
        if fails:
            raise ValueError("a callback's own")

    def train(rank):
        rows = lgb.Dataset(*map(share_of(2 * rank), (X, y)))
        return lgb.train(
            PARAMS | listed(ports[:2], rank) | {"preset": preset}, rows, 2, callbacks=[keep_frames]
        )

    results = outcomes(train, range(2))
    assert kept and [isinstance(result, Exception) for result in results] == [fails] * 2
    assert not open_clusters()


def test_an_estimator_with_a_file_of_machines_learns_the_classes_of_all(ports, tmp_path):
    path = tmp_path / "mlist.txt"
    path.write_bytes(("\ufeff# ours\r\n" + "".join(f"{HOST} {port}\r\n\r\n" for port in ports)).encode())

    def model(share, **network):
        classifier = lgb.LGBMClassifier(n_estimators=2, class_weight="balanced", **PARAMS, **network)
        return classifier.fit(share(X), share(y)).booster_.model_to_string()

    results = outcomes(
        lambda rank: model(share_of(rank), mlist=path, num_machines=3, port=ports[rank]), range(3)
    )
    assert results == [model(lambda rows: rows)] * 3


def test_the_command_line_numbers_the_classes_of_all_machines_alike(ports, tmp_path):
    rows = X.assign(label=y.map({0: "b", 1: "c", 2: "a"}))

    def train(name, share, network):
        share(rows).to_csv(tmp_path / f"{name}.csv", index=False)
        params = {"num_iterations": "2", "num_threads": "1", "device": "cpu", "verbosity": "-1", **network}
        train_on_file(
            tmp_path / f"{name}.csv", TrainOptions(tmp_path / f"{name}.txt", ["label"], holdout=0.2), params
        )
        return (tmp_path / f"{name}.txt").read_text()

    results = outcomes(lambda rank: train(rank, share_of(2 * rank), listed(ports[:2], rank)), range(2))
    assert results == [train("alone", lambda rows: rows, {})] * 2


@pytest.mark.parametrize("learner", ["feature", "voting"])
def test_lightgbms_command_line_divides_a_file_that_all_machines_have(ports, tmp_path, learner):
    X.assign(label=y).to_csv(tmp_path / "rows.csv", index=False)
    (tmp_path / "rows.csv.query").write_text(f"7\n{len(y) - 107}\n100\n")
    (tmp_path / "rows.csv.weight").write_text("".join(f"{row % 3 + 1}\n" for row in range(len(y))))
    (tmp_path / "mlist.txt").write_text("".join(f"{HOST} {port}\n" for port in ports[:2]))
    settings = [f"data={tmp_path}/rows.csv", f"valid={tmp_path}/rows.csv", "header=true", "label=name:label"]
    settings += [f"mlist={tmp_path}/mlist.txt", f"tree_learner={learner}", "device=cpu", "num_trees=2"]

    def train(name, *network):
        run_task([*settings, *network, "num_threads=1", "verbose=-1", f"output_model={tmp_path}/{name}"])
        return (tmp_path / str(name)).read_text()

    results = outcomes(lambda rank: train(rank, "num_machines=2", f"local_port={ports[rank]}"), range(2))
    assert results == [train("alone")] * 2


def test_a_booster_stays_connected_until_free_network(ports):
    def train(rank):
        booster = lgb.Booster(PARAMS | listed(ports, rank), lgb.Dataset(*map(share_of(rank), (X, y))))
        booster.update()
        booster.update()
        text = booster.free_network().model_to_string()
        with pytest.raises(lgb.ClusterError, match="left the cluster"):
            booster.update()
        return text

    alone = lgb.Booster(PARAMS, lgb.Dataset(X, y))
    alone.update(), alone.update()
    assert outcomes(train, range(3)) == [alone.model_to_string()] * 3
    assert not open_clusters()


def test_set_network_makes_a_training_booster_a_rank(ports):
    def train(rank):
        rows = slice(450 * rank, 450 * (rank + 1))
        booster = lgb.Booster(PARAMS, lgb.Dataset(X[rows], y[rows], free_raw_data=False))
        booster.set_network([*listed(ports[:2], 0)["machines"].split(","), f"rank={rank}"], num_machines=2)
        booster.update()
        assert cluster.size() == 2 and booster.free_network() is booster and cluster.size() == 1
        return booster.model_to_string()

    alone = lgb.Booster(PARAMS, lgb.Dataset(X, y))
    alone.update()
    assert outcomes(train, range(2)) == [alone.model_to_string()] * 2


def test_machines_that_each_have_the_whole_table_are_warned(ports):
    with pytest.warns(UserWarning, match="All 2 machines have the same labels"):
        first, second = outcomes(lambda rank: fit(listed(ports[:2], rank), rounds=1), range(2))
    assert first == second and first["model"]


@pytest.mark.parametrize(
    "params",
    [{"local_listen_port": 12400}, {"num_machines": 1, "machines": f"{HOST}:1,{HOST}:2"}, {"mlist": "none"}],
)
@pytest.mark.filterwarnings("error")
def test_one_machine_needs_no_network(params, monkeypatch):
    monkeypatch.delenv("WAVEBOOST_SECRET")
    assert fit(params, rounds=2) == expected(rounds=2)


@pytest.mark.parametrize(
    ("params", "cause"),
    [
        ({"num_machines": 2}, "needs machines or machine_list_filename"),
        ({"workers": 4}, "machines must be a list of `host:port`"),
        ({"machines": f"{HOST}:1,{HOST}:2", "num_machines": 3}, "the list of machines has 2"),
        ({"machines": f"{HOST}:1,{HOST}:1"}, "more than once"),
        ({"machines": f"{HOST}:1,{HOST}:2,rank=2"}, "the ranks are 0 to 1"),
        ({"machines": f"{HOST}:1,{HOST}:2"}, "None of the machines .* local_listen_port=12400"),
        ({"mlist": "absent.txt", "num_machines": 2}, "Cannot read machine_list_filename"),
    ],
)
def test_a_bad_list_of_machines_is_named(params, cause):
    with pytest.raises(lgb.InputError, match=cause):
        fit(params)


def test_a_list_of_machines_in_a_cluster_has_no_effect():
    with lgb.cluster(0, 1), pytest.warns(UserWarning, match="in a cluster of 1 already"):
        assert fit({"machines": f"{HOST}:1,{HOST}:2"}, rounds=2) == expected(rounds=2)
