"""One back end's GPU memory, which goes back to the driver whichever of its owners dies last.

CuPy's own pool cannot serve: once it is dropped, the blocks that it had cached are never freed, and a small
array that outlives a fit pins the whole of the block that it was cut from.
"""

import weakref
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import Any

_SMALLEST_BLOCK = 512
_PAGE_BYTES = 2 * 2**20
_MOST_SPARE_BYTES = 64 * 2**20


class _Spares(defaultdict[int, list[Any]]):
    """Blocks that no array uses, by size."""

    def total(self) -> int:
        return sum(size * len(blocks) for size, blocks in self.copy().items())


class Lease:
    """The use of a block. It takes no lock, since the garbage collector may end it in any thread."""

    def __init__(self, block: Any, size: int, spares: _Spares) -> None:
        self.block = block
        self._size = size
        self._spares = weakref.ref(spares)

    def __del__(self) -> None:
        if (spares := self._spares()) is not None:
            spares[self._size].append(self.block)


class Pool:
    """`allocate` makes a block that frees itself when dropped, or raises `MemoryError`."""

    def __init__(self, allocate: Callable[[int], Any]) -> None:
        self._allocate = allocate
        self._spares = _Spares(list)

    def lease(self, size: int) -> Lease:
        size, spares = _block_size(size), self._spares
        if spares.get(size):
            return Lease(spares[size].pop(), size, spares)
        if spares.total() > _MOST_SPARE_BYTES:
            spares.clear()
        with suppress(MemoryError):
            return Lease(self._allocate(size), size, spares)
        spares.clear()
        return Lease(self._allocate(size), size, spares)

    def spare_bytes(self) -> int:
        return self._spares.total()

    def release(self) -> None:
        """Free the spare blocks now, and each block in use as soon as its lease ends."""
        self._spares = _Spares(list)


def _block_size(size: int) -> int:
    if size > _PAGE_BYTES:
        return -(-size // _PAGE_BYTES) * _PAGE_BYTES
    return max(_SMALLEST_BLOCK, 1 << (size - 1).bit_length())
