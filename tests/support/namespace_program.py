"""Trains with a worker in this network namespace and one in another: `namespace_program.py OTHER FOLDER`."""

import subprocess
import sys
from pathlib import Path

import distributed
import psutil
import pytest

import waveboost as lgb
from support.rank_cases import dask_fit, dask_options, dask_security, expected, tls_files

HERE, THERE = "10.77.0.1", "10.77.0.2"


def set_link(state):
    subprocess.run(["ip", "link", "set", "wire", state], check=True)


def cut_link(env):
    if env.iteration == 2 and distributed.get_worker().ip == HERE:
        set_link("down")


def check_sockets(env):
    """This rank's listener and its connection to its peer."""
    transport, own = lgb.ranks.cluster.current().host.transport, distributed.get_worker().ip
    (listener,), (writer,) = transport._server.sockets, transport._writers.values()
    assert listener.getsockname()[0] == own
    assert {own, writer.get_extra_info("peername")[0]} == {HERE, THERE}
    assert writer.get_extra_info("ssl_object").getpeercert()


def story(client):
    client.wait_for_workers(2, 120)
    assert dask_fit(client, callbacks=[check_sockets]) == expected()
    with pytest.raises(lgb.ClusterError, match=rf"No answer from rank \d \(tls://{THERE}:\d+\).*cut off"):
        dask_fit(client, {"time_out": 0.08}, [cut_link])
    set_link("up")
    assert dask_fit(client, rounds=2) == expected(rounds=2)


def main(other, folder):
    certificate, key = tls_files(folder)
    options = dask_options(HERE) | {"processes": False, "protocol": "tls://"}
    with (
        distributed.LocalCluster(n_workers=1, security=dask_security(certificate, key), **options) as local,
        local.get_client() as client,
    ):
        command = [
            "ip",
            "netns",
            "exec",
            other,
            sys.executable,
            "-m",
            "dask",
            "worker",
            local.scheduler_address,
        ]
        command += f"--host {THERE} --nthreads 1 --no-nanny --no-dashboard".split()
        worker = psutil.Popen(
            [*command, "--tls-ca-file", certificate, "--tls-cert", certificate, "--tls-key", key]
        )
        try:
            story(client)
        finally:
            worker.kill()


main(sys.argv[1], Path(sys.argv[2]))
