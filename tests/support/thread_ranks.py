"""Runs a function on several ranks, as threads."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from waveboost.backends import open_backend
from waveboost.collectives.devices import CopyCollective
from waveboost.collectives.host import HostCollective
from waveboost.collectives.transport import thread_transports
from waveboost.errors import ClusterError


def outcomes_on_ranks(size, function, device="cpu", timeout=120, gpu_collective=CopyCollective):
    """Each rank's finished future of `function(backend, collective)`. GPU ranks share GPU 0."""

    def run(transport):
        host = HostCollective(transport, timeout)
        try:
            with open_backend(device, threads=1) as backend:
                collective = host if device == "cpu" else gpu_collective(host, backend)
                with closing(collective):
                    result = function(backend, collective)
                    collective.finish()
                    return result
        except BaseException as error:
            host.abort(error)
            raise

    with ThreadPoolExecutor(size) as pool:
        return [pool.submit(run, transport) for transport in thread_transports(["a test thread"] * size)]


def on_ranks(size, function, device="cpu", **options):
    """Each rank's result of `function(backend, collective)`. Raises the error that ended the run, if any."""
    outcomes = outcomes_on_ranks(size, function, device, **options)
    errors = [outcome.exception() for outcome in outcomes if outcome.exception()]
    if errors:
        raise min(errors, key=lambda error: isinstance(error, ClusterError))
    return [outcome.result() for outcome in outcomes]
