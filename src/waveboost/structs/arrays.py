"""The types of the arrays that back ends hold."""

from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray
"""An array in a back end's memory: NumPy's on the CPU, CuPy's on a GPU.

CuPy has no type information but follows NumPy's interface, so both are checked as NumPy's.
"""

Shape: TypeAlias = int | tuple[int, ...]


def as_cupy(array: Array) -> Any:
    """The same array, typed so that what only CuPy has, such as `.get()` and `.data.ptr`, can be used."""
    return array
