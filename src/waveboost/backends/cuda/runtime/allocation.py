"""Blocks of memory from the driver, on the current GPU or in host memory that it can address."""

from functools import cache
from typing import Any, Protocol

from waveboost.backends.memory_errors import format_bytes
from waveboost.utils.limits import free_memory

_OUT_OF_MEMORY = 2
"""The status in both the runtime's errors and the driver's."""


class GpuMemoryError(MemoryError):
    """A failed allocation. Leaving the back end turns it into a `DeviceError`."""


def is_out_of_memory(error: BaseException) -> bool:
    return type(error).__module__.startswith("cupy") and getattr(error, "status", None) == _OUT_OF_MEMORY


@cache
def keep_pinned_block(current_gpu: int) -> None:
    """Pin one byte for good. The driver cuts small allocations from its block, so fits need not pin one."""
    import cupy

    cupy.cuda.runtime.hostAlloc(1, cupy.cuda.runtime.hostAllocPortable)


class Allocator(Protocol):
    """Makes blocks that have a `ptr` and free themselves when dropped, or raises `GpuMemoryError`."""

    def on_card(self, size: int) -> Any: ...

    def on_host(self, size: int) -> Any: ...

    def free_bytes(self) -> int:
        """On the card."""


class DriverAllocator(Allocator):
    """`Allocator` through CuPy. Kernels reach pinned memory at the host's own address for it."""

    def on_card(self, size: int) -> Any:
        import cupy

        try:
            return cupy.cuda.Memory(size)
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
        free = self.free_bytes()
        raise GpuMemoryError(f"another {format_bytes(size)} is needed, and {format_bytes(free)} is free")

    def on_host(self, size: int) -> Any:
        import cupy

        # Pinned memory cannot be swapped out, so too much of it would get the process killed.
        if size > (free := free_memory()):
            raise GpuMemoryError(
                f"another {format_bytes(size)} is needed, and the host too has only {format_bytes(free)} free"
            )
        return cupy.cuda.PinnedMemory(size, cupy.cuda.runtime.hostAllocPortable)

    def free_bytes(self) -> int:
        import cupy

        return int(cupy.cuda.runtime.memGetInfo()[0])
