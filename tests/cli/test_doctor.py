import json
import subprocess
import sys
from types import SimpleNamespace

import pytest
from support import emulator, fake_gpus
from support.fake_gpus import CUDA_13, H100, V100, DriverLibrary
from typer.testing import CliRunner

from waveboost import cli
from waveboost.backends.cuda.runtime import peer_memory
from waveboost.cli import diagnostics


def run(*options):
    result = CliRunner().invoke(cli.app, ["doctor", *options], catch_exceptions=False)
    return result.exit_code, result.stdout


def test_a_machine_without_a_gpu_is_healthy(monkeypatch, tmp_path):
    fake_gpus.install(monkeypatch, tmp_path, None, plugged_in=False)
    status, text = run()
    assert status == 0 and text.endswith("Healthy. Training runs on the CPU.\n")
    report = json.loads(run("--json")[1])
    assert report["fits"] == [{"device": "CPU", "result": "works"}]
    assert (report["healthy"], report["driver"], report["gpus"], report["problems"]) == (True, None, [], [])


def test_a_fault_is_reported_once_with_its_fix(monkeypatch, tmp_path):
    fake_gpus.install(monkeypatch, tmp_path, DriverLibrary([H100, H100], cuda=12040), CUDA_13)
    status, text = run()
    assert status == 1 and "NVIDIA H100, sm_90, 80.0 GiB" in text and "runs CUDA 12.4" in text
    assert text.count("Problem: The NVIDIA driver is too old") == text.count("uninstall cupy-cuda13x") == 1


def test_fits_on_each_gpu_and_across_them(monkeypatch, tmp_path):
    fake_gpus.install(monkeypatch, tmp_path, DriverLibrary([H100, V100, H100]))
    emulator.install(monkeypatch)
    monkeypatch.setattr(diagnostics, "load_nccl", lambda: None)
    report = diagnostics.examine()
    assert {fit["device"]: fit["result"] for fit in report["fits"]} == {"CPU": "works"} | dict.fromkeys(
        ["GPU 0", "GPU 2", "GPUs 0,2"], "same model as the CPU"
    )
    assert ["Tesla V100" in problem["cause"] for problem in report["problems"]] == [True]
    assert "nvidia-nccl-cu13" in diagnostics.describe(report)


def test_a_fit_that_fails_or_differs_is_a_problem(monkeypatch, tmp_path):
    def tiny_fit(device_type, gpu_device_id=None, gpu_device_id_list=None):
        if gpu_device_id_list:
            raise RuntimeError("rank 1 froze")
        return "another model" if gpu_device_id == 1 else "a model"

    fake_gpus.install(monkeypatch, tmp_path, DriverLibrary([H100, H100]))
    monkeypatch.setattr(diagnostics, "_tiny_fit", tiny_fit)
    status, text = run()
    assert status == 1 and "The model from GPU 1 differs" in text
    assert "The fit on GPUs 0,1 failed: rank 1 froze" in text and "NCCL_DEBUG=INFO" in text


def test_load_and_links_come_from_nvml(monkeypatch, tmp_path):
    nvml = pytest.importorskip("pynvml")
    fake_gpus.install(monkeypatch, tmp_path, DriverLibrary([H100] * 3))
    monkeypatch.setattr(diagnostics, "_tiny_fit", lambda **machine: "a model")
    ways = {(0, 1): nvml.NVML_P2P_CAPS_INDEX_NVLINK, (0, 2): nvml.NVML_P2P_CAPS_INDEX_WRITE}
    answers = {
        "nvmlInit": lambda: None,
        "nvmlShutdown": lambda: None,
        "nvmlSystemGetDriverVersion": lambda: "580.1",
        "nvmlDeviceGetHandleByPciBusId": lambda bus_id: int(bus_id[6]),
        "nvmlDeviceGetMemoryInfo": lambda handle: SimpleNamespace(free=2**30),
        "nvmlDeviceGetUtilizationRates": lambda handle: SimpleNamespace(gpu=10 * handle),
        "nvmlDeviceGetP2PStatus": lambda one, other, way: int(ways.get((one, other)) != way),
    }
    for name, answer in answers.items():
        monkeypatch.setattr(nvml, name, answer)
    report = diagnostics.examine()
    assert [link["kind"] for link in report["links"]] == ["NVLink", "PCIe", "host memory"]
    assert "1.0 GiB free, 20% busy" in diagnostics.describe(report) and report["driver"]["version"] == "580.1"


@pytest.mark.gpu
def test_a_real_gpu():
    import cupy

    done = subprocess.run([sys.executable, "-m", "waveboost", "doctor", "--json"], stdout=subprocess.PIPE)
    report = json.loads(done.stdout)
    assert (done.returncode, report["problems"]) == (0, [])
    assert {"device": "GPU 0", "result": "same model as the CPU"} in report["fits"]
    assert report["gpus"][0]["architecture"] == f"sm_{cupy.cuda.Device(0).compute_capability}"
    assert report["gpus"][0]["memory_bytes"] == cupy.cuda.runtime.getDeviceProperties(0)["totalGlobalMem"]
    assert report["driver"]["version"] and report["nvrtc"] and report["cupy"]["version"] == cupy.__version__


def test_every_pair_of_gpus_sums_a_known_array(monkeypatch, tmp_path):
    def enable_access(backend, other):
        if {backend.gpu, other} == {0, 2}:
            raise RuntimeError("no peer access")

    fake_gpus.install(monkeypatch, tmp_path, DriverLibrary([H100] * 3))
    emulator.install(monkeypatch)
    monkeypatch.setattr(peer_memory, "enable_access", enable_access)
    monkeypatch.setattr(diagnostics, "_tiny_fit", lambda **machine: "a model")
    report = diagnostics.examine()
    assert [link["route"] for link in report["links"]] == [
        "peer memory",
        "device-to-device copies",
        "peer memory",
    ]
    assert "no peer access" in diagnostics.describe(report)
