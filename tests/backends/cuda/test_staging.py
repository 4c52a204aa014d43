"""Host tables on their way to a GPU, through pinned buffers."""

from collections import defaultdict, deque
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.binned import numbers_of

import waveboost as wb
from waveboost.backends import open_backend
from waveboost.backends.cuda import staging
from waveboost.tables.table import as_table

BLOCK_BYTES = 5000
X = np.random.default_rng(0).random((3001, 11), np.float32)
COPIED = {
    "by_row": X,
    "by_column": np.asfortranarray(X),
    "float64": X.astype(np.float64),
    "some_columns": X[:, 2:9],
    "backwards": X[::-3],
    "unaligned": np.frombuffer(b"." + X.tobytes(), np.float32, offset=1).reshape(X.shape),
}
CONVERTED = {
    "integers": (X * 99).astype(np.int16),
    "integers_by_column": np.asfortranarray(X * 99, np.int16),
    "other_byte_order": X.astype(X.dtype.newbyteorder()),
    "every_other_column": X[:, ::2],
}


@pytest.fixture(autouse=True)
def small_buffers(monkeypatch):
    monkeypatch.setattr(staging, "TASK_BYTES", 1024)
    monkeypatch.setattr(staging.CudaStaging, "block_bytes", BLOCK_BYTES)
    monkeypatch.setattr(staging, "_spare_buffers", defaultdict(deque))


def buffer_counts():
    return {size: len(buffers) for (_, size), buffers in staging._spare_buffers.items()}


@pytest.mark.parametrize("layout", [*COPIED, *CONVERTED])
def test_a_table_passes_through_a_few_reused_buffers(layout, cuda_backend):
    data = {**COPIED, **CONVERTED}[layout]
    for _ in range(3):
        assert_array_equal(numbers_of(as_table(data), cuda_backend, any_order=True), data)
        next(as_table(data).chunks(cuda_backend, any_order=True))  # One that stops early gives them back.
    assert buffer_counts() == {BLOCK_BYTES: staging.BLOCKS_AHEAD + 1}


@pytest.mark.parametrize("any_order", [False, True])
@pytest.mark.parametrize("layout", COPIED)
def test_some_rows_of_some_features(layout, any_order, cuda_backend):
    data = COPIED[layout]
    table = as_table(data)
    for rows in (range(7, 900), np.flatnonzero(data[:, 0] > 0.3).astype(np.int32)):
        for features in (range(data.shape[1]), range(1, 3)):
            found = numbers_of(table.take(rows).select(features), cuda_backend, any_order=any_order)
            assert_array_equal(found, data[rows][:, features])


@pytest.mark.parametrize("count", [0, 1, 129, BLOCK_BYTES // 8 + 1, 9999])
def test_an_array_is_placed_whole(count, cuda_backend):
    host = np.random.default_rng(0).random(count)
    assert_array_equal(cuda_backend.download(cuda_backend.staging.place(host)), host)


def test_ranks_send_tables_at_once(cuda):
    def send(start):
        with open_backend(cuda) as backend:
            return numbers_of(as_table(X[start:]), backend)

    with ThreadPoolExecutor(4) as ranks:
        for start, found in enumerate(ranks.map(send, range(12))):
            assert_array_equal(found, X[start:])


@pytest.mark.parametrize("tasks", [0, 2, 9])
def test_an_interrupt_ends_the_copying(tasks, cuda_backend, monkeypatch):
    submitted, submit = [], staging.submit

    def interrupted(*arguments):
        if len(submitted) == tasks:
            raise KeyboardInterrupt
        submitted.append(submit(*arguments))
        return submitted[-1]

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(staging, "submit", interrupted)
        numbers_of(as_table(X), cuda_backend)
    assert all(task.done() for task in submitted)
    assert_array_equal(numbers_of(as_table(X), cuda_backend), X)


def test_copying_obeys_num_threads(cuda, monkeypatch):
    sizes, submit = set(), staging.submit
    monkeypatch.setattr(staging, "core_count", lambda: 16)
    monkeypatch.setattr(
        staging, "submit", lambda pool, size, task: sizes.add(size) or submit(pool, size, task)
    )
    with open_backend(cuda, threads=3) as backend:
        assert_array_equal(backend.download(backend.staging.place(X)), X)
    wb.Dataset(X, params={"device_type": cuda, "num_threads": 2}).construct()
    assert sizes == {3, 2}


@pytest.mark.parametrize(("rows", "sampled", "crossings"), [(100, 100, 1), (100, 60, 2), (200, 200, 2)])
def test_a_small_table_crosses_once_if_it_is_its_own_sample(rows, sampled, crossings, cuda, monkeypatch):
    def model(device_type):
        params = {"device_type": device_type, "bin_construct_sample_cnt": sampled, "verbose": -1}
        return wb.train(params, wb.Dataset(X[:rows], X[:rows, 0]), 2).model_to_string()

    sent, stage = [], staging.CudaStaging.stage
    monkeypatch.setattr(staging.CudaStaging, "stage", lambda *given: sent.append(1) or stage(*given))
    assert model(cuda) == model("cpu")
    assert len(sent) == crossings
