"""One back end's GPU memory, which goes back to the driver whichever of its owners dies last.

CuPy's own pool cannot serve: once it is dropped, the blocks that it had cached are never freed, and a small
array that outlives a fit pins the whole of the block that it was cut from.
"""

import gc
import threading
import time
import weakref
from collections import defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from waveboost.backends.cuda.runtime.context import PrimaryContext
from waveboost.backends.cuda.runtime.handles import Event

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


@dataclass(eq=False)
class BlockEnd:
    """The event after a block of queued rounds, which the host has not read as long as it holds this."""

    event: Event
    queued_at: float = field(default_factory=time.monotonic)

    @property
    def is_recent(self) -> bool:
        """A block takes milliseconds, but after early stopping it may never be read."""
        return time.monotonic() - self.queued_at < 1


class _FreeQueue:
    """What was dropped on one GPU while fits had blocks of rounds queued there.

    A free waits for all of them, and holds up the other threads' calls meanwhile. So it is left until no
    block is unread, or until the memory is needed or has grown large.
    """

    _most_bytes = 512 * 2**20

    def __init__(self, context: PrimaryContext | None) -> None:
        self._context = context
        self._postponement = _postponement  # The module's names may be gone when the process ends.
        self._block_ends: set[weakref.ref[BlockEnd]] = set()
        self._dropped: list[list[Any]] = []
        self.size = 0
        """The bytes of the GPU's memory that wait."""
        self._lock = threading.RLock()

    def watch(self, block_end: BlockEnd) -> None:
        self._block_ends.add(weakref.ref(block_end, self._forget))

    def _forget(self, block_end: "weakref.ref[BlockEnd]") -> None:
        self._block_ends.discard(block_end)
        if self._dropped and not self.is_busy():
            self.flush()

    def is_busy(self) -> bool:
        """Whether a fit has rounds queued on the GPU."""
        ends = [reference() for reference in self._block_ends.copy()]
        return any(end is not None and end.is_recent for end in ends)

    def add(self, holder: list[Any], size: int) -> None:
        with self._lock:
            self._dropped.append(holder)
            self.size += size
        if self.size > self._most_bytes or not self.is_busy():
            self.flush()

    def flush(self) -> None:
        with self._lock:
            dropped, self._dropped, self.size = self._dropped, [], 0
        for holder in dropped:
            self._postponement.free(holder, self._context)


free_queue = cache(_FreeQueue)


class Owned:
    """The only owner of a resource that frees itself when dropped, and holds `size` bytes of a GPU.

    It drops the resource with `context` current, and never while frees are postponed.
    """

    def __init__(self, resource: Any, context: PrimaryContext | None = None, size: int = 0) -> None:
        self._holder, self._context, self._size = [resource], context, size
        self._queue = free_queue(context)

    @property
    def resource(self) -> Any:
        return self._holder[0]

    def give_up(self) -> Any:
        """Hand the resource on to another owner."""
        return self._holder.pop()

    def __del__(self) -> None:
        if self._holder:
            self._queue.add(self._holder, self._size)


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
        super().__init__(block, context, size)
        self._spares = weakref.ref(spares)

    @property
    def block(self) -> Any:
        return self.resource

    def __del__(self) -> None:
        if (spares := self._spares()) is None:
            super().__del__()
        else:
            spares[self._size].append(Owned(self.give_up(), self._context, self._size))


class Pool:
    """`allocate` makes a block that frees itself when dropped, or raises `MemoryError`."""

    def __init__(self, allocate: Callable[[int], Any], context: PrimaryContext | None = None) -> None:
        self._allocate, self._context = allocate, context
        self._spares = _Spares(list)
        self.free_queue = free_queue(context)

    def lease(self, size: int) -> Lease:
        size, spares = _block_size(size), self._spares
        if spares.get(size):
            return Lease(spares[size].pop().give_up(), size, spares, self._context)
        if spares.total() > _MOST_SPARE_BYTES:
            self._free_spares()
        with suppress(MemoryError):
            return Lease(self._allocate(size), size, spares, self._context)
        self.free_unused()
        return Lease(self._allocate(size), size, spares, self._context)

    def free_unused(self) -> None:
        self._free_spares()
        self.free_queue.flush()

    def has_spare(self, size: int) -> bool:
        return bool(self._spares.get(_block_size(size)))

    def _free_spares(self) -> None:
        if not _postponement.depth:  # Otherwise they would stay allocated, but be of no use.
            self._spares.clear()

    def spare_bytes(self) -> int:
        """Those that no array uses, and that the driver does not count as free, if they can be freed now."""
        return 0 if _postponement.depth else self._spares.total() + self.free_queue.size

    def release(self) -> None:
        """Free the spare blocks now, and each block in use as soon as its lease ends."""
        self._spares = _Spares(list)


def _block_size(size: int) -> int:
    if size > _PAGE_BYTES:
        return -(-size // _PAGE_BYTES) * _PAGE_BYTES
    return max(_SMALLEST_BLOCK, 1 << (size - 1).bit_length())


def largest_block_within(size: int) -> int:
    if size >= _PAGE_BYTES:
        return size // _PAGE_BYTES * _PAGE_BYTES
    return 0 if size < _SMALLEST_BLOCK else 1 << size.bit_length() - 1
