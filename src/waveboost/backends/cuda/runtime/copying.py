"""Threads that copy the user's memory into pinned buffers without returning to Python.

Buffers that stay in the processor's cache spare most of the traffic to memory. A thread's share of one takes
less time than the GIL does to change hands, so the loop is native: `kernels/copying.ll`. That is in LLVM's
own language, since loading Numba would take longer than sending most tables.
"""

import ctypes
import sys
from collections.abc import Callable
from concurrent.futures import Executor, Future
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from waveboost.backends.cuda.runtime.compiler import KERNELS
from waveboost.structs.blocks import Block

_BOARD = np.dtype([(name, np.int64) for name in ("taken", "posted", "shares", "pieces", "memmove", "yield")])
"""The shares taken and posted so far, and those in a piece; addresses of the pieces and two functions."""
_PIECE = np.dtype([(name, np.int64) for name in ("runs", "run_bytes", "skipped", "size", "buffer", "copied")])
"""A block's runs; the bytes of it that come before the piece, and in it; their place; the shares copied."""
_SHARES = 32
_PATIENCE = 2000
"""How often a thread with nothing to copy offers its core to others before it leaves."""
_FOR_EVER = 2**62


class Routines(NamedTuple):
    post: Callable[[int], None]
    work: Callable[[int, int, int, int], None]
    engine: Any
    """Owns their code."""


@cache
def load_routines() -> Routines | None:
    """None where the system forbids compiling at run time."""
    from llvmlite import binding

    try:
        binding.check_jit_execution()
    except OSError:
        return None
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    source = (KERNELS / "copying.ll").read_text(encoding="utf-8")
    machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine(opt=0, jit=True)
    engine = binding.create_mcjit_compiler(binding.parse_assembly(source, binding.create_context()), machine)
    engine.finalize_object()
    post, work = (
        ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * count)(engine.get_function_address(name))
        for name, count in (("post", 1), ("work", 4))
    )
    return Routines(post, work, engine)


@cache
def _system_functions() -> list[int | None]:
    if sys.platform == "win32":
        give_way = ctypes.windll.kernel32.SwitchToThread
    else:
        give_way = ctypes.CDLL(None).sched_yield
    return [ctypes.cast(function, ctypes.c_void_p).value for function in (ctypes.memmove, give_way)]


class NativeCopiers:
    """Copies `count` pieces of blocks that can `locate` themselves.

    The caller takes shares too while it waits, so it never depends on a thread turning up.
    """

    def __init__(self, routines: Routines, pool: Executor, threads: int, count: int) -> None:
        self._routines, self._pool, self._threads = routines, pool, threads
        self._pieces = np.zeros(count, _PIECE)
        self._board = np.array([(0, 0, _SHARES, self._pieces.ctypes.data, *_system_functions())], _BOARD)
        self._address = self._board.ctypes.data
        self._members: set[Future[None]] = set()
        self._posted = 0
        self._in_use: dict[int, tuple[Block, np.ndarray, np.ndarray]] = {}
        """What the addresses of unfinished pieces point into. A working thread keeps it alive."""

    def start(self, block: Block, skipped: int, buffer: np.ndarray) -> Callable[[], None]:
        """Begin to fill a buffer with a block's next bytes. Returns the function that waits for them."""
        if skipped == 0:
            assert block.locate is not None
            self._runs = block.locate()
        number, runs = self._posted, self._runs
        self._in_use[number] = block, runs, buffer
        sizes = block.nbytes // len(runs), skipped, len(buffer)
        self._pieces[number] = runs.ctypes.data, *sizes, buffer.ctypes.data, 0
        self._routines.post(self._address)
        self._posted += 1
        for _ in range(self._threads - len(self._members)):
            member = self._pool.submit(self._serve)
            self._members.add(member)
            member.add_done_callback(self._members.discard)
        return partial(self._finish, number)

    def _serve(self) -> None:
        self._routines.work(self._address, self._address, _SHARES * len(self._pieces), _PATIENCE)

    def _finish(self, number: int) -> None:
        copied = self._pieces["copied"][number:].ctypes.data
        self._routines.work(self._address, copied, _SHARES, _FOR_EVER)
        del self._in_use[number]

    def close(self) -> None:
        """Return when no thread writes to a buffer any more."""
        posted = self._board["posted"].item() // _SHARES  # An interrupt may have cut `start` short.
        for number in [number for number in self._in_use if number < posted]:
            self._finish(number)
        for member in self._members.copy():
            member.cancel()
