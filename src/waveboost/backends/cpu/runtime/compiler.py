"""How CPU kernels are compiled, and the helpers that all of them share."""

import hashlib
import re
import sys
from collections.abc import Callable, Iterable
from functools import cache
from importlib.util import resolve_name
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.ccallback import CFunc
from numba.core.types import Type

from waveboost.backends.cpu.runtime.disk_cache import DiskCache
from waveboost.backends.cpu.runtime.pipeline import ShortPipeline, register_helper
from waveboost.utils.interrupts import deferred_interrupt

Function = TypeVar("Function", bound=Callable[..., Any])


_ALLOCATORS = {"empty", "zeros", "ones", "full", "arange", "empty_like", "zeros_like", "copy"}
"""The ways in which a kernel may make an array. Any other fails to compile."""
_FROM_IMPORT = re.compile(r"^from ([\w.]+) import (\([^)]*\)|.*)", re.MULTILINE)
"""Parsing every file would slow each start."""


@cache
def _source(module: str) -> tuple[bytes, list[str]]:
    """The digest of a loaded module's file, and the loaded modules of its own package that it imports."""
    text, imported = Path(sys.modules[module].__file__ or "").read_bytes(), []
    for written, names in _FROM_IMPORT.findall(text.decode(errors="replace")):
        origin = resolve_name(written, sys.modules[module].__package__)
        imported += [origin, *(f"{origin}.{name}" for name in re.findall(r"\w+", names))]
    package = module.partition(".")[0] + "."
    own = [name for name in imported if name.startswith(package) and name in sys.modules]
    return hashlib.sha256(text).digest(), own


def _stamp(module: str) -> str:
    """A digest of every file from which a module's kernels can have taken a helper or a constant."""
    modules = [module]
    for name in modules:
        modules += [other for other in dict.fromkeys(_source(name)[1]) if other not in modules]
    return hashlib.sha256(b"".join(_source(name)[0] for name in modules)).hexdigest()[:12]


def name_by_sources(function: Callable[..., object]) -> bool:
    """Put the stamp of a function's sources in its name, and return whether they could be read.

    Cache files are named after the function. So without this, a kernel would keep its old helpers after an
    upgrade.
    """
    try:
        function.__qualname__ += f"_{_stamp(function.__module__)}"
    except OSError:
        return False
    return True


def kernel(function: Function, holds_gil: bool = False) -> Function:
    """Compile at the first call, without fast math, which would change the bits."""
    can_cache = name_by_sources(function)
    options: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True, "nogil": not holds_gil}
    options["_nrt"] = _allocates(function)
    compiled: Any = numba.njit(pipeline_class=ShortPipeline, **options)(function)
    compiled.compile = deferred_interrupt()(compiled.compile)
    if can_cache:
        compiled._cache = DiskCache(function)
    return cast(Function, compiled)


def _allocates(function: Callable[..., object]) -> bool:
    """Only then must it count references to arrays, which is slow to compile and to run."""
    return not _ALLOCATORS.isdisjoint(function.__code__.co_names)


@deferred_interrupt()
def compile_callback(
    function: Callable[..., None], arguments: Iterable[Type], cached_as: Callable[..., object] | None
) -> CFunc:
    """Compile a function that allocates nothing, for calls through its address."""
    options: dict[str, Any] = {"error_model": "numpy", "_nrt": False}
    callback: Any = CFunc(function, (tuple(arguments), numba.void), {}, options, ShortPipeline)
    if cached_as:
        callback._cache = DiskCache(cached_as)
    callback.compile()
    return cast(CFunc, callback)


def helper(function: Function) -> Function:
    """A function that kernels call, and that is inlined into them. It neither allocates nor raises."""
    register_helper(function)
    return function


@helper
def share(count: int, part: int, parts: int) -> tuple[int, int]:
    """The range of `count` items that falls to one of `parts` threads."""
    return count * part // parts, count * (part + 1) // parts
