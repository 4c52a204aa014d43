"""Host tables on their way to a GPU, through pinned buffers."""

import threading
from collections import defaultdict, deque
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from llvmlite import binding
from numpy.testing import assert_array_equal
from support.binned import numbers_of

from waveboost.backends import open_backend
from waveboost.backends.cuda import staging
from waveboost.backends.cuda.runtime import copying
from waveboost.tables.table import as_table

PIECE_BYTES, BLOCK_BYTES = 1234, 5000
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
    sizes = {"SHARE_BYTES": 1024, "PIECE_BYTES": PIECE_BYTES, "BLOCK_BYTES": BLOCK_BYTES}
    for name, value in {**sizes, "_spare_buffers": defaultdict(deque)}.items():
        monkeypatch.setattr(staging, name, value)


def buffer_counts():
    return {size: len(buffers) for (_, size), buffers in staging._spare_buffers.items()}


@pytest.mark.parametrize("layout", [*COPIED, *CONVERTED])
def test_a_table_passes_through_a_few_reused_buffers(layout, cuda_backend):
    data = {**COPIED, **CONVERTED}[layout]
    for _ in range(3):
        assert_array_equal(numbers_of(as_table(data), cuda_backend, any_order=True), data)
        next(as_table(data).chunks(cuda_backend, any_order=True))  # One that stops early gives them back.
    size, ahead = (
        (PIECE_BYTES, staging.PIECES_AHEAD) if layout in COPIED else (BLOCK_BYTES, staging.BLOCKS_AHEAD)
    )
    assert buffer_counts() == {size: ahead + 1}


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
    assert_array_equal(cuda_backend.download(staging.place(cuda_backend, host)), host)


def test_ranks_send_tables_at_once(cuda):
    def send(start):
        with open_backend(cuda) as backend:
            return numbers_of(as_table(X[start:]), backend)

    with ThreadPoolExecutor(4) as ranks:
        for start, found in enumerate(ranks.map(send, range(12))):
            assert_array_equal(found, X[start:])


def test_a_table_is_sent_though_no_thread_is_free(cuda_backend, monkeypatch):
    is_over = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(is_over.wait)
        monkeypatch.setattr(staging, "_copiers", lambda _: pool)
        try:
            assert_array_equal(numbers_of(as_table(X), cuda_backend), X)
        finally:
            is_over.set()


@pytest.mark.parametrize("posts", [False, True])
def test_an_interrupt_ends_the_copying(posts, cuda_backend, monkeypatch):
    routines = copying.load_routines()

    def interrupted(board):
        if posts:
            routines.post(board)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(staging, "load_routines", lambda: routines._replace(post=interrupted))
        numbers_of(as_table(X), cuda_backend)
    assert_array_equal(numbers_of(as_table(X), cuda_backend), X)


def test_a_system_that_forbids_compiling_copies_in_python(cuda_backend, monkeypatch):
    def refuse():
        raise OSError("cannot allocate executable memory")

    monkeypatch.setattr(binding, "check_jit_execution", refuse)
    monkeypatch.setattr(staging, "load_routines", copying.load_routines.__wrapped__)
    assert_array_equal(numbers_of(as_table(X), cuda_backend), X)
    assert_array_equal(cuda_backend.download(staging.place(cuda_backend, X)), X)
    assert list(buffer_counts()) == [BLOCK_BYTES]
