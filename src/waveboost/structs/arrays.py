"""The types of the arrays that back ends hold."""

from typing import Any, TypeAlias

Array: TypeAlias = Any
"""An array in a back end's memory: NumPy's on the CPU, CuPy's on a GPU."""

Shape: TypeAlias = int | tuple[int, ...]
