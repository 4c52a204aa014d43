"""Calling the user's own objectives and metrics, and checking what they return."""

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias, TypeVar

import numpy as np

from waveboost.backends.cuda.runtime.context import current_gpu_of
from waveboost.errors import InputError
from waveboost.metrics.base import MetricValue
from waveboost.structs.arrays import Array

Function: TypeAlias = Callable[..., Any]
Functions: TypeAlias = Function | Iterable[Function] | None
Marked = TypeVar("Marked", bound=Function)


def on_device(function: Marked) -> Marked:
    """Mark a custom objective or metric to get its predictions where training runs, with no host copy.

    On a GPU they are CuPy arrays, their GPU is the current one, and an objective returns CuPy arrays. On the
    CPU they are NumPy arrays.
    """
    function.waveboost_on_device = True  # type: ignore[attr-defined]
    return function


def wants_device(function: Function) -> bool:
    return getattr(function, "waveboost_on_device", False)


def as_functions(functions: Functions, name: str = "feval") -> list[Function]:
    if functions is None or (type(functions) is list and not functions):  # Every round asks.
        return []
    listed = list(functions) if isinstance(functions, Iterable) else [functions]
    if not all(callable(function) for function in listed):
        raise InputError(f"{name} must be a function or a list of functions, not {functions!r}.")
    return listed


def user_shaped(by_row: Array) -> Array:
    """Values [rows][outputs] without the second axis where it has one entry."""
    return by_row[:, 0] if by_row.shape[1] == 1 else by_row


def call_objective(objective: Function, scores: Array, dataset: Any) -> tuple[Array, Array]:
    """Gradients and hessians in the shape of the scores, [outputs][rows]."""
    if scores.size == 0:
        return scores, scores
    returned = objective(user_shaped(scores.T), dataset)
    if not isinstance(returned, tuple | list) or len(returned) != 2:
        raise InputError("A custom objective must return two arrays: the gradients and the hessians.")
    return _by_tree(returned[0], scores.shape, "gradient"), _by_tree(returned[1], scores.shape, "hessian")


def _by_tree(values: Any, shape: tuple[int, int], what: str) -> Array:
    trees, rows = shape
    if hasattr(values, "__cuda_array_interface__"):
        import cupy

        array = cupy.asarray(values)
    else:
        try:
            array = np.asarray(values, np.float64)
        except (TypeError, ValueError) as error:
            raise InputError(f"The custom objective returned {what}s that are not numbers: {error}") from None
    if array.shape not in ((rows, trees), (trees * rows,)):
        expected = (rows,) if trees == 1 else (rows, trees)
        raise InputError(f"The custom objective returned {what}s of shape {array.shape}, not {expected}.")
    array = array.T if array.ndim == 2 else array.reshape(shape)
    # Looking at a GPU array would wait for the GPU, so there the trainer checks it, without the row.
    if isinstance(array, np.ndarray) and not np.isfinite(array).all():
        tree, row = np.argwhere(~np.isfinite(array))[0]
        raise InputError(f"The custom objective returned a {what} of {array[tree, row]} for row {row}.")
    return array


def call_metric(metric: Function, predictions: Array, dataset: Any) -> list[MetricValue]:
    with current_gpu_of(predictions):  # Also to read the values, which may be on that GPU.
        return _as_measurements(metric(predictions, dataset))


def _as_measurements(returned: Any) -> list[MetricValue]:
    items = returned if isinstance(returned, list) else [returned]
    try:
        return [MetricValue(name, float(value), bool(maximize)) for name, value, maximize in items]
    except (TypeError, ValueError):
        raise InputError(
            f"A custom metric must return (name, value, is_higher_better) or such a list, not {returned!r}."
        ) from None
