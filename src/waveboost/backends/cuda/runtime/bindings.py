"""NVIDIA's own bindings to the CUDA driver, for the few features that CuPy does not offer."""

from functools import cache
from types import ModuleType
from typing import Any

from waveboost.errors import DeviceError


@cache
def load_bindings() -> ModuleType | None:
    """The module `cuda.bindings.driver`, or None where it is missing. Training then only runs slower."""
    try:
        from cuda.bindings import driver
    except ImportError:
        return None
    return driver


def bindings() -> ModuleType:
    """The same, for a caller that knows it to be there."""
    module = load_bindings()
    assert module is not None
    return module


def checked(returned: tuple[Any, ...]) -> tuple[Any, ...]:
    """The results of a driver call without its status, which must be success."""
    if status := returned[0]:
        raise DeviceError(f"The NVIDIA driver answered with {status.name}.")
    return returned[1:]
