"""The arrays that both back ends' `edges` and `binning` operations take and give."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from waveboost.structs.arrays import Array

ZERO_LIMIT = float(np.float32(1e-35))
"""Numbers this close to zero share its bin."""


class EdgeRules(NamedTuple):
    """The parameters of finding bin edges."""

    sample_count: int
    """The sampled rows. Those that a feature's segment lacks are zero."""
    min_data_in_bin: int
    nan_has_bin: bool
    """Otherwise NaN counts as zero."""


class EdgeSummary(IntEnum):
    """The float64 columns of what `find_edges` reports about each feature. Twin of edges.cu."""

    EDGE_COUNT = 0
    NAN_COUNT = 1
    BALANCE = 2
    """The most sampled rows that any cut leaves on its smaller side, or -1 without a cut."""
    LOWEST = 3
    HIGHEST = 4


class BinField(IntEnum):
    """The int32 columns of `BinTable.facts`. Twin of binning.cu."""

    FEATURE = 0
    SLOT = 1
    """The byte column, or the complement of the short column."""
    NAN_BIN = 2
    ZERO_BIN = 3
    IS_CATEGORICAL = 4


class BinTable(NamedTuple):
    """What maps the values of each used feature to bins."""

    facts: Array
    starts: Array
    """int64: where each feature's keys start, and the last one's end."""
    keys: Array
    """Edges, or category codes in ascending order. Each feature's end with infinity.

    They have the type of the values. float32 edges are rounded down, which changes no comparison.
    """
    category_bins: Array
    """uint16: the bin of each key that is a category."""

    def for_values(self, dtype: np.dtype) -> "BinTable":
        """From a table on the host with float64 keys, the one for values of this type."""
        with np.errstate(over="ignore"):
            keys = self.keys.astype(dtype)
        # Rounding went up for about half. Stepping the bits down is far quicker than `nextafter`.
        bits = keys.view(f"i{dtype.itemsize}")
        bits -= (keys > self.keys) * np.where(bits < 0, np.int8(-1), np.int8(1))
        return self._replace(keys=keys)
