"""What the user is told when a device has too little memory."""

from collections.abc import Mapping

from waveboost.backends.interface.backend import Backend
from waveboost.errors import DeviceError

_REMEDIES = {
    "cuda": "share the rows among more GPUs (num_gpu), use fewer bins (max_bin) or features, set a smaller "
    "histogram_pool_size, stop whatever else holds the GPU (see nvidia-smi), or pass device_type='cpu'",
    "cpu": "share the rows among more machines, use fewer bins (max_bin) or features, or set a smaller "
    "histogram_pool_size",
}


def format_bytes(size: int) -> str:
    return f"{size / 2**30:,.2f} GiB" if size >= 2**30 else f"{size / 2**20:,.1f} MiB"


def out_of_memory_error(backend: Backend, problem: str) -> DeviceError:
    return DeviceError(f"Too little {backend.memory_name}: {problem}. Fix: {_REMEDIES[backend.name]}")


def require_memory(backend: Backend, needs: Mapping[str, int]) -> None:
    """Raise `DeviceError` unless the back end has room. `needs` holds bytes, by what they are for."""
    needed, free = sum(needs.values()), backend.free_bytes()
    if needed > free:
        parts = ", ".join(f"{format_bytes(size)} for {purpose}" for purpose, size in needs.items() if size)
        raise out_of_memory_error(
            backend, f"at least {format_bytes(needed)} is needed ({parts}), and {format_bytes(free)} is free"
        )
