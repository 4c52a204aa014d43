"""How CPU kernels are compiled, and the helpers that all of them share."""

import hashlib
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import event

from waveboost.backends.compile_notice import announce_compiling

Function = TypeVar("Function", bound=Callable[..., Any])


class _CompileListener(event.Listener):
    """Numba calls it for each function that its cache lacks."""

    def on_start(self, started: event.Event) -> None:
        if str(started.data["dispatcher"].py_func.__module__).startswith("waveboost."):
            announce_compiling("CPU")

    def on_end(self, ended: event.Event) -> None:
        return None


event.register("numba:compile", _CompileListener())


@cache
def _source(module: str) -> tuple[bytes, list[str]]:
    """The digest of an imported module's file, and the modules of its package that it imports from."""
    text, package = Path(sys.modules[module].__file__ or "").read_bytes(), module.partition(".")[0]
    imported = re.findall(rf"^from ({package}\.[\w.]+) import", text.decode(errors="replace"), re.M)
    return hashlib.sha256(text).digest(), imported


def _stamp(module: str) -> bytes:
    """Changes with any file from which a module's kernels can have taken a helper or a constant."""
    modules = [module]
    for name in modules:
        modules += [other for other in _source(name)[1] if other not in modules]
    return hashlib.sha256(b"".join(_source(name)[0] for name in modules)).digest()


def kernel(function: Function, allocates: bool = True) -> Function:
    """Compile at the first call, without the GIL and without fast math, which would change the bits."""
    options: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": allocates}
    compiled = numba.njit(nogil=True, **options)(function)
    # Without a writable folder or the source files, each process compiles for itself.
    with suppress(RuntimeError, OSError):
        stamp = _stamp(function.__module__)
        compiled.enable_caching()
        # Numba watches only the kernel's own file, so an upgrade would leave it with its old helpers.
        compiled._cache._cache_file._source_stamp = stamp
    return cast(Function, compiled)


def helper(function: Function) -> Function:
    """A function that only kernels call. It compiles faster, having no entry from Python."""
    options: dict[str, Any] = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    # Helpers allocate nothing, so they can skip the atomic reference counts on their array arguments.
    options["_nrt"] = False
    return cast(Function, numba.njit(forceinline=True, **options)(function))


@helper
def share(count: int, part: int, parts: int) -> tuple[int, int]:
    """The range of `count` items that falls to one of `parts` threads."""
    return count * part // parts, count * (part + 1) // parts


@helper
def collect(copies: Any, totals: Any) -> None:
    """Set `totals` to the sum of the starts of the threads' copies, and clear those for the next time."""
    for at in range(len(totals)):
        totals[at] = 0
    for copy in copies:
        for at in range(len(totals)):
            totals[at], copy[at] = totals[at] + copy[at], 0
