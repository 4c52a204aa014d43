import gc
import os
import weakref
from contextlib import suppress

import numpy as np
import pytest

import waveboost
from waveboost.backends import open_backend

pytestmark = pytest.mark.gpu


@pytest.fixture
def allocated(monkeypatch):
    """The bytes that this process's pools have taken from the driver. Other processes may share the card."""
    import cupy

    held, taken = weakref.WeakSet(), []

    class WatchedMemory(cupy.cuda.Memory):
        def __init__(self, size):
            super().__init__(size)
            held.add(self)
            taken.append(size)

    def allocated():
        assert taken, "the fits used no pool that this test can see"
        return sum(memory.size for memory in held) + cupy.get_default_memory_pool().total_bytes()

    monkeypatch.setattr(cupy.cuda, "Memory", WatchedMemory)
    return allocated


def process_bytes():
    """With graphs, streams and modules, as the driver counts. None where it hides process ids."""
    nvml = pytest.importorskip("pynvml")
    nvml.nvmlInit()
    processes = nvml.nvmlDeviceGetComputeRunningProcesses(nvml.nvmlDeviceGetHandleByIndex(0))
    return next((process.usedGpuMemory for process in processes if process.pid == os.getpid()), None)


def fail_in_round_two(environment):
    if environment.iteration == 2:
        raise ZeroDivisionError


def test_200_fits_leave_gpu_memory_flat(allocated):
    features = np.random.default_rng(0).normal(size=(50_000, 20))
    params = {
        "objective": "binary",
        "metric": "auc",
        "device_type": "cuda",
        "gpu_device_id": 0,
        "verbose": -1,
    }
    boosters = []

    def fit_and_keep(count):
        for number in range(count):
            train_set = waveboost.Dataset(features[number:], features[number:, 0] > 0)
            valid_set = waveboost.Dataset(features[:999], features[:999, 0] > 0, reference=train_set)
            callbacks = [fail_in_round_two] if number % 5 == 4 else []
            with suppress(ZeroDivisionError):
                boosters.append(waveboost.train(params, train_set, 4, [valid_set], callbacks=callbacks))
        gc.collect()
        return allocated(), process_bytes()

    pools_before, process_before = fit_and_keep(10)
    pools_after, process_after = fit_and_keep(200)
    assert len(boosters) == 168 and pools_after <= pools_before
    if process_before is not None:
        assert process_after - process_before < 16 * 2**20


def test_what_is_dropped_without_closing_gives_its_memory_back(allocated):
    features = np.random.default_rng(0).normal(size=(300_000, 20))
    params = {"device_type": "cuda", "gpu_device_id": 0, "verbose": -1}
    train_set = waveboost.Dataset(features, features[:, 0], params=params).construct()
    with_bins = allocated()
    for _ in range(3):
        booster = waveboost.Booster(params, train_set)
        booster.update()
        booster.predict(features)
        assert allocated() > with_bins
        del booster
        assert allocated() == with_bins
    del train_set
    assert allocated() <= with_bins - features.size


def test_a_refused_allocation_is_a_device_error():
    backend, words = open_backend("cuda"), r"GPU 0: another 4,096.00 GiB is needed, and .* is free"
    with pytest.raises(waveboost.DeviceError, match=words), backend:
        backend.empty(2**42, np.uint8)
    with backend:
        assert not backend.download(backend.zeros(9, np.uint8)).any()
