"""Why a GPU cannot be used, and the command that mends it. `train` and `waveboost doctor` share this."""

import os
import sys
from dataclasses import dataclass

from waveboost.backends.cuda.runtime import driver, libraries
from waveboost.backends.cuda.runtime.driver import Card, Driver, Status
from waveboost.backends.cuda.runtime.libraries import Libraries, install_command, pip, toolkit_package

OLDEST_ARCHITECTURE = 60
_OLDEST_ARCHITECTURE_OF_CUDA_13 = 75
_OLDEST_CUPY = 14
_OLDEST_DRIVER = {12: 525, 13: 580}
_USE_THE_CPU = "pass device_type='cpu'"


@dataclass(frozen=True)
class SetupFault:
    """Why a GPU cannot be used, and how to fix that."""

    cause: str
    fix: str
    gpu_is_present: bool = True
    """Without a GPU nothing is wrong, unless one was asked for."""

    def __str__(self) -> str:
        return f"{self.cause} Fix: {self.fix}"


def machine_fault() -> SetupFault | None:
    """What keeps every GPU from working. CuPy is imported only once the driver has shown a card."""
    found = driver.find_driver()
    if found is None or not found.cards:
        return _driver_fault(found)
    return _library_fault(found, libraries.find_libraries())


def device_fault(device: int) -> SetupFault | None:
    """What keeps this GPU from working."""
    if fault := machine_fault():
        return fault
    found = driver.find_driver()
    assert found is not None
    if not 0 <= device < len(found.cards):
        visible = ", ".join(f"{number} ({card.name})" for number, card in enumerate(found.cards))
        return SetupFault(
            f"There is no GPU {device}: this process sees {visible}{_visibility()}.",
            "pass one of these numbers, such as gpu_device_id=0. To list all cards: nvidia-smi -L",
        )
    return _card_fault(found, found.cards[device], libraries.find_libraries())


def _visibility() -> str:
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES")
    return "" if chosen is None else f", under CUDA_VISIBLE_DEVICES={chosen!r}"


def _install_driver(cuda_major: int = 13) -> str:
    source = "https://www.nvidia.com/drivers"
    command = f" (on Ubuntu: sudo ubuntu-drivers install; else {source})" if sys.platform == "linux" else ""
    return f"install NVIDIA driver {_OLDEST_DRIVER[cuda_major]} or newer{command or f' from {source}'}"


def _driver_fault(found: Driver | None) -> SetupFault:
    if found is not None and found.status not in (Status.READY, Status.NO_DEVICE):
        return _start_fault(found.status)
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES")
    on_purpose = chosen in ("", "-1", "NoDevFiles")  # The last is Slurm's word for a job with no GPU.
    if on_purpose or (found is not None and chosen is not None):
        present = not on_purpose and driver.card_is_plugged_in()
        return SetupFault(f"No GPU is visible{_visibility()}.", "unset CUDA_VISIBLE_DEVICES", present)
    if driver.card_is_plugged_in():
        return SetupFault(
            "This machine has an NVIDIA GPU, but no driver for it is running.",
            f"{_install_driver()}. In a container: docker run --gpus all",
        )
    return SetupFault(
        "No NVIDIA driver was found." if found is None else "The NVIDIA driver finds no GPU.",
        f"{_USE_THE_CPU}, or, if this machine has an NVIDIA GPU, {_install_driver()}",
        gpu_is_present=False,
    )


def _start_fault(status: int) -> SetupFault:
    if status == Status.NOT_INITIALIZED:
        return SetupFault(
            "This process was forked after its parent had started CUDA, and CUDA does not survive a fork.",
            "start workers with multiprocessing.get_context('spawn')",
        )
    if status == Status.SYSTEM_NOT_READY:
        return SetupFault(
            "The NVIDIA driver is waiting for the service that manages NVSwitch.",
            "sudo systemctl start nvidia-fabricmanager",
        )
    if status == Status.DRIVER_MISMATCH:
        return SetupFault(
            "The NVIDIA driver's library and its kernel module have different versions, as after an update.",
            "sudo reboot",
        )
    return SetupFault(
        f"The NVIDIA driver does not start (CUDA error {status}).",
        f"run nvidia-smi. If that fails too, reboot or {_install_driver()}",
    )


def _library_fault(found: Driver, installed: Libraries) -> SetupFault | None:
    major, minor = found.cuda_version
    builds = installed.cupy_builds
    if all(card.architecture < OLDEST_ARCHITECTURE for card in found.cards):
        return _card_fault(found, found.cards[0], installed)
    if major < 12:
        return SetupFault(
            f"The NVIDIA driver is too old: it runs CUDA {major}.{minor}, and waveboost needs 12 or newer.",
            _install_driver(12),
        )
    oldest = min(card.architecture for card in found.cards if card.architecture >= OLDEST_ARCHITECTURE)
    suitable = 13 if major >= 13 and oldest >= _OLDEST_ARCHITECTURE_OF_CUDA_13 else 12
    install = install_command(suitable, replacing=builds)
    if len(builds) > 1:
        return SetupFault(f"Several builds of CuPy overwrite each other: {', '.join(builds)}.", install)
    if installed.cupy_version is None or installed.cuda_major is None:
        if installed.load_error:
            return SetupFault(f"CuPy is installed but does not load ({installed.load_error}).", install)
        return SetupFault(f"{found.cards[0].name} needs the packages of the cuda{suitable} extra.", install)
    if installed.cuda_major > major:
        return SetupFault(
            f"The NVIDIA driver is too old for the cuda{installed.cuda_major} extra: "
            f"it runs CUDA {major}.{minor}.",
            f"{_install_driver()}, or keep it and run: {install}",
        )
    if installed.cuda_major < 12 or int(installed.cupy_version.split(".")[0]) < _OLDEST_CUPY:
        return SetupFault(
            f"CuPy {installed.cupy_version} for CUDA {installed.cuda_major} is too old: "
            f"waveboost needs CuPy {_OLDEST_CUPY} or newer, for CUDA 12 or 13.",
            install,
        )
    if installed.nvrtc_version is None:
        return SetupFault(
            f"NVRTC, which compiles the kernels, does not load ({installed.load_error}).",
            f"{pip()} install {toolkit_package(installed.cuda_major)}",
        )
    return None


def _card_fault(found: Driver, card: Card, installed: Libraries) -> SetupFault | None:
    label = f"{card.name} (sm_{card.architecture})"
    if card.architecture < OLDEST_ARCHITECTURE:
        return SetupFault(
            f"{label} is too old: waveboost needs sm_{OLDEST_ARCHITECTURE} or newer.", _USE_THE_CPU
        )
    if card.architecture in installed.architectures:
        return None
    assert installed.nvrtc_version is not None
    major, minor = installed.nvrtc_version
    if card.architecture < _OLDEST_ARCHITECTURE_OF_CUDA_13:
        fix = install_command(12, replacing=installed.cupy_builds)
    elif major == 12 and found.cuda_version[0] >= 13:
        fix = install_command(13, replacing=installed.cupy_builds)
    else:
        fix = f"{pip()} install --upgrade {toolkit_package(major)}"
    return SetupFault(f"NVRTC {major}.{minor} cannot compile for {label}.", fix)
