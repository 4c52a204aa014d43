"""Short digests that tell whether two runs have the same inputs, however their rows are sharded."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import asdict, fields, replace

import numpy as np

from waveboost.backends import Backend
from waveboost.collectives.base import Collective
from waveboost.data.fields import FIELDS, ROW_FIELDS
from waveboost.model.model import Model
from waveboost.parameters import Config
from waveboost.parameters.config import MACHINE_NAMES
from waveboost.structs.arrays import Array
from waveboost.structs.chunks import Chunk, DenseChunk
from waveboost.structs.rows import BinLayout, BinnedRows, Shard
from waveboost.structs.schema import Schema
from waveboost.utils.randomness import hashes

_BLOCK_VALUES = 2**20


def of_parameters(config: Config) -> dict[str, object]:
    """The parameters that shape the model."""
    return {name: value for name, value in asdict(config).items() if name not in MACHINE_NAMES}


def of_model(model: Model | None) -> str | None:
    if model is None:
        return None
    payloads = [part for tree in model.trees if tree.payload for part in vars(tree.payload).values()]
    return _digest([*(part for tree in model.trees for part in (tree.threshold, tree.leaf_value)), *payloads])


def of_layout(layout: BinLayout) -> str:
    parts = (getattr(feature, field.name) for feature in layout.features for field in fields(feature))
    return _digest(part for part in parts if part is not None)


def of_schema(schema: Schema) -> str:
    """The same columns may come from a file or from a frame."""
    stored = replace(schema, file_layout=None).to_json()
    return hashlib.sha256(json.dumps(stored).encode()).hexdigest()[:16]


def _digest(parts: Iterable[object]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(np.asarray(part, "<f8").tobytes())
    return digest.hexdigest()[:16]


def of_rows(shard: Shard, backend: Backend, collective: Collective) -> dict[str, int]:
    """Sums over all ranks of a hash of each value and its global row."""
    keys = hashes(0, np.arange(shard.first_row, shard.first_row + shard.rows.count))
    targets = shard.targets
    sizes = np.empty(0, np.int64) if targets.query_sizes is None else targets.query_sizes
    by_row = [FIELDS[name].target for name in ROW_FIELDS]
    sums = {
        **{name.replace("_", " "): _of_values(keys, getattr(targets, name)) for name in by_row},
        "queries": hashes(1, shard.first_row + np.cumsum(sizes)).sum(),
        "start scores": _of_values(keys, targets.start_scores),
        "feature values": _of_bins(keys, shard.rows, backend),
    }
    if shard.rows.raw is not None:
        sums["raw values"] = _of_raw_values(keys, shard.rows.raw, backend)
    totals = collective.reduce_host(np.array(list(sums.values()), np.uint64).view(np.int64))
    return dict(zip(sums, totals.tolist(), strict=True))


def _of_values(keys: np.ndarray, values: np.ndarray | None) -> np.uint64:
    if values is None:
        return np.uint64(0)
    lines = np.atleast_2d(values.astype(np.float64)).view(np.uint64)
    return np.array([hashes(number, keys + line).sum() for number, line in enumerate(lines)]).sum()


def _of_bins(keys: np.ndarray, rows: BinnedRows, backend: Backend) -> np.uint64:
    if sparse := rows.sparse:
        starts = backend.download(sparse.row_starts)
        features, bins = (backend.download(part)[: starts[-1]] for part in (sparse.features, sparse.bins))
        return np.repeat(keys, np.diff(starts)) @ hashes(2, (features.astype(np.int64) << 16) + bins)
    keys = keys if rows.order is None else keys[backend.download(rows.order)]
    columns = [*rows.byte_columns, *rows.short_columns]
    own = slice(rows.count) if rows.view is None else backend.download(rows.view.stored_rows)
    sums = np.array([keys @ backend.download(column)[own] for column in columns], np.uint64)
    return sums @ hashes(2, np.arange(len(columns)))


def _of_raw_values(keys: np.ndarray, raw: Chunk, backend: Backend) -> np.uint64:
    def bits(values: Array) -> np.ndarray:
        """The same for float32 and float64, and for every NaN."""
        wide = backend.download(values).astype(np.float64)
        return np.where(np.isnan(wide), np.nan, wide).view(np.uint64)

    if not isinstance(raw, DenseChunk):
        features = hashes(3, backend.download(raw.features).astype(np.int64))
        return np.repeat(keys, np.diff(backend.download(raw.row_starts))) @ hashes(
            4, features + bits(raw.values)
        )
    features, step = hashes(3, np.arange(raw.values.shape[1])), max(_BLOCK_VALUES // raw.values.shape[1], 1)
    blocks = (slice(first, first + step) for first in range(0, raw.count, step))
    sums = [keys[rows] @ hashes(4, features + bits(raw.values[rows])).sum(axis=1) for rows in blocks]
    return np.array(sums, np.uint64).sum()
