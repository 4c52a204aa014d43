import os
import re
import shlex
import subprocess
import sys
import tomllib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support import fake_gpus
from support.fake_gpus import CUDA_12, CUDA_13, H100, K80, NO_NVRTC, V100, DriverLibrary

import waveboost
from waveboost.backends import open_backend
from waveboost.backends.cuda.runtime import discovery, libraries
from waveboost.backends.cuda.runtime.libraries import Libraries

BOTH_BUILDS = Libraries(("cupy-cuda12x", "cupy-cuda13x"))
FAULTS = {
    "no driver": (None, CUDA_13, r"has an NVIDIA GPU, but no driver.*install NVIDIA driver 580"),
    "stub library": (DriverLibrary(status=34), CUDA_13, "no driver for it is running"),
    "module not loaded": (DriverLibrary(status=100), CUDA_13, "no driver for it is running"),
    "driver updated": (DriverLibrary(status=803), CUDA_13, "different versions.*sudo reboot"),
    "no fabric manager": (DriverLibrary(status=802), CUDA_13, "systemctl start nvidia-fabricmanager"),
    "driver broken": (DriverLibrary(status=999), CUDA_13, r"CUDA error 999.*nvidia-smi"),
    "forked from another library": (DriverLibrary(status=3), CUDA_13, "forked.*'spawn'"),
    "driver too old for any": (DriverLibrary(cuda=11080), CUDA_12, r"runs CUDA 11\.8.*driver 525"),
    "driver too old for the extra": (
        DriverLibrary(cuda=12040),
        CUDA_13,
        r"too old for the cuda13 extra: it runs CUDA 12\.4.*uninstall cupy-cuda13x && .*cupy-cuda12x",
    ),
    "no extra": (DriverLibrary(), Libraries(), r'H100 needs .* cuda13 extra.*pip install "cupy-cuda13x'),
    "no extra, older driver": (DriverLibrary(cuda=12080), Libraries(), r'pip install "cupy-cuda12x'),
    "no extra, older card": (DriverLibrary([V100]), Libraries(), r'pip install "cupy-cuda12x'),
    "two builds": (
        DriverLibrary(),
        BOTH_BUILDS,
        r"Several builds of CuPy.*uninstall cupy-cuda12x cupy-cuda13x && .*install \"cupy-cuda13x",
    ),
    "broken CuPy": (
        DriverLibrary(),
        Libraries(("cupy",), load_error="bad ELF"),
        r"does not load \(bad ELF\).*uninstall cupy &&",
    ),
    "old CuPy": (DriverLibrary(), replace(CUDA_12, cupy_version="13.6.0"), r"13\.6\.0 .* too old.*>=14"),
    "no NVRTC": (DriverLibrary(), NO_NVRTC, r'NVRTC.*pip install "cuda-toolkit\[nvrtc,cudart\]==13\.\*"'),
    "wrong extra for the card": (
        DriverLibrary([V100]),
        CUDA_13,
        r"NVRTC 13\.0 cannot compile for Tesla V100 \(sm_70\).*uninstall cupy-cuda13x && .*cupy-cuda12x",
    ),
    "card newer than CUDA 12": (DriverLibrary([("B200", 100)]), CUDA_12, r"sm_100.*install \"cupy-cuda13x"),
    "card newer than NVRTC": (DriverLibrary([("X", 130)]), CUDA_13, r"sm_130.*--upgrade \"cuda-toolkit"),
    "card too old": (DriverLibrary([K80]), Libraries(), r"K80 \(sm_37\) is too old.*device_type='cpu'"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_cuda_fails_and_auto_warns_once_with_the_fix(name, monkeypatch, tmp_path, capsys):
    library, installed, message = FAULTS[name]
    fake_gpus.install(monkeypatch, tmp_path, library, installed)
    with pytest.raises(waveboost.DeviceError, match=message) as raised:
        open_backend("cuda")
    assert "Fix: " in str(raised.value) and not re.search(r"install .*\bwaveboost\b", str(raised.value))
    assert [open_backend("auto").name for _ in range(3)] == ["cpu"] * 3
    (line,) = capsys.readouterr().out.splitlines()
    assert re.search(message, line) and "Warning" in line


def fit(**params):
    features = np.random.default_rng(0).normal(size=(200, 3))
    return waveboost.train(params, waveboost.Dataset(features, features[:, 0]), 2)


def test_train_gives_the_diagnosis(monkeypatch, tmp_path, capsys):
    fake_gpus.install(monkeypatch, tmp_path, DriverLibrary(), BOTH_BUILDS)
    with pytest.raises(waveboost.DeviceError, match="Several builds of CuPy"):
        fit(device_type="cuda")
    assert fit().model_to_string() == fit().model_to_string()
    assert capsys.readouterr().out.count("Several builds of CuPy") == 1


def test_device_number_out_of_range(monkeypatch, tmp_path):
    fake_gpus.install(monkeypatch, tmp_path, DriverLibrary([H100, V100]), CUDA_12)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5")
    message = r"no GPU 2: this process sees 0 \(NVIDIA H100\), 1 \(Tesla V100\), under .*'4,5'.*nvidia-smi -L"
    with pytest.raises(waveboost.DeviceError, match=message):
        fit(device_type="cuda", gpu_device_id=2)


@pytest.mark.parametrize(
    ("library", "plugged_in", "visible", "message"),
    [
        (None, False, None, "No NVIDIA driver was found"),
        (DriverLibrary(status=100), False, None, "finds no GPU"),
        (DriverLibrary(status=100), True, "", "unset CUDA_VISIBLE_DEVICES"),
        (None, True, "-1", "unset CUDA_VISIBLE_DEVICES"),
    ],
)
def test_no_gpu_is_silent_unless_asked_for(
    library, plugged_in, visible, message, monkeypatch, tmp_path, capsys
):
    fake_gpus.install(monkeypatch, tmp_path, library, plugged_in=plugged_in)
    monkeypatch.setattr(libraries, "find_libraries", lambda: pytest.fail("CuPy takes a second to import"))
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert (open_backend("auto").name, discovery.gpu_count()) == ("cpu", 0)
    assert capsys.readouterr() == ("", "")
    with pytest.raises(waveboost.DeviceError, match=message):
        open_backend("cuda")


def test_a_healthy_machine_is_asked_once_and_only_when_needed(monkeypatch, tmp_path, capsys):
    library = DriverLibrary([H100, H100])
    fake_gpus.install(monkeypatch, tmp_path, library)
    fit(device_type="cpu", verbosity=-1).predict(np.zeros((1, 3)))
    assert library.starts == 0
    assert [discovery.gpu_is_usable(device) for device in (0, 1, 0)] == [True] * 3
    assert (discovery.gpu_count(), library.starts) == (2, 1)
    assert capsys.readouterr() == ("", "")


def test_a_forked_child_leaves_its_parents_cuda_alone(monkeypatch, tmp_path):
    library = DriverLibrary()
    fake_gpus.install(monkeypatch, tmp_path, library)
    assert discovery.gpu_is_usable(0)
    child = os.getpid() + 1
    monkeypatch.setattr(os, "getpid", lambda: child)
    assert open_backend("auto").name == "cpu"
    with pytest.raises(waveboost.DeviceError, match=r"forked.*'spawn'"):
        open_backend("cuda")
    assert library.starts == 1


FORK_AFTER_CUDA = """
import os, numpy as np, waveboost
features = np.random.default_rng(0).normal(size=(500, 3))
def fit(device):
    return waveboost.train({"device_type": device}, waveboost.Dataset(features, features[:, 0]), 3)
expected = fit("cuda").model_to_string()
if os.fork() == 0:
    try:
        fit("cuda")
    except waveboost.DeviceError as error:
        print("refused:", error, flush=True)
    print("same:", fit("auto").model_to_string() == expected, flush=True)
    os._exit(0)
os.wait()
"""


@pytest.mark.gpu
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_real_fork_after_cuda():
    output = subprocess.check_output([sys.executable, "-c", FORK_AFTER_CUDA], text=True)
    assert re.search("refused: .*forked", output) and "same: True" in output


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have no NCCL")
@pytest.mark.parametrize("major", [12, 13])
def test_the_fix_installs_exactly_the_extra(major):
    project = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text())["project"]
    extra = [
        requirement.partition(";")[0] for requirement in project["optional-dependencies"][f"cuda{major}"]
    ]
    assert shlex.split(libraries.install_command(major).partition(" install ")[2]) == extra


def test_the_installed_packages_are_read():
    nvrtc = pytest.importorskip("cupy.cuda").nvrtc
    found = libraries.find_libraries()
    assert (found.load_error, found.nvrtc_version) == (None, nvrtc.getVersion())
    assert found.cuda_major == found.nvrtc_version[0] and 90 in found.architectures


def test_two_builds_are_found_without_importing_either(tmp_path, monkeypatch):
    for name in ("cupy_cuda12x", "cupy_cuda13x"):
        (tmp_path / f"{name}-14.0.0.dist-info").mkdir()
        (tmp_path / f"{name}-14.0.0.dist-info" / "METADATA").write_text(f"Name: {name}\nVersion: 14.0.0\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert libraries.find_libraries.__wrapped__() == BOTH_BUILDS
