"""Binning a Dataset in tests, and a plain statement of what the bins should be."""

import numpy as np

from waveboost.backends import open_backend
from waveboost.collectives.base import Collective
from waveboost.data.layout import flatten
from waveboost.dataset import Dataset
from waveboost.parameters import resolve
from waveboost.structs.chunks import DenseChunk
from waveboost.structs.rows import Missing

CPU = open_backend("cpu", threads=2)


def shard_of(data, backend=CPU, collective=None, rows=None, **params):
    """A Dataset's shard. Any other data gets a Dataset without labels."""
    dataset = data if isinstance(data, Dataset) else Dataset(data)
    config = resolve({"objective": "custom", **dataset.get_params(), **params})
    return dataset.shard(config, backend, collective or Collective(), rows)


def bin_matrix(rows, backend=CPU):
    """[rows][used features], however the bins are stored."""
    layout = rows.layout
    matrix = np.empty((rows.count, len(layout.used)), np.int64)
    if rows.sparse is None:
        is_byte = layout.bin_counts[layout.used] <= 256
        for columns, own in ((rows.byte_columns, is_byte), (rows.short_columns, ~is_byte)):
            host = backend.download(columns)
            assert host.shape[1] % 128 == 0 and not host[:, rows.count :].any()
            matrix[:, own] = host[:, : rows.count].T
        return matrix
    starts, features, bins = map(backend.download, vars(rows.sparse).values())
    matrix[:] = zero_bins = np.array([layout.features[feature].zero_bin for feature in layout.used])
    assert np.all(bins != zero_bins[features])
    matrix[np.repeat(np.arange(rows.count), np.diff(starts)), features] = bins
    return matrix


def expected_bins(values, layout):
    columns = [_expected_column(values[:, at].astype(np.float64), layout.features[at]) for at in layout.used]
    return np.array(columns, np.int64).reshape(len(columns), len(values)).T


def _expected_column(values, feature):
    if feature.categories is not None:
        bins = {category: position + 1 for position, category in enumerate(feature.categories.tolist())}
        return [bins.get(value, 0) for value in np.trunc(values).tolist()]
    nan_bin = feature.count - 1 if feature.missing == Missing.NAN else feature.zero_bin
    return np.where(np.isnan(values), nan_bin, np.searchsorted(feature.edges, values))


def assert_same_layout(ours, theirs):
    for (name, one), other in zip(flatten(ours).items(), flatten(theirs).values(), strict=True):
        np.testing.assert_array_equal(one, other, err_msg=name)


def numbers_of(table, backend=CPU, **options):
    """What a table's chunks hold, as one dense float64 array."""
    numbers = np.zeros((table.row_count, len(table.columns)))
    for chunk in table.chunks(backend, **options):
        own, values = numbers[chunk.first_row :][: chunk.count], backend.download(chunk.values)
        if isinstance(chunk, DenseChunk):
            own[:] = values.T if chunk.by_column else values
        else:
            rows = np.repeat(np.arange(chunk.count), np.diff(backend.download(chunk.row_starts)))
            own[rows, backend.download(chunk.features)] = values
    return numbers


def awkward_table(count, seed=0, dtype=np.float64):
    """Columns that take each branch of the rules for edges."""
    rng = np.random.default_rng(seed)

    def mostly(share, value, others):
        return np.where(rng.random(count) < share, value, others)

    columns = [
        rng.normal(size=count),
        rng.lognormal(size=count),
        -rng.lognormal(size=count),
        rng.integers(-3, 9, count),
        rng.integers(1, 600, count),
        np.round(rng.normal(size=count) * 30),
        rng.zipf(1.3, count) % 5000,
        mostly(0.8, 0, rng.normal(size=count)),
        mostly(0.2, np.nan, rng.normal(size=count)),
        mostly(0.3, rng.choice([-1, 0.5, 2], count), rng.normal(size=count)),
        mostly(0.5, np.nan, 1),
        mostly(0.97, 0, 1),
        mostly(0.995, 0, rng.normal(size=count)),
        np.full(count, 7.0),
        np.zeros(count),
        np.full(count, np.nan),
    ]
    return np.column_stack(columns).astype(dtype)
