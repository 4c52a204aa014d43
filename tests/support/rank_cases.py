"""Tables, fits and faults that the tests of threads, Dask and MPI share. Other processes import it too."""

import os
import shutil
import signal
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest

import waveboost as lgb
from waveboost.ranks import cluster

ROWS = 900
ROUNDS = 12
PARAMS = {
    "objective": "multiclass",
    "num_class": 3,
    "num_leaves": 7,
    "min_data_in_leaf": 5,
    "min_data_per_group": 5,
    "learning_rate": 0.9,
    "max_bin": 31,
    "bin_construct_sample_cnt": 600,
    "bagging_fraction": 0.7,
    "bagging_freq": 1,
    "feature_fraction": 0.8,
    "device_type": "cpu",
    "num_threads": 1,
    "time_out": 3,
    "verbosity": -1,
}

# NCCL takes ranks with different host ids for different machines, and so lets them share one card.
NCCL_ON_LOOPBACK = {
    "NCCL_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_FAMILY": "AF_INET",
    "NCCL_NET": "Socket",
    "NCCL_IB_DISABLE": "1",
    "NCCL_P2P_DISABLE": "1",
    "NCCL_SHM_DISABLE": "1",
    "NCCL_NVLS_ENABLE": "0",
    "NCCL_MNNVL_ENABLE": "0",
    "NCCL_RAS_ENABLE": "0",
    "NCCL_DEBUG": "WARN",
}


def child_environment():
    """Lets another process import this module, and waveboost wherever this process found it."""
    folders = [Path(__file__).parents[1], Path(lgb.__file__).parent.parent]
    inherited = [Path(path).absolute() for path in os.environ.get("PYTHONPATH", "").split(os.pathsep) if path]
    return {
        **os.environ,
        **NCCL_ON_LOOPBACK,
        "PYTHONPATH": os.pathsep.join(map(str, folders + inherited)),
        "PYTHONUNBUFFERED": "1",
        "OPENBLAS_NUM_THREADS": "1",
    }


def use_own_nccl_host():
    os.environ["NCCL_HOSTID"] = f"process-{os.getpid()}"


def table(rows=ROWS, seed=0):
    """Features, labels and weights. Only the last rows have class 2, and only the first the category "a"."""
    rng = np.random.default_rng(seed)
    numbers = rng.normal(size=(rows, 4))
    kinds = np.where(np.arange(rows) < rows // 8, 0, rng.integers(1, 7, rows))
    y = (numbers[:, 0] + numbers[:, 1] * (kinds % 2) + rng.normal(size=rows) > 0) * 1
    y[(np.arange(rows) > rows * 3 // 4) & (numbers[:, 2] > 0)] = 2
    numbers[rng.random(numbers.shape) < 0.05] = np.nan
    X = pd.DataFrame(numbers, columns=list("pqrs")).assign(kind=np.array(list("abcdefg"))[kinds])
    return X, pd.Series(y), pd.Series(rng.uniform(0.5, 2, rows))


def validation_table():
    return table(300, seed=1)[:2]


def early_stopping():
    return lgb.early_stopping(2, verbose=False)


def fit(params=None, callbacks=(), rounds=ROUNDS, share=lambda rows: rows, stops_early=False, **options):
    """The model and its history, from this process's `share` of each table."""
    X, y, weight = map(share, table())
    train_set = lgb.Dataset(X, y, weight=weight)
    valid_set = lgb.Dataset(*map(share, validation_table()), reference=train_set)
    history = {}
    callbacks = [*callbacks, lgb.record_evaluation(history), *[early_stopping()] * stops_early]
    params = PARAMS | (params or {})
    booster = lgb.train(params, train_set, rounds, [valid_set], callbacks=callbacks, **options)
    return outcome(booster, history)


def outcome(booster, history):
    return {"model": booster.model_to_string(), "best": booster.best_iteration, "history": history}


@cache
def expected(stops_early=False, rounds=ROUNDS):
    """What one CPU thread gives."""
    result = fit(stops_early=stops_early, rounds=rounds)
    assert 0 < result["best"] < rounds - 2 if stops_early else result["model"].count("Tree=") == 3 * rounds
    return result


@dataclass
class Fault:
    """A callback that makes one rank of a cluster fail. With a `marker`, it fails only once."""

    kind: str
    rank: int = 1
    iteration: int = 2
    marker: Path | None = None

    def __call__(self, env):
        if cluster.rank() != self.rank or env.iteration != self.iteration:
            return
        if self.marker is not None:
            if self.marker.exists():
                return
            self.marker.write_text(f"{os.getpid()} {time.time()}")
        if self.kind == "raise":
            raise KeyError("a slip in a callback")
        if self.kind == "memory":
            np.empty(2**60, np.uint8)
        if self.kind == "leave":
            raise lgb.EarlyStopException(env.iteration, [])
        signal.raise_signal(getattr(signal, self.kind))

    def process_id(self):
        return int(self.marker.read_text().split()[0])

    def seconds_since(self):
        return time.time() - float(self.marker.read_text().split()[1])


def tls_files(folder, name="cluster"):
    """A self-signed certificate, which is its own authority, and its key."""
    if not shutil.which("openssl"):
        pytest.skip("needs openssl")
    certificate, key = str(folder / f"{name}.crt"), str(folder / f"{name}.key")
    request = f"openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN={name}".split()
    subprocess.run([*request, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    return certificate, key


def dask_security(certificate, key):
    from distributed import Security

    files = {f"tls_{role}_cert": certificate for role in ("client", "scheduler", "worker")}
    files |= {f"tls_{role}_key": key for role in ("client", "scheduler", "worker")}
    return Security(require_encryption=True, tls_ca_file=certificate, **files)


def dask_options(host):
    """For a `LocalCluster` that listens on one address only."""
    web = {"dashboard_address": f"{host}:0", "worker_dashboard_address": f"{host}:0"}
    return web | {
        "host": host,
        "threads_per_worker": 1,
        "memory_limit": 0,
        "scheduler_kwargs": {"dashboard": False},
    }


def partitioned(rows, edges):
    """A Dask frame or series that any worker can compute again, cut at these rows."""
    import dask.dataframe

    spans = list(pairwise([0, *edges, len(rows)]))
    with dask.config.set({"dataframe.convert-string": False}):
        return dask.dataframe.from_map(partial(_rows_between, rows), spans, meta=rows.iloc[:0])


def _rows_between(rows, span):
    return rows.iloc[slice(*span)]


def dask_fit(client, params=None, callbacks=(), rounds=ROUNDS, stops_early=False, **options):
    """`fit` on a Dask cluster, from partitions that are uneven, empty, and cut differently in each column."""
    X, y, weight = map(partitioned, table(), [(10, 10, 400, 650), (450,), ()])
    valid_set = tuple(map(partitioned, validation_table(), [(1,), (1,)]))
    history = {}
    callbacks = [*callbacks, lgb.record_evaluation(history), *[early_stopping()] * stops_early]
    options |= {"weight": weight, "valid_sets": [valid_set], "callbacks": callbacks}
    return outcome(lgb.dask.train(client, PARAMS | (params or {}), X, y, rounds, **options), history)


def run_program(command, seconds, folder):
    """The exit status and the output of a program. It and its children end within the time."""
    log = folder / "output.txt"
    with log.open("w") as output:
        process = psutil.Popen(command, env=child_environment(), stdout=output, stderr=subprocess.STDOUT)
    try:
        status = process.wait(seconds)
    except psutil.TimeoutExpired:
        status = None
        for member in [*process.children(recursive=True), process]:
            with suppress(psutil.NoSuchProcess):
                member.kill()
    text = log.read_text(errors="replace")
    print(text)
    assert status is not None, f"{command} still ran after {seconds} s"
    return status, text


def stay_dead(dask_worker):
    """Keep a nanny from starting another worker in place of one that is killed."""

    async def do_nothing():
        pass

    dask_worker.instantiate = do_nothing


def record_route(path):
    """A callback that writes down what carries the reductions."""
    return lambda env: path.write_text(env.model._run.route)
