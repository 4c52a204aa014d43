"""Finding a GPU that works."""

import os
from functools import cache

from waveboost.backends.cuda.backend import CudaBackend
from waveboost.backends.cuda.runtime import diagnosis, driver
from waveboost.errors import DeviceError
from waveboost.utils import log


def gpu_count() -> int:
    """The GPUs that this process sees, or 0 when it can drive none."""
    found = driver.find_driver()
    return 0 if found is None or diagnosis.machine_fault() else len(found.cards)


def gpu_is_usable(device: int) -> bool:
    """For `device_type="auto"`. Warns, once, of a GPU that is there but does not work."""
    fault = _fault(device, os.getpid())
    if fault and fault.gpu_is_present:
        _warn_once(
            f"The GPU cannot be used, so this runs on {'another or ' * (gpu_count() > 1)}the CPU. {fault}"
        )
    return fault is None


def open_gpu(device: int) -> CudaBackend:
    if fault := _fault(device, os.getpid()):
        raise DeviceError(f"The GPU cannot be used. {fault}")
    try:
        return CudaBackend(device)
    except RuntimeError as error:  # CuPy's, when the card is full or in exclusive use.
        raise DeviceError(
            f"GPU {device} does not open ({error}). "
            "Fix: run nvidia-smi to see what holds it, or pass another gpu_device_id"
        ) from error


@cache
def _fault(device: int, process_id: int) -> diagnosis.SetupFault | None:
    """One answer for each process: a forked child cannot use its parent's CUDA."""
    return diagnosis.device_fault(device)


@cache
def _warn_once(message: str) -> None:
    log.warning(message)
