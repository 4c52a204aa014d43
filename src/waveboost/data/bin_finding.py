"""Placing the bins, from a sample of rows that is the same for any sharding, device and thread count."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from waveboost.backends import Backend
from waveboost.collectives.base import Collective
from waveboost.data.forced_bins import EdgeFinder, SampledFeature, read_forced_edges
from waveboost.data.layout import BIN_PARAMETERS, Binning, least_balance
from waveboost.errors import InputError
from waveboost.parameters import Config
from waveboost.structs.arrays import Array
from waveboost.structs.bin_tables import EdgeRules, EdgeSummary
from waveboost.structs.chunks import DenseChunk
from waveboost.structs.number_text import quantity_among
from waveboost.structs.rows import BinLayout, FeatureBins, Missing
from waveboost.structs.schema import MAX_LEVELS, Schema
from waveboost.tables.schema_inference import feature_positions, infer_schema
from waveboost.tables.sources import Matrix, Selection, Source, pick
from waveboost.tables.table import StagedTable, Table
from waveboost.tables.times import unreadable_date_among
from waveboost.utils import log
from waveboost.utils.randomness import Purpose, hashes, stream_key

MAX_BINS = 65_535
MAX_SAMPLE = 2**30
_GATHERED_CELLS = 2**24
_CATEGORY_COVERAGE = 0.99
_DRAWS_AT_ONCE = 8192
"""So few that the temporary arrays stay in the cache, and need no fresh pages."""

_UNUSED_NUMBER = FeatureBins(np.array([np.inf]), None, Missing.NONE, 0.0, 0.0)
_UNUSED_CATEGORY = FeatureBins(None, np.empty(0, np.int32), Missing.NONE, 0.0, 0.0)

Segments = tuple[Array, np.ndarray]
"""The sampled values of consecutive features in a back end's memory, and on the host where each starts."""


def sample_rows(config: Config, row_counts: list[int], rank: int) -> Selection:
    """One rank's part of the sample, in its own row numbers.

    All ranks' rows are cut into equal stretches, and a hash picks one row of each. That takes time in
    proportion to the sample, not to the table.
    """
    total, first = sum(row_counts), sum(row_counts[:rank])
    count = min(config.bin_construct_sample_cnt, total)
    if count > MAX_SAMPLE:
        raise InputError(f"bin_construct_sample_cnt asks for {count:,} rows; the limit is {MAX_SAMPLE:,}.")
    if count == total:
        return range(row_counts[rank])
    key, rows = stream_key(Purpose.BIN_SAMPLE, config.data_random_seed), np.empty(count, np.int64)
    for start in range(0, count, _DRAWS_AT_ONCE):
        steps = np.arange(start, min(start + _DRAWS_AT_ONCE, count) + 1)
        bounds = steps * (total // count) + steps * (total % count) // count
        offsets = hashes(key, bounds[:-1]) % np.diff(bounds).view(np.uint64)
        rows[start : steps[-1]] = bounds[:-1] + offsets.view(np.int64) - first
    return rows[rows.searchsorted(0) : rows.searchsorted(row_counts[rank])]


def find_binning(
    source: Source,
    rows: Selection,
    names: Iterable[Any] | None,
    categorical: Iterable[Any] | None,
    config: Config,
    backend: Backend,
    collective: Collective,
) -> tuple[Binning, StagedTable | None]:
    """Also the table itself, if the sample was all of it and is still in the back end's memory."""
    row_counts = collective.gather(len(rows))
    total = sum(row_counts)
    if total == 0:
        raise InputError("The data has no rows.")
    schema, sample = _sample(
        source, pick(rows, sample_rows(config, row_counts, collective.rank)), names, categorical, collective
    )
    is_whole = collective.size == 1 and sample.source is source and sample.row_count == total
    staged = StagedTable.of(sample, backend) if is_whole else None
    features, balances = _place_bins(
        staged or sample, min(config.bin_construct_sample_cnt, total), config, backend, collective
    )
    for feature in np.flatnonzero(balances < least_balance(config, total)).tolist():
        features[feature] = _UNUSED_NUMBER if features[feature].categories is None else _UNUSED_CATEGORY
    parameters = {name: getattr(config, name) for name in BIN_PARAMETERS}
    declared = None if categorical is None else feature_positions(categorical, schema.names, schema.columns)
    if collective.rank == 0:
        _warn_of_unlikely_categories(schema, declared or ())
    binning = Binning(schema, BinLayout(tuple(features)), parameters, declared, tuple(row_counts), balances)
    return binning, staged


def _warn_of_unlikely_categories(schema: Schema, declared: tuple[int, ...]) -> None:
    """As a category, `12.5 kmpl` is no nearer to `12.6 kmpl` than to any other."""
    for feature in sorted(set(schema.categorical) - set(declared)):
        levels = schema.levels.get(feature)
        if levels is None or levels.origin != "plain" or not levels.has_text:
            continue
        if example := quantity_among(levels.values):
            cure = "Convert it to plain numbers"
        elif example := unreadable_date_among(levels.values):
            cure = "Convert it to dates"
        else:
            continue
        log.warn_user(
            f"Column {schema.names[feature]!r} holds text such as {example!r}, so each value is a category "
            f"and their order is lost. {cure}, or list it in categorical_feature if that is meant."
        )


def _sample(
    source: Source,
    rows: Selection,
    names: Iterable[Any] | None,
    categorical: Iterable[Any] | None,
    collective: Collective,
) -> tuple[Schema, Table]:
    loaded, rows = source.loaded(rows)
    schema = infer_schema(loaded, rows, collective, names, categorical)
    if schema.feature_count == 0:
        raise InputError("The data has no features.")
    try:
        return schema, Table.matched(loaded, schema).take(rows)
    except InputError as error:  # Only another rank's columns can have given a schema that ours do not fit.
        if collective.size == 1:
            raise
        raise InputError(f"The columns of rank {collective.rank} differ from the others'. {error}") from None


def _max_bins(config: Config, schema: Schema) -> np.ndarray:
    given, count = config.max_bin_by_feature, schema.feature_count
    if given and len(given) != count:
        raise InputError(f"max_bin_by_feature has {len(given)} entries, but the data has {count} features.")
    return np.array(given, np.int64) if given else np.full(count, config.max_bin, np.int64)


def _place_bins(
    sample: Table, sample_count: int, config: Config, backend: Backend, collective: Collective
) -> tuple[list[FeatureBins], np.ndarray]:
    """Each feature's bins, and its balance."""
    operations = backend.edges
    operations.prepare()
    max_bins, categorical = _max_bins(config, sample.schema), np.array(sample.schema.categorical, np.int64)
    rules = EdgeRules(sample_count, config.min_data_in_bin, config.use_missing and not config.zero_as_missing)
    forced = read_forced_edges(config.forcedbins_filename, sample.schema)
    if config.forcedbins_filename:
        collective.agree({"the forced bins": list(forced.items())})
    features: list[FeatureBins] = []
    balances = np.empty(len(max_bins), np.int64)
    for values, starts in _segments(sample, sample_count, backend, collective):
        first, last = len(features), len(features) + len(starts) - 1
        operations.sort_segments(values, starts)
        edges, summaries = _find_edges(backend, values, starts, max_bins[first:last], rules)
        for feature in (feature for feature in forced if first <= feature < last):
            at, name = feature - first, sample.schema.names[feature]
            segment = values[starts[at] : starts[at + 1]]
            sampled = SampledFeature(name, backend.download(segment), sample_count, summaries[at])
            find = _edge_finder(backend, segment, rules)
            edges[at] = sampled.edges(forced[feature], edges[at], int(max_bins[feature]), find)
            summaries[at, EdgeSummary.BALANCE] = sampled.balance(edges[at])
        features += _numeric_bins(edges, summaries, config.use_missing and config.zero_as_missing)
        balances[first:last] = summaries[:, EdgeSummary.BALANCE]
        for feature in categorical[(first <= categorical) & (categorical < last)].tolist():
            own = backend.download(values[starts[feature - first] : starts[feature - first + 1]])
            ids, counts = _runs(own[: own.searchsorted(own.dtype.type(np.nan))])
            _warn_of_doubtful_ids(ids, sample.schema.names[feature])
            features[feature], balances[feature] = _category_bins(
                ids, counts, len(own), int(max_bins[feature]), rules
            )
    return features, balances


def _find_edges(
    backend: Backend, values: Array, starts: np.ndarray, max_bins: np.ndarray, rules: EdgeRules
) -> tuple[list[np.ndarray], np.ndarray]:
    """Each sorted segment's edges, and its `EdgeSummary`."""
    # Room for the cuts on both sides, the two edges of zero and infinity.
    room = np.minimum(max_bins, np.diff(starts) // rules.min_data_in_bin + 3)
    edge_starts = np.concatenate([[0], np.cumsum(room)])
    edges, summaries = backend.edges.find_edges(values, starts, max_bins, edge_starts, rules)
    edge_ends = edge_starts[:-1] + summaries[:, EdgeSummary.EDGE_COUNT].astype(np.int64)
    return [
        edges[start:end] for start, end in zip(edge_starts.tolist(), edge_ends.tolist(), strict=False)
    ], summaries


def _edge_finder(backend: Backend, segment: Array, rules: EdgeRules) -> EdgeFinder:
    return lambda starts, max_bins: _find_edges(backend, segment, starts, max_bins, rules)[0]


def _numeric_bins(
    edges: list[np.ndarray], summaries: np.ndarray, zero_is_missing: bool
) -> Iterator[FeatureBins]:
    for own, (_, nans, _, lowest, highest) in zip(edges, summaries.tolist(), strict=True):
        # With only two bins, zero has no other side to move to.
        missing = Missing.NAN if nans else Missing.ZERO if zero_is_missing and len(own) != 2 else Missing.NONE
        yield FeatureBins(own, None, missing, lowest, highest)


def _runs(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct values of a sorted array, and how often each occurs."""
    is_edge = np.ones(len(values) + 1, bool)
    np.not_equal(values[1:], values[:-1], out=is_edge[1:-1])
    [edges] = is_edge.nonzero()
    return values[edges[:-1]], edges[1:] - edges[:-1]


def _warn_of_doubtful_ids(ids: np.ndarray, name: str) -> None:
    if (ids <= -1).any():
        log.warning(f"Categorical feature {name!r} has negative values, which count as missing.")
    if (ids != np.trunc(ids)).any():
        log.warning(f"Categorical feature {name!r} has fractions, which are rounded toward zero.")


def _category_bins(
    ids: np.ndarray, id_counts: np.ndarray, stored: int, max_bin: int, rules: EdgeRules
) -> tuple[FeatureBins, int]:
    """Admits the most frequent categories, until they both cover most of the sample and use up `max_bin`.

    `ids` ascend. `stored` counts the sampled values with their NaNs, but without sparse zeros.
    """
    is_code = (ids > -1) & (ids < MAX_LEVELS)
    categories, repeats = _runs(np.concatenate([[0], ids[is_code]]).astype(np.int32))
    counts = np.concatenate([[rules.sample_count - stored], id_counts[is_code]])
    counts = np.add.reduceat(counts, repeats.cumsum() - repeats)
    absent = rules.sample_count - int(counts.sum())
    order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    categories, counts = categories[order], counts[order]
    covering = (
        np.searchsorted(np.cumsum(counts), int((rules.sample_count - absent) * _CATEGORY_COVERAGE + 0.5)) + 1
    )
    filling = min(max_bin, len(counts) + (absent > 0)) - 1
    frequent = max(2, int(np.count_nonzero(counts >= rules.min_data_in_bin)))
    admitted = min(max(int(covering), filling), frequent, len(counts), MAX_BINS - 1)
    if admitted == 0:
        return _UNUSED_CATEGORY, -1
    missing = Missing.NAN if absent or admitted < len(counts) else Missing.NONE
    bins = FeatureBins(None, categories[:admitted], missing, float(categories.min()), float(categories.max()))
    # Any set of categories may go left, so only a lone one can be judged in advance.
    return bins, min(counts[0], rules.sample_count - counts[0]) if admitted == 1 else np.iinfo(np.int64).max


def _segments(
    sample: Table, sample_count: int, backend: Backend, collective: Collective
) -> Iterator[Segments]:
    """All ranks' sampled values, as many features at a time as fit."""
    if any(collective.gather(sample.is_sparse and sample.row_count > 0)):
        yield _sparse_segments(sample, backend, collective)
        return
    operations = backend.edges
    if isinstance(sample, StagedTable):
        cells = sample.chunk.values.size
    elif collective.size == 1:
        # Sorting takes as much memory again.
        cells = min(operations.sample_bytes, backend.free_bytes() // 4) // sample.precision().itemsize
    else:
        cells = _GATHERED_CELLS
    count, step = sample.schema.feature_count, max(1, cells // sample_count)
    for first in range(0, count, step):
        block = sample.select(range(first, min(first + step, count)))
        block = block if collective.size == 1 else _gathered(block, collective)
        columns = backend.empty((len(block.columns), sample_count), block.precision())
        for chunk in block.chunks(backend, any_order=True):
            assert isinstance(chunk, DenseChunk)
            operations.copy_columns(chunk.values, chunk.by_column, columns, chunk.first_row)
        yield columns.reshape(-1), np.arange(len(columns) + 1) * sample_count


def _gathered(block: Table, collective: Collective) -> Table:
    own = np.empty(
        (block.row_count, len(block.columns)), block.precision() if block.row_count else np.float32
    )
    if block.row_count:
        block.fill(own, block.rows, range(own.shape[1]))
    whole = np.concatenate(collective.gather(own))
    return Table(Matrix(whole), block.schema, range(len(whole)), range(whole.shape[1]), {})


def _sparse_segments(sample: Table, backend: Backend, collective: Collective) -> Segments:
    import scipy.sparse

    width = sample.schema.feature_count
    parts = [
        scipy.sparse.csr_array(entries[::-1], shape=(len(entries[0]) - 1, width))
        for entries in collective.gather(sample.entries() if sample.row_count else None)
        if entries is not None
    ]
    columns = (parts[0] if len(parts) == 1 else scipy.sparse.vstack(parts, format="csr")).tocsc()
    return backend.staging.place(columns.data), columns.indptr.astype(np.int64)
