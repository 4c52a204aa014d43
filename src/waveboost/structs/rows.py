"""The binned rows and their targets: what training sees of a table."""

from collections.abc import Hashable
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from waveboost.structs.arrays import Array
from waveboost.structs.chunks import Chunk

COLUMN_ALIGNMENT = 128
"""Columns are padded to a multiple of this many rows, so that kernels can load several rows at once."""
MAX_RANK_ROWS = 2_000_000_000
"""Kernels number a rank's rows in 32 bits."""


class Missing(IntEnum):
    """Which values of a feature count as missing, numbered as in LightGBM's model format."""

    NONE = 0
    ZERO = 1
    NAN = 2


@dataclass(frozen=True)
class FeatureBins:
    """How one feature's values map to bins.

    A number falls in the first bin whose edge is not below it; the last edge is infinity. NaN has a
    further, last bin under `Missing.NAN`, and otherwise counts as zero. Category `categories[i]` has
    bin i + 1, and bin 0 takes every other value.
    """

    edges: np.ndarray | None
    categories: np.ndarray | None
    missing: Missing
    lowest: float
    highest: float

    @property
    def count(self) -> int:
        if self.categories is not None:
            return len(self.categories) + 1
        assert self.edges is not None
        return len(self.edges) + (self.missing == Missing.NAN)

    @cached_property
    def summary(self) -> str:
        """Its categories or its range, as in the model format's `feature_infos`."""
        if self.count <= 1:
            return "none"
        if self.categories is not None:
            return ":".join(map(str, [-1, *self.categories.astype(np.int64).tolist()]))
        return f"[{float(self.lowest)!r}:{float(self.highest)!r}]"

    @cached_property
    def zero_bin(self) -> int:
        """The bin of the value 0, which sparse storage leaves out."""
        if self.categories is not None:
            found = np.flatnonzero(self.categories == 0)
            return int(found[0]) + 1 if len(found) else 0
        assert self.edges is not None
        return int(np.searchsorted(self.edges, 0.0))


@dataclass(frozen=True)
class BinLayout:
    """The bins of every feature of a table. All ranks and all validation sets share one."""

    features: tuple[FeatureBins, ...]

    @cached_property
    def bin_counts(self) -> np.ndarray:
        return np.array([feature.count for feature in self.features], np.int32)

    @cached_property
    def used(self) -> np.ndarray:
        """The features that can split, ascending. Only these are stored."""
        return np.flatnonzero(self.bin_counts > 1).astype(np.int32)

    @cached_property
    def numeric_features(self) -> np.ndarray:
        """`used`, with -1 for each categorical feature."""
        is_numeric = np.array([self.features[feature].categories is None for feature in self.used], bool)
        return np.where(is_numeric, self.used, np.int32(-1))


@dataclass(frozen=True)
class SparseBins:
    """Compressed rows, without the entries that fall in their feature's zero bin."""

    row_starts: Array
    """int64, one more than the rows."""
    features: Array
    """int32 positions in `BinLayout.used`, ascending within a row."""
    bins: Array
    """uint16."""


@dataclass(frozen=True)
class RowView:
    """Which rows of a larger table's columns a set consists of, as a fold of `cv` does."""

    stored_rows: Array
    """uint32, strictly ascending: where each of the set's rows lies in the columns."""
    stored_count: int
    """The rows in the columns."""
    row_major: WeakValueDictionary[Hashable, Array]
    """The tree builders' row-major copies of the columns, which all the table's views share."""


@dataclass(frozen=True)
class BinnedRows:
    """One rank's rows in a back end's memory: in columns, or sparse with no columns."""

    layout: BinLayout
    count: int
    byte_columns: Array
    """uint8 [used features of up to 256 bins, in order][padded rows]. The padding is zero."""
    short_columns: Array
    """uint16 [the other used features, in order][padded rows]."""
    sparse: SparseBins | None = None
    raw: Chunk | None = None
    """The values of all features, which only `linear_tree` keeps."""
    view: RowView | None = None
    """Set if the columns hold other rows too. Sparse rows and raw values are never viewed."""
    order: Array | None = None
    """uint32, if a GPU has sorted the columns: the number that the row in each place has in the table."""

    @property
    def stored_count(self) -> int:
        return self.count if self.view is None else self.view.stored_count

    @property
    def arrays(self) -> list[Array]:
        """Those that hold the bins."""
        entries = [] if self.sparse is None else [self.sparse.features, self.sparse.bins]
        return [self.byte_columns, self.short_columns, *entries]

    @property
    def own_rows(self) -> "slice | Array":
        """Picks the set's rows from a column."""
        return slice(self.count) if self.view is None else self.view.stored_rows


@dataclass(frozen=True)
class Targets:
    """What one rank's rows should predict: checked, contiguous host arrays."""

    labels: np.ndarray
    """float32 or float64, whichever holds the user's values exactly. Several targets are [targets][rows]."""
    weights: np.ndarray | None = None
    """Like the labels; finite and not negative."""
    query_sizes: np.ndarray | None = None
    """int64 rows in each query. A query lies whole on one rank."""
    start_scores: np.ndarray | None = None
    """float64 [outputs][rows]: `init_score`, or the raw predictions of an earlier model."""
    positions: np.ndarray | None = None
    """int64 names of the places at which the rows were shown."""
    lower_bounds: np.ndarray | None = None
    """Like the labels: the least that each row's time can be."""
    upper_bounds: np.ndarray | None = None
    """float64: the most, which may be infinity."""

    @property
    def count(self) -> int:
        """The rows."""
        return self.labels.shape[-1]


@dataclass(frozen=True)
class Shard:
    """One rank's part of a training or validation set."""

    rows: BinnedRows
    targets: Targets
    first_row: int
    """The number of rows on lower ranks. Random choices hash the global row number."""
    total_rows: int
    is_replicated: bool = False
    """Whether every rank holds all the rows, and the ranks divide the columns instead."""

    @property
    def row_numbers(self) -> "RowNumbers":
        return RowNumbers(self.first_row, self.rows.order)


class RowNumbers(NamedTuple):
    """A shard's rows among those of all ranks: from `first` on, in their `BinnedRows.order`."""

    first: int
    order: Array | None
