"""The devices that waveboost runs on."""

from waveboost.backends.interface.backend import Backend

__all__ = ["Backend", "open_backend"]


def open_backend(device_type: str, device: int = 0, threads: int = 0) -> Backend:
    """The back end for `cpu`, `cuda` or `auto`. Fewer than one thread means one for each core."""
    from waveboost.backends.cpu.backend import CpuBackend

    if device_type == "cpu":
        return CpuBackend(threads)
    from waveboost.backends.cuda.runtime import discovery

    if device_type == "auto" and not discovery.gpu_is_usable(device):
        return CpuBackend(threads)
    return discovery.open_gpu(device)
