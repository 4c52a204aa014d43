"""The collectives on threads: their sums, and how each kind of failure ends."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.thread_ranks import on_ranks, outcomes_on_ranks

from waveboost import ClusterError
from waveboost.backends.cuda import peers
from waveboost.collectives import devices
from waveboost.collectives.host import HostCollective
from waveboost.collectives.nccl import NcclCollective
from waveboost.collectives.routes import connect
from waveboost.collectives.transport import thread_transports


def numbers(rank, count):
    return np.random.default_rng([rank, count]).integers(-(2**63), 2**63 - 1, count)


def check_reductions(backend, collective):
    rank, size = collective.rank, collective.size
    buffer = backend.empty(10_000 * size, np.int64)
    collective.barrier()
    for count in (0, 1, 7, 2 * size, 9001, 10_000 * size):
        everyone = np.array([numbers(other, count) for other in range(size)])
        for reduction in ("sum", "max"):
            backend.write(buffer[:count], everyone[rank])
            collective.reduce(buffer[:count], reduction)
            assert_array_equal(backend.download(buffer[:count]), getattr(everyone, reduction)(axis=0))
            on_host = collective.reduce_host(everyone[rank], reduction)
            assert_array_equal(on_host, getattr(everyone, reduction)(axis=0))
            assert_array_equal(everyone[rank], numbers(rank, count))
        if count % size == 0:
            backend.write(buffer[:count], everyone[rank])
            collective.reduce_scatter(buffer[:count].reshape(size, count // size))
            own = slice(count // size * rank, count // size * (rank + 1))
            assert_array_equal(backend.download(buffer[own]), everyone.sum(axis=0)[own])
    return collective.gather(rank)


@pytest.mark.parametrize("size", [1, 2, 3, 8])
def test_reductions_are_exact(device, size, monkeypatch):
    monkeypatch.setattr(devices, "_SCRATCH_ITEMS", 4000)
    assert on_ranks(size, check_reductions, device, timeout=30) == [list(range(size))] * size


def test_gpus_reduce_through_the_host(cuda):
    results = on_ranks(3, check_reductions, cuda, timeout=30, gpu_collective=devices.DeviceCollective)
    assert results == [[0, 1, 2]] * 3


@pytest.mark.parametrize("size", [2, 3, 8])
def test_gpus_reduce_through_peer_memory(cuda, size, monkeypatch):
    monkeypatch.setattr(peers, "REDUCTION_WORDS", 9000)
    results = on_ranks(
        size, check_reductions, cuda, timeout=30, gpu_collective=partial(connect, setting="peer")
    )
    assert results == [list(range(size))] * size


def messages(outcomes):
    assert all(outcome.exception() for outcome in outcomes)
    return [str(outcome.exception()) for outcome in outcomes if type(outcome.exception()) is ClusterError]


def test_an_error_reaches_every_rank(device):
    def work(backend, collective):
        if collective.rank == 2:
            raise MemoryError("no room for the bins")
        collective.reduce(backend.zeros(5, np.int64))

    told = messages(outcomes_on_ranks(4, work, device))
    assert told == ["Training failed on rank 2 (a test thread): MemoryError: no room for the bins"] * 3


def test_only_the_frozen_rank_is_blamed_and_waiting_sleeps():
    thaw = threading.Barrier(4)

    def work(backend, collective):
        if collective.rank == 1:
            thaw.wait(30)
            return collective.barrier()
        start = time.monotonic(), time.thread_time()
        try:
            collective.barrier()
        finally:
            assert time.thread_time() - start[1] < (time.monotonic() - start[0]) / 4
            thaw.wait(30)

    told = messages(outcomes_on_ranks(4, work, timeout=1.5))
    blame = "No answer from rank 1 (a test thread) within time_out (0.025 minutes): frozen, or cut off."
    assert told == [blame] * 4


@pytest.mark.gpu
def test_ranks_sleep_while_their_gpu_works():
    cupy = pytest.importorskip("cupy")
    source = """extern "C" __global__ void idle(long long cycles) {
        for (long long start = clock64(); clock64() - start < cycles;) {}
    }"""
    idle = cupy.RawKernel(source, "idle")
    idle((1,), (1,), (np.int64(1),))
    cupy.cuda.Device().synchronize()

    def work(backend, collective):
        total = backend.zeros(5, np.int64)
        collective.barrier()
        start = time.monotonic(), time.thread_time()
        idle((1,), (1,), (np.int64(2**31),))
        collective.reduce(total)
        backend.wait()
        return (time.thread_time() - start[1]) / (time.monotonic() - start[0])

    assert max(on_ranks(3, work, "cuda")) < 0.25


def test_ranks_that_take_other_paths_are_found_out():
    def work(backend, collective):
        if collective.rank:
            collective.reduce(np.zeros(3, np.int64))

    told = messages(outcomes_on_ranks(2, work))
    assert len(told) == 2
    assert all(
        "out of step" in text and "the end of training" in text and "sum of 3" in text for text in told
    )


def test_a_failure_after_the_end_spoils_only_the_next_run():
    transports = thread_transports(["quick", "slow"])
    quick, slow = (HostCollective(transport, 30) for transport in transports)
    with ThreadPoolExecutor(1) as pool:
        finishing = pool.submit(quick.finish)
        slow.finish()
        finishing.result()
    quick.abort(ValueError("a bad parameter"))
    polls = iter([False, False, True])
    slow.poll_until(lambda: next(polls))  # As when it fetches its trees.
    with pytest.raises(ClusterError, match=r"rank 0 \(quick\): ValueError"):
        slow.barrier()


def test_disagreement_names_the_rank_and_the_fact():
    def work(backend, collective):
        collective.agree({"seed": 1, "the waveboost version": "0.2" if collective.rank == 2 else "0.1"})

    (told,) = set(messages(outcomes_on_ranks(3, work)))
    assert "the waveboost version: rank 2 (a test thread) has '0.2', but rank 0" in told


@pytest.fixture
def nccl(monkeypatch):
    from support import fake_nccl

    fake = fake_nccl.install(monkeypatch)
    yield fake
    assert all(communicator.is_aborted for communicator in fake.communicators)


def over_nccl(nccl, work, size=3, **options):
    def open_nccl(host, backend):
        collective = NcclCollective(host, backend, nccl)
        try:
            collective.open()
        except BaseException:
            collective.close()
            raise
        return collective

    return outcomes_on_ranks(size, work, "cuda", gpu_collective=open_nccl, **options)


def test_nccl_reductions_are_exact(nccl):
    assert [outcome.result() for outcome in over_nccl(nccl, check_reductions)] == [[0, 1, 2]] * 3


def test_nccl_versions_are_compared_before_it_starts(nccl):
    versions = iter([22809, 22809, 22705])
    nccl.get_version = lambda: next(versions)
    (told,) = set(messages(over_nccl(nccl, check_reductions)))
    assert "NCCL version" in told and "22705" in told and not nccl.communicators


def test_a_stuck_nccl_start_is_aborted(nccl):
    nccl.is_stalled = True
    told = messages(over_nccl(nccl, check_reductions, timeout=1.5))
    assert len(told) == len(nccl.communicators) == 3 and all("Every rank answers" in text for text in told)


def test_an_nccl_error_ends_every_rank(nccl):
    def work(backend, collective):
        collective.barrier()
        nccl.broken_rank = 1
        collective.reduce(backend.zeros(5, np.int64))

    (told,) = set(messages(over_nccl(nccl, work)))
    assert "rank 1" in told and "RemoteError" in told and "closed by remote peer" in told


def test_a_rank_that_skips_an_nccl_reduction_is_found_out(nccl):
    def work(backend, collective):
        if collective.rank:
            collective.reduce(backend.zeros(5, np.int64))

    told = messages(over_nccl(nccl, work))
    assert len(told) == 3 and all("out of step" in text and "rank 0" in text for text in told)
