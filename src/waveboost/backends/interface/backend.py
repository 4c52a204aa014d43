"""What the layers above know about a device."""

import importlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache
from types import ModuleType
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from waveboost.structs.arrays import Array, Shape

Steps: TypeAlias = Callable[[], None]

_import = cache(importlib.import_module)  # Predicting one row would notice each look-up.


class Backend(ABC):
    """One device's memory and its queue of work. Use it inside `with backend:`, from one thread at a time."""

    name: str
    """`cpu` or `cuda`."""
    memory_name = "host memory"
    cell_alignment = 1
    """A dense feature's cells start at a multiple of this in a histogram."""
    xp: Any
    """NumPy or CuPy, for the rare step that needs no kernel of its own, such as a sort."""

    def operations(self, family: str) -> ModuleType:
        """This device's module for a family of operations. Its twin has the same names and results."""
        return _import(f"waveboost.backends.{self.name}.{family}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        return None

    @abstractmethod
    def empty(self, shape: Shape, dtype: DTypeLike) -> Array: ...

    @abstractmethod
    def clear(self, array: Array) -> None:
        """Fill a contiguous array with zero bytes."""

    @abstractmethod
    def write(self, target: Array, host: np.ndarray) -> None:
        """Overwrite a contiguous array with host values of its type and size."""

    @abstractmethod
    def copy(self, target: Array, source: Array) -> None:
        """Overwrite a contiguous array with another of its type and size on this device."""

    @abstractmethod
    def download(self, array: Array) -> np.ndarray:
        """A host copy of a contiguous array, once the work queued so far is done."""

    @abstractmethod
    def free_bytes(self) -> int:
        """The memory that is left to allocate."""

    def zeros(self, shape: Shape, dtype: DTypeLike) -> Array:
        array = self.empty(shape, dtype)
        self.clear(array)
        return array

    def upload(self, host: np.ndarray) -> Array:
        array = self.empty(host.shape, host.dtype)
        self.write(array, host)
        return array

    def wait(self) -> None:
        """Return when the work queued so far is done."""
        return None

    def record(self, steps: Steps) -> Steps:
        """A cheaper way to call `steps` many times.

        The steps may only launch kernels, clear, and copy on the device or to and from pinned memory,
        with the same arguments each time.
        """
        return steps

    def release(self) -> None:
        """Give back the memory of arrays that no longer exist."""
        return None
