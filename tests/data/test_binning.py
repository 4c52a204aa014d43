import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal
from support.binned import assert_same_layout, awkward_table, bin_matrix, expected_bins, shard_of

from waveboost.backends import open_backend
from waveboost.dataset import Dataset, Sequence
from waveboost.errors import DeviceError, InputError
from waveboost.tables import batches, table

MIXED = {"max_bin_by_feature": [255, 400, 3, 256, 257, 16, 255, 255] * 2, "categorical_feature": [3, 6]}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("form", [np.ascontiguousarray, np.asfortranarray, scipy.sparse.csr_array])
def test_every_value_falls_in_its_bin(backend, form, dtype, monkeypatch):
    monkeypatch.setattr(type(backend.staging), "block_bytes", 40_000)
    monkeypatch.setattr(table, "_SPARSE_CHUNK_ENTRIES", 5000)
    X = awkward_table(1501, dtype=dtype)
    rows = shard_of(form(X), backend, **MIXED).rows
    assert (rows.sparse is None) == (rows.short_columns.shape[0] > 0) == (form is not scipy.sparse.csr_array)
    assert_array_equal(bin_matrix(rows, backend), expected_bins(X, rows.layout))


def test_float32_values_next_to_float64_edges(backend):
    training = Dataset(np.random.default_rng(0).normal(size=(900, 1)) * [1, 1e-30, 1e39])
    layout = shard_of(training, backend).rows.layout
    with np.errstate(over="ignore"):
        edges = np.concatenate([feature.edges for feature in layout.features]).astype(np.float32)
    near = np.concatenate(
        [edges, np.nextafter(edges, np.float32(np.inf)), np.nextafter(edges, np.float32(-np.inf))]
    )
    X = np.repeat(near[:, None], 3, axis=1)
    assert_array_equal(
        bin_matrix(shard_of(training.create_valid(X), backend).rows, backend), expected_bins(X, layout)
    )


@pytest.mark.parametrize("shape", [(1, 1), (2, 70), (129, 1), (257, 33), (40, 300)])
@pytest.mark.parametrize("order", "CF")
def test_awkward_shapes(backend, shape, order):
    X = np.random.default_rng(0).normal(size=shape).astype(np.float32, order=order)
    X[:, 32:64] = 0
    rows = shard_of(X, backend, min_data_in_leaf=0, min_data_in_bin=1).rows
    assert len(rows.layout.used) == np.count_nonzero(X.any(axis=0))
    assert_array_equal(bin_matrix(rows, backend), expected_bins(X, rows.layout))


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_a_table_in_which_nothing_can_split(backend, form):
    rows = shard_of(form(np.zeros((30, 2))), backend).rows
    assert bin_matrix(rows, backend).shape == (30, 0)


def test_threads_do_not_change_the_bins():
    X = awkward_table(40_000, dtype=np.float32)
    for data in (X, np.asfortranarray(X), scipy.sparse.csr_array(X)):
        one, five = (shard_of(data, open_backend("cpu", threads=count), **MIXED).rows for count in (1, 5))
        assert_same_layout(one.layout, five.layout)
        assert_array_equal(bin_matrix(one), bin_matrix(five))


class Generated(Sequence):
    """Rows that exist only while they are read."""

    def __init__(self, count, batch_size=4096):
        self.count, self.batch_size = count, batch_size

    def __len__(self):
        return self.count

    def __getitem__(self, idx):
        rows = np.arange(idx.start, idx.stop) if isinstance(idx, slice) else np.array(idx)
        assert rows.size <= self.batch_size
        return np.sin(rows[..., None] * np.arange(1.0, 9.0))


@pytest.mark.parametrize("batch_size", [100, 1500])
@pytest.mark.parametrize("sample", [7, 900])
def test_batches_give_the_whole_arrays_bins(backend, batch_size, sample, monkeypatch):
    monkeypatch.setattr(batches, "_PART_BYTES", 50_000)
    params = {"bin_construct_sample_cnt": sample, "min_data_in_bin": 1}
    expected = shard_of(Generated(4000)[0:4000], **params).rows
    rows = shard_of(Generated(4000, batch_size), backend, **params).rows
    assert_same_layout(rows.layout, expected.layout)
    assert_array_equal(bin_matrix(rows, backend), bin_matrix(expected))


def peak_bytes(data, **params):
    tracemalloc.start()
    try:
        rows = shard_of(data, **params).rows
        return tracemalloc.get_traced_memory()[1], rows
    finally:
        tracemalloc.stop()


def test_a_sequence_is_never_in_memory_whole(monkeypatch):
    monkeypatch.setattr(batches, "_PART_BYTES", 2**20)
    shard_of(Generated(100))  # The compiler's memory does not count.
    peak, rows = peak_bytes(Generated(500_000), bin_construct_sample_cnt=5000)
    assert rows.count == 500_000 and peak < 500_000 * 8 * 8 / 2


def test_a_wide_sparse_table_stays_sparse():
    rng = np.random.default_rng(0)
    count, width, entries = 20_000, 100_000, 200_000
    places = rng.integers(0, count, entries), rng.integers(0, width, entries)
    X = scipy.sparse.csr_array((rng.normal(size=entries), places), shape=(count, width))
    X.sum_duplicates()  # SciPy 1.13.0 leaves them.
    shard_of(X[:, :50], min_data_in_leaf=1)
    peak, rows = peak_bytes(X, min_data_in_leaf=1)
    assert peak < 100e6 and len(rows.sparse.bins) == X.nnz
    assert_array_equal(rows.layout.used[rows.sparse.features], X.indices)


def test_too_many_rows_are_refused_before_any_is_read():
    with pytest.raises(InputError, match="the limit is 2,000,000,000"):
        shard_of(Generated(2**31))


def test_bins_that_do_not_fit_are_refused_before_they_are_allocated(backend, monkeypatch):
    monkeypatch.setattr(backend, "free_bytes", lambda: 3000)
    with pytest.raises(DeviceError, match=r"is needed .* for bins.* is free"):
        shard_of(awkward_table(600), backend)
