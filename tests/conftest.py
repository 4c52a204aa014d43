from functools import cache

import pytest
from support import emulator

from waveboost.backends import open_backend
from waveboost.backends.cuda.runtime import discovery

GPU_KINDS = ["emulated", pytest.param("gpu", marks=pytest.mark.gpu)]
has_gpu = cache(lambda: discovery.gpu_count() > 0)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_gpu():
        pytest.skip("needs a GPU")


def device_type(kind, monkeypatch):
    if kind == "emulated":
        emulator.install(monkeypatch)
    return "cpu" if kind == "cpu" else "cuda"


@pytest.fixture(params=GPU_KINDS)
def cuda(request, monkeypatch):
    """The `device_type` of the CUDA kernels: once emulated, and once on a real GPU."""
    return device_type(request.param, monkeypatch)


@pytest.fixture(params=["cpu", *GPU_KINDS])
def device(request, monkeypatch):
    """Every `device_type`."""
    return device_type(request.param, monkeypatch)


@pytest.fixture
def backend(device):
    with open_backend(device, threads=2) as opened:
        yield opened


@pytest.fixture
def cuda_backend(cuda):
    with open_backend(cuda) as opened:
        yield opened
