"""The types of what passes between waveboost and CuPy, which has no type information of its own."""

from typing import Protocol, TypeAlias

import numpy as np

from waveboost.structs.arrays import Array

KernelArgument: TypeAlias = Array | np.generic | None
"""A device array, None for a null pointer, a NumPy scalar of the parameter's exact type, or a one-element
NumPy record array for a struct."""


KernelArguments: TypeAlias = tuple[KernelArgument, ...]


class Event(Protocol):
    """A CUDA event."""

    @property
    def done(self) -> bool: ...

    def synchronize(self) -> None: ...
