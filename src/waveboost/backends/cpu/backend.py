"""Host memory, and threads for Numba's `nogil` functions."""

from collections.abc import Callable
from concurrent.futures import wait
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import psutil
from numpy.typing import DTypeLike

from waveboost.backends.interface.backend import Backend
from waveboost.structs.arrays import Array, Shape
from waveboost.utils.threads import core_count, submit

if TYPE_CHECKING:
    from waveboost.backends.cpu.runtime.spinning_pool import Team


class CpuBackend(Backend):
    name = "cpu"
    xp = np

    def __init__(self, threads: int = 0) -> None:
        self.threads = threads if threads > 0 else core_count()

    @cached_property
    def team(self) -> "Team":
        """For the many short steps of training, which `run` would start too slowly."""
        from waveboost.backends.cpu.runtime.spinning_pool import Team  # Imports Numba.

        return Team(self.threads)

    def run(self, function: Callable[..., Any], parts: int, *arguments: Any) -> list[Any]:
        """The results of `function(part, parts, *arguments)` for every part, run side by side."""
        if parts == 1:
            return [function(0, 1, *arguments)]
        size = max(2, core_count())
        others = [
            submit("waveboost", size, partial(function, part, parts, *arguments)) for part in range(1, parts)
        ]
        try:
            first = function(0, parts, *arguments)
        except BaseException:
            wait(others)
            raise
        return [first, *(other.result() for other in others)]

    def parts(self, work: int, grain: int = 100_000) -> int:
        """How many threads `work` steps deserve, when waking one costs as much as `grain` steps."""
        return max(1, min(self.threads, work // grain))

    def empty(self, shape: Shape, dtype: DTypeLike) -> Array:
        return np.empty(shape, dtype)

    def zeros(self, shape: Shape, dtype: DTypeLike) -> Array:
        return np.zeros(shape, dtype)

    def clear(self, array: Array) -> None:
        array.reshape(-1).view(np.uint8).fill(0)

    def write(self, target: Array, host: np.ndarray) -> None:
        target[...] = host.reshape(target.shape)

    def copy(self, target: Array, source: Array) -> None:
        self.write(target, source)

    def download(self, array: Array) -> np.ndarray:
        return np.array(array)

    def free_bytes(self) -> int:
        return int(psutil.virtual_memory().available)
