"""Predicting for a table, on whichever device suits it. The bits are the same on all of them."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from waveboost.backends import Backend, open_backend
from waveboost.backends.cuda.runtime.choice import settled_gpu
from waveboost.backends.cuda.runtime.context import current_gpu
from waveboost.errors import DeviceError
from waveboost.model.forest import shared_forest
from waveboost.model.model import Model
from waveboost.model.vectors import vector_forest
from waveboost.prediction.device_model import DeviceModel, OutputKind
from waveboost.structs.arrays import Array
from waveboost.structs.chunks import Chunk
from waveboost.tables.table import Table

CHUNK_RESULTS = 2**24
"""The most numbers that one chunk of rows may give."""

_GPU_WORTHY_WALKS = 50_000_000
"""Rows times trees. Below this, `auto` leaves a host table to the CPU: opening a GPU would take longer."""
_OPEN_GPU_WORTHY_WALKS = 1_000_000
"""The same for a GPU on which the process has trained."""
_WALKS_AN_EXPLANATION = 100


def predict(
    model: Model,
    table: Table,
    output: OutputKind = "value",
    device_type: str = "cpu",
    gpu: int | None = None,
    threads: int = 0,
    like: Any = None,
    is_open: bool = False,
) -> Any:
    """The `value`, `raw` score, `leaf` or `contribution` of every row, in LightGBM's shapes.

    A table on a GPU is predicted there, and the result stays. `like` is the data that the table was made
    from: a PyTorch tensor on a GPU gets a tensor back, and sparse data gets contributions in its own format.
    `gpu` is for a host table; None means the least busy. With `is_open`, the process has used it already.
    """
    on_cpu = table.device is None and not _goes_to_gpu(model, table, output, device_type, gpu, is_open)
    # The short way matters to a server, for which the Python around one row outlasts its trees.
    if on_cpu and (chunk := table.ready_chunk()) and chunk.count * _kept_leaves(model) <= CHUNK_RESULTS:
        return _shaped(model, output, _on_cpu(model, threads).compute(model, output, chunk))

    if output == "contribution" and table.is_sparse:
        run = partial(_sparse_contributions, model, table, getattr(like, "format", None) == "csc")
    else:
        run = partial(_fill, model, table, output, _empty_results(model, table, output))
    if on_cpu:
        return run(_on_cpu(model, threads))

    gpu = _or_least_busy(gpu) if table.device is None else table.device
    # A forked child must not touch its parent's stream or lock.
    key = "gpu", gpu, os.getpid()
    gpu_state = model.cache.get(key) or model.cache.setdefault(key, _GpuState(gpu))
    gpu_state.backend.threads = threads
    gpu_state.backend.expect_table(table.row_count)
    # Scores are small and quick, so the next call reuses their memory instead of allocating.
    with gpu_state.entered(keep_memory=table.on_gpu and output in ("value", "raw")):
        results = run(gpu_state.device_model)
    if table.on_gpu and isinstance(like, getattr(sys.modules.get("torch"), "Tensor", ())):
        with current_gpu(gpu):
            return sys.modules["torch"].from_dlpack(results)
    return results


def _on_cpu(model: Model, threads: int) -> DeviceModel:
    key = "cpu", threads
    return model.cache.get(key) or model.cache.setdefault(
        key, DeviceModel(open_backend("cpu", threads=threads), shared_forest)
    )


def _goes_to_gpu(
    model: Model, table: Table, output: OutputKind, device_type: str, gpu: int | None, is_open: bool
) -> bool:
    walks = table.row_count * len(model.trees) * (_WALKS_AN_EXPLANATION if output == "contribution" else 1)
    if device_type != "auto" or walks < (_OPEN_GPU_WORTHY_WALKS if is_open else _GPU_WORTHY_WALKS):
        return device_type == "cuda"
    from waveboost.backends.cuda.runtime import discovery

    if is_open and not discovery.gpu_count():  # A forked child, which must leave its parent's GPU alone.
        return False
    return discovery.gpu_is_usable(_or_least_busy(gpu))


def _or_least_busy(gpu: int | None) -> int:
    return settled_gpu() if gpu is None else gpu


class _GpuState:
    """What one model keeps on one GPU. Opening a back end for each call would outlast the kernels."""

    def __init__(self, gpu: int) -> None:
        self.backend = open_backend("cuda", gpu)
        self.device_model = DeviceModel(self.backend)
        self._gpu, self._lock = gpu, threading.Lock()

    @contextmanager
    def entered(self, keep_memory: bool) -> Iterator[None]:
        with self._lock, self.backend:
            try:
                yield
            except MemoryError as error:
                raise _out_of_memory(self._gpu, error) from error
            finally:
                self.backend.wait()
                if not keep_memory:
                    self.backend.release()


def _out_of_memory(gpu: int, error: MemoryError) -> DeviceError:
    return DeviceError(
        f"Predicting on GPU {gpu} ran out of memory ({error}). "
        "Fix: predict fewer rows at a time, or pass a host array and device_type='cpu'"
    )


def _empty_results(model: Model, table: Table, output: OutputKind) -> Array:
    """Beside the table. On a GPU they come from the user's pool and stream, as the user will free them."""
    width = model.trees_per_round * (model.feature_count + 1 if output == "contribution" else 1)
    width, dtype = (len(model.trees), np.int32) if output == "leaf" else (width, np.float64)
    if table.device is None:
        return np.empty((table.row_count, width), dtype)
    import cupy

    try:
        with current_gpu(table.device):
            return cupy.empty((table.row_count, width), dtype)
    except MemoryError as error:
        raise _out_of_memory(table.device, error) from error


def _fill(model: Model, table: Table, output: OutputKind, results: Array, device_model: DeviceModel) -> Array:
    backend, compute = device_model.backend, partial(device_model.compute, model, output)
    for chunk in _chunks(backend, table, max(results.shape[1], _kept_leaves(model))):
        rows = results[chunk.first_row : chunk.first_row + chunk.count]
        if table.on_gpu:
            backend.copy(rows, compute(chunk))
        else:
            rows[:] = backend.download(compute(chunk))
    return _shaped(model, output, results)


def _kept_leaves(model: Model) -> int:
    """How many of a row's leaves are held at once on the way to its scores."""
    return model.round_count if model.trees_per_round > 1 and vector_forest(model) else 0


def _shaped(model: Model, output: OutputKind, results: Array) -> Array:
    return results.ravel() if model.trees_per_round == 1 and output in ("value", "raw") else results


def _chunks(backend: Backend, table: Table, width: int) -> Iterator[Chunk]:
    return table.chunks(backend, max(CHUNK_RESULTS // max(width, 1), 1), any_order=True)


def _sparse_contributions(model: Model, table: Table, by_column: bool, device_model: DeviceModel) -> Any:
    """A matrix, or a list with one for each class. Only a chunk is dense, in the features that trees read."""
    import scipy.sparse

    backend, (explainer, features) = device_model.backend, device_model.explainer(model)
    places, labels = np.arange(len(features), dtype=np.int32), np.append(features, model.feature_count)
    outputs, width = model.trees_per_round, model.feature_count + 1
    pieces = [[scipy.sparse.csr_matrix((0, width))] for _ in range(outputs)]
    for chunk in _chunks(backend, table, outputs * len(labels)):
        part = backend.download(explainer.contributions(places, len(labels), chunk))
        for own, values in zip(pieces, np.hsplit(part, outputs), strict=True):
            narrow = scipy.sparse.csr_matrix(values)
            entries = narrow.data, labels[narrow.indices], narrow.indptr
            own.append(scipy.sparse.csr_matrix(entries, (chunk.count, width)))
    matrices = [scipy.sparse.vstack(own).asformat("csc" if by_column else "csr") for own in pieces]
    return matrices if outputs > 1 else matrices[0]
