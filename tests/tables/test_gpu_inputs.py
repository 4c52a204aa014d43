"""Inputs that live on a GPU, and sizes that only a real one handles."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.binned import assert_same_layout, awkward_table, bin_matrix, expected_bins, numbers_of, shard_of

from waveboost.backends import open_backend
from waveboost.dataset import Dataset, Sequence
from waveboost.tables.table import as_table

pytestmark = pytest.mark.gpu
cupy = pytest.importorskip("cupy")


class Interface:
    """An array of a library that speaks only the CUDA array interface."""

    def __init__(self, array):
        self.array = array
        self.__cuda_array_interface__ = array.__cuda_array_interface__


def as_tensor(array):
    return pytest.importorskip("torch").as_tensor(array, device="cuda")


FORMS = {
    "cupy": lambda array: cupy.asarray(array),
    "by column": lambda array: cupy.asarray(np.asfortranarray(array)),
    "strided": lambda array: cupy.asarray(np.repeat(array, 2, axis=0))[::2],
    "interface": lambda array: Interface(cupy.asarray(array)),
    "torch": as_tensor,
    "torch with gradients": lambda array: as_tensor(array).requires_grad_(),
}


@pytest.fixture
def gpu():
    return open_backend("cuda")


@pytest.mark.parametrize("form", FORMS)
def test_a_gpu_array_gives_the_host_arrays_bins_on_either_device(form, gpu):
    X, y = awkward_table(5000, dtype=np.float32), np.arange(5000.0)
    params = {"bin_construct_sample_cnt": 2000, "categorical_feature": [3]}
    expected = shard_of(X, **params).rows
    for backend in (gpu, open_backend("cpu")):
        dataset, table = Dataset(FORMS[form](X), FORMS[form](y)), as_table(FORMS[form](X))
        assert table.device == 0
        with backend:
            shard = shard_of(dataset, backend, **params)
            assert_same_layout(shard.rows.layout, expected.layout)
            assert_array_equal(bin_matrix(shard.rows, backend), bin_matrix(expected))
            assert_array_equal(shard.targets.labels, y)
            assert_array_equal(numbers_of(table, backend), X)


def test_large_ids_and_subsets_of_a_gpu_array(gpu):
    X = np.column_stack([np.arange(900) % 5 * 10**17 + 1, np.arange(900)])
    host, placed = (
        Dataset(data, categorical_feature=[0]).subset(range(1, 900, 3)) for data in (X, cupy.asarray(X))
    )
    with gpu:
        assert_array_equal(bin_matrix(shard_of(placed, gpu).rows, gpu), bin_matrix(shard_of(host).rows))


def test_work_still_queued_on_the_producers_stream_is_waited_for(gpu):
    with cupy.cuda.Stream(non_blocking=True):
        X = cupy.zeros((2**22, 16), np.float32)
        for _ in range(500):
            X += 1
        table = as_table(X[-1000:])
    with gpu:
        assert np.all(numbers_of(table, gpu) == 500)


@pytest.mark.parametrize("order", "CF")
def test_a_table_of_many_pinned_pieces(order, gpu):
    X = np.tile(awkward_table(100_003, dtype=np.float32), (15, 3)).copy(order)
    expected = shard_of(X).rows
    with gpu:
        rows = shard_of(X, gpu).rows
        assert_same_layout(rows.layout, expected.layout)
        assert_array_equal(gpu.download(rows.byte_columns), expected.byte_columns)


class Repeats(Sequence):
    """One batch again and again, each time from one row further in."""

    batch_size = 2**20

    def __init__(self, count, width):
        self.count = count
        self.rows = np.random.default_rng(0).standard_normal((2 * self.batch_size, width), np.float32)

    def __len__(self):
        return self.count

    def __getitem__(self, idx):
        first = idx.start if isinstance(idx, slice) else idx
        at = first % self.batch_size + first // self.batch_size
        return self.rows[at : at + idx.stop - first] if isinstance(idx, slice) else self.rows[at]


def test_more_than_2_to_the_32_cells(gpu):
    data = Repeats(340_000_000, 13)
    with gpu:
        if gpu.free_bytes() < 6 * 2**30:
            pytest.skip("needs 6 GiB of GPU memory")
        rows = shard_of(data, gpu).rows
        assert rows.byte_columns.size > 2**32
        for start in (0, 200 * data.batch_size, len(data) - 1000):
            found = np.array([gpu.download(column[start : start + 1000]) for column in rows.byte_columns])
            assert_array_equal(found.T, expected_bins(data[start : start + 1000], rows.layout))
