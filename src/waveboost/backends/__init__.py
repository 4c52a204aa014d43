"""The devices that waveboost runs on."""

from contextlib import AbstractContextManager

from waveboost.backends.interface.backend import Backend
from waveboost.utils.interrupts import deferred_interrupt

__all__ = ["Backend", "kept_turn", "open_backend"]


@deferred_interrupt()
def open_backend(device_type: str, device: int = 0, threads: int = 0) -> Backend:
    """The back end for `cpu`, `cuda` or `auto`. `threads` is as the parameter `num_threads`."""
    from waveboost.backends.cpu.backend import CpuBackend

    if device_type == "cpu":
        return CpuBackend(threads)
    from waveboost.backends.cuda.runtime import discovery

    if device_type == "auto" and not discovery.gpu_is_usable(device):
        return CpuBackend(threads)
    backend = discovery.open_gpu(device)
    backend.threads = threads
    return backend


def kept_turn() -> AbstractContextManager[None]:
    """In this block, a small fit on a GPU lets other threads' fits go on only while it waits for its GPU."""
    from waveboost.backends.cuda.runtime.turns import TURNS

    return TURNS.kept()
