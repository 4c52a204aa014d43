"""One back end's GPU memory, which goes back to the driver whichever of its owners dies last.

CuPy's own pool cannot serve: once it is dropped, the blocks that it had cached are never freed, and a small
array that outlives a fit pins the whole of the block that it was cut from.
"""

import gc
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from typing import Any

from waveboost.backends.cuda.runtime.context import PrimaryContext

_SMALLEST_BLOCK = 512
_PAGE_BYTES = 2 * 2**20
_MOST_SPARE_BYTES = 64 * 2**20


class _Postponement:
    """The state behind `frees_postponed`. A resource travels in a list, so that emptying that frees it."""

    def __init__(self) -> None:
        self.depth = 0
        self._collector_was_on = False
        self._kept: list[tuple[list[Any], PrimaryContext | None]] = []
        self._frees_under_way = 0
        # Re-entrant, since the garbage collector may free something in a thread that holds it.
        self._lock = threading.RLock()
        self._free_ended = threading.Condition(self._lock)

    def __enter__(self) -> None:
        with self._lock:
            while self._frees_under_way:
                self._free_ended.wait()
            if not self.depth:
                self._collector_was_on = gc.isenabled()
                gc.disable()
            self.depth += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self.depth -= 1
            if self.depth:
                return
            kept, self._kept = self._kept, []
            if self._collector_was_on:
                gc.enable()
        for holder, context in kept:
            self.free(holder, context)

    def free(self, holder: list[Any], context: PrimaryContext | None) -> None:
        with self._lock:
            if self.depth:
                self._kept.append((holder, context))
                return
            self._frees_under_way += 1
        try:
            self._empty(holder, context)
        finally:
            with self._lock:
                self._frees_under_way -= 1
                self._free_ended.notify_all()

    @staticmethod
    def _empty(holder: list[Any], context: PrimaryContext | None) -> None:
        if context is None:
            holder.clear()
            return
        earlier = context.make_current()
        holder.clear()
        context.restore(earlier)


_postponement = _Postponement()


def frees_postponed() -> AbstractContextManager[None]:
    """While one is open in any thread, no back end frees memory and the cyclic garbage collector is off.

    Freeing waits for the GPU, which never finishes a collective that only some ranks have issued. Opening
    one waits for the frees that have begun, and closing the last frees all that was dropped meanwhile.
    """
    return _postponement


class Owned:
    """The only owner of a resource that frees itself when dropped.

    It drops the resource with `context` current, and never while frees are postponed.
    """

    def __init__(self, resource: Any, context: PrimaryContext | None = None) -> None:
        self._holder, self._context = [resource], context
        self._postponement = _postponement  # The module's names may be gone when the process ends.

    @property
    def resource(self) -> Any:
        return self._holder[0]

    def give_up(self) -> Any:
        """Hand the resource on to another owner."""
        return self._holder.pop()

    def __del__(self) -> None:
        if self._holder:
            self._postponement.free(self._holder, self._context)


class PinnedBytes(Owned):
    """Pinned memory, which `np.asarray` views and keeps alive."""

    def __init__(self, memory: Any, size: int, context: PrimaryContext | None = None) -> None:
        super().__init__(memory, context)
        data = memory.ptr, False
        self.__array_interface__ = {"version": 3, "shape": (size,), "typestr": "|u1", "data": data}


class _Spares(defaultdict[int, list[Owned]]):
    """Blocks that no array uses, by size."""

    def total(self) -> int:
        return sum(size * len(blocks) for size, blocks in self.copy().items())


class Lease(Owned):
    """The use of a block, which then becomes a spare. The garbage collector may end it in any thread."""

    def __init__(self, block: Any, size: int, spares: _Spares, context: PrimaryContext | None) -> None:
        super().__init__(block, context)
        self._size = size
        self._spares = weakref.ref(spares)

    @property
    def block(self) -> Any:
        return self.resource

    def __del__(self) -> None:
        if (spares := self._spares()) is None:
            super().__del__()
        else:
            spares[self._size].append(Owned(self.give_up(), self._context))


class Pool:
    """`allocate` makes a block that frees itself when dropped, or raises `MemoryError`."""

    def __init__(self, allocate: Callable[[int], Any], context: PrimaryContext | None = None) -> None:
        self._allocate, self._context = allocate, context
        self._spares = _Spares(list)

    def lease(self, size: int) -> Lease:
        size, spares = _block_size(size), self._spares
        if spares.get(size):
            return Lease(spares[size].pop().give_up(), size, spares, self._context)
        if spares.total() > _MOST_SPARE_BYTES:
            self._free_spares()
        with suppress(MemoryError):
            return Lease(self._allocate(size), size, spares, self._context)
        self._free_spares()
        return Lease(self._allocate(size), size, spares, self._context)

    def _free_spares(self) -> None:
        if not _postponement.depth:  # Otherwise they would stay allocated, but be of no use.
            self._spares.clear()

    def spare_bytes(self) -> int:
        return self._spares.total()

    def release(self) -> None:
        """Free the spare blocks now, and each block in use as soon as its lease ends."""
        self._spares = _Spares(list)


def _block_size(size: int) -> int:
    if size > _PAGE_BYTES:
        return -(-size // _PAGE_BYTES) * _PAGE_BYTES
    return max(_SMALLEST_BLOCK, 1 << (size - 1).bit_length())
