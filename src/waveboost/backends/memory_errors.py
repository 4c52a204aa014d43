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


def in_words(size: int) -> str:
    return f"{size / 2**30:,.2f} GiB" if size >= 2**30 else f"{size / 2**20:,.1f} MiB"


def shortage(backend: Backend, problem: str) -> DeviceError:
    return DeviceError(f"Too little {backend.memory_name}: {problem}. Fix: {_REMEDIES[backend.name]}")


def require_memory(backend: Backend, needs: Mapping[str, int]) -> None:
    """`needs` holds the bytes that are about to be allocated, by what they are for."""
    needed, free = sum(needs.values()), backend.free_bytes()
    if needed > free:
        parts = ", ".join(f"{in_words(size)} for {purpose}" for purpose, size in needs.items() if size)
        raise shortage(
            backend, f"at least {in_words(needed)} is needed ({parts}), and {in_words(free)} is free"
        )
