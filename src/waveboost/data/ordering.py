"""Sorting a large table's rows on a GPU, so that those which share a node lie together.

Memory delivers neighbouring rows at once, and a wave wants only some nodes' rows and one column of each. Sums
are integers and draws hash a row's own number, so the order changes no result. It is a Z-order: first by the
upper or lower half of each feature, then by the quarters.
"""

from dataclasses import replace

import numpy as np

from waveboost.backends import Backend
from waveboost.backends.interface.growth import RowSorter
from waveboost.parameters import Config
from waveboost.parameters.choices import SURVIVAL_METRICS
from waveboost.parameters.objectives import Family
from waveboost.structs.arrays import Array
from waveboost.structs.rows import BinnedRows, Shard

LEAST_ROWS = 2**22
"""Of fewer, a wave's arrays mostly stay in the cache."""
_MOST_COLUMNS = 64
"""A longer row fills memory's deliveries by itself."""
_LEAST_ROUNDS = 100
"""Sorting adds the time of about twenty rounds to the preparation, and saves a tenth to a quarter of each."""
_KEY_BITS = 22
_SAMPLE_ROWS = 2**14
_ROW_BY_ROW = Family.POINTWISE, Family.EXPOSURE, Family.QUANTILE, Family.LOGISTIC, Family.SOFTMAX
_PLAIN_FIELDS = {"labels", "weights", "start_scores"}


def sorting_pays(config: Config, shard: Shard, backend: Backend) -> bool:
    """Also whether it is allowed: nothing but `arranged` arrays and `RowNumbers` may tell the rows apart."""
    rows, targets = shard.rows, shard.targets
    fields = {name for name, values in vars(targets).items() if values is not None}
    return (
        rows.count >= LEAST_ROWS
        and 0 < len(rows.byte_columns) <= _MOST_COLUMNS
        and config.num_iterations >= _LEAST_ROUNDS
        and config.objective_spec.family in _ROW_BY_ROW
        and set(config.metric).isdisjoint(SURVIVAL_METRICS)
        and fields <= _PLAIN_FIELDS
        and targets.labels.ndim == 1
        and rows.raw is None
        and rows.view is None
        and backend.growth.row_sorter() is not None
        and backend.free_bytes() > 8 * (rows.byte_columns.nbytes + rows.short_columns.nbytes + 8 * rows.count)
    )


def _sorter(backend: Backend) -> RowSorter:
    sorter = backend.growth.row_sorter()
    assert sorter is not None
    return sorter


def sorted_rows(rows: BinnedRows, labels: np.ndarray, backend: Backend) -> BinnedRows:
    counts = rows.layout.bin_counts[rows.layout.used]
    bins = counts[counts <= 256].tolist()
    columns = np.argsort(-_relevance(rows, bins, labels, backend)).tolist()
    key_bits = [(at, bins[at], 128 >> level) for level in range(8) for at in columns if bins[at] > 1 << level]
    key = np.array(key_bits[: min(_KEY_BITS, rows.count.bit_length())], np.int32)
    rows = replace(rows, order=_sorter(backend).find_order(rows.byte_columns, rows.count, key))
    byte_columns, short_columns = (
        arranged(part, rows, backend) for part in (rows.byte_columns, rows.short_columns)
    )
    backend.wait()  # A later fit may read them from another stream.
    return replace(rows, byte_columns=byte_columns, short_columns=short_columns)


def _relevance(rows: BinnedRows, bins: list[int], labels: np.ndarray, backend: Backend) -> np.ndarray:
    """How much of the labels' variance the eighths of each byte column explain, in a sample."""
    chosen = np.arange(0, rows.count, -(-rows.count // _SAMPLE_ROWS), dtype=np.uint32)
    sample = backend.empty((len(bins), len(chosen)), np.uint8)
    _sorter(backend).take(rows.byte_columns, backend.upload(chosen), sample)
    eighths = backend.download(sample).astype(np.intp) * 8 // np.array(bins)[:, None]
    centred = labels[chosen] - labels[chosen].mean(dtype=np.float64)
    return np.array(
        [(np.bincount(part, centred) ** 2 / np.maximum(np.bincount(part), 1)).sum() for part in eighths]
    )


def unsorted_rows(rows: BinnedRows, backend: Backend) -> BinnedRows:
    if rows.order is None:
        return rows
    byte_columns, short_columns = (
        restored(part, rows, backend) for part in (rows.byte_columns, rows.short_columns)
    )
    backend.wait()
    return replace(rows, byte_columns=byte_columns, short_columns=short_columns, order=None)


def arranged(values: Array, rows: BinnedRows, backend: Backend) -> Array:
    """A device array whose last axis is the table's rows, in the order of the binned ones."""
    if rows.order is None:
        return values
    _sorter(backend).take(values, rows.order, target := backend.zeros(values.shape, values.dtype))
    return target


def arrange(values: Array, rows: BinnedRows, backend: Backend) -> None:
    """`arranged`, in place."""
    if rows.order is not None:
        backend.copy(values, arranged(values, rows, backend))


def restored(values: Array, rows: BinnedRows, backend: Backend) -> Array:
    """The inverse of `arranged`."""
    if rows.order is None:
        return values
    _sorter(backend).put(values, rows.order, target := backend.zeros(values.shape, values.dtype))
    return target
