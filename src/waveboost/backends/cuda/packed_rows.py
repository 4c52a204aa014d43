"""The second, row-major copy of a table's byte features, from which a GPU builds histograms."""

from itertools import accumulate
from typing import NamedTuple

import numpy as np

from waveboost.backends.cuda.backend import CudaBackend
from waveboost.backends.cuda.runtime import paging
from waveboost.backends.cuda.runtime.loops import round_up
from waveboost.backends.interface.growth_records import FeatureLayout, GrowthSpec, joined
from waveboost.backends.memory_errors import log_shortage
from waveboost.structs.arrays import Array
from waveboost.structs.rows import BinnedRows, RowView

TILE_BYTES = 65536
GROUP = 32
"""The features in a tile."""
_HOST_LANES = 128
"""The most in a page in host memory, whose rows then cross the link in one request each."""


def packed_row_bytes(features: int) -> int:
    return round_up(features, GROUP if features > GROUP // 2 else GROUP // 2)


class Page(NamedTuple):
    """A range of the lanes of every packed row. Unless it has them all, they are whole groups."""

    first_lane: int
    lanes: int
    bins: Array | None
    """uint8 [rows][lanes], or None if there is no room for them, and the columns are read in their place."""

    @property
    def groups(self) -> int:
        return -(-self.lanes // GROUP)


class PackedRows:
    """One page on the card, with as many features as it has room for.

    The other features are read from their columns. If those lie in host memory, where a node's scattered
    bytes would each cross the link in a packet of their own, they get pages there instead.
    """

    def __init__(self, backend: CudaBackend, spec: GrowthSpec, rows: BinnedRows) -> None:
        self._backend, self._spec, self._rows = backend, spec, rows
        dense = np.full(len(spec.features), rows.sparse is None)
        self._packable = dense & (spec.features["bins"] <= 256) & (backend.shared_bytes >= TILE_BYTES)
        wanted = self._choose_lanes()
        self.is_shared = rows.view is not None and not self.repacks
        """If so, the rows are those of the view's whole table."""
        arrays = self._share(rows.view, wanted) if rows.view and self.is_shared else self._allocate(wanted)
        *first_lanes, held = accumulate((array.shape[1] for array in arrays), initial=0)
        self.pages = [
            Page(first, array.shape[1], array) for first, array in zip(first_lanes, arrays, strict=True)
        ]
        self.row_bytes = wanted
        if held < wanted:
            self._leave_in_columns(held)
        self.column_features = np.flatnonzero(dense & ~self._packable).astype(np.int32)

    def _choose_lanes(self) -> int:
        """Packing a round's own features pays when it shortens the rows by a fifth.

        For a view it also takes a copy of its own, so there it must halve them.
        """
        packable = int(self._packable.sum())
        selected = packed_row_bytes(min(packable, self._spec.held_features))
        most = packed_row_bytes(packable) * (0.8 if self._rows.view is None else 0.5)
        self.repacks = selected <= most and packable > 0
        return selected if self.repacks else packed_row_bytes(packable)

    @property
    def reads_columns(self) -> bool:
        return any(page.bins is None for page in self.pages)

    @property
    def _count(self) -> int:
        return self._rows.stored_count if self.is_shared else self._rows.count

    def _allocate(self, lanes: int) -> list[Array]:
        backend, count = self._backend, self._count
        fits = backend.memory.fits(count * lanes)
        # Another fit may end between the two questions, and leave more room than is needed.
        widths = [lanes if fits else min(lanes, backend.memory.room() // (count * GROUP) * GROUP)]
        if paging.is_on_host(backend.address(self._rows.byte_columns)):
            widths += [min(_HOST_LANES, lanes - first) for first in range(widths[0], lanes, _HOST_LANES)]
        return [backend.empty((count, width), np.uint8) for width in widths if width]

    def _share(self, view: RowView, lanes: int) -> list[Array]:
        keys = [(self._backend.gpu, number) for number in range(2 + lanes // _HOST_LANES)]
        arrays = [array for array in map(view.row_major.get, keys) if array is not None]
        if not arrays:
            arrays = self._allocate(lanes)
            # The pool may have lent a block to work that is still queued on this stream.
            self._backend.wait()
            view.row_major.update(zip(keys, arrays, strict=False))
        return arrays

    def _leave_in_columns(self, first_lane: int) -> None:
        self.pages.append(Page(first_lane, self.row_bytes - first_lane, None))
        features = min(
            int(self._packable.sum()), self._spec.held_features if self.repacks else self.row_bytes
        )
        left_out = features - first_lane
        log_shortage(
            self._backend,
            f"the bins of {left_out:,} features have no second copy, and their histograms take longer",
        )

    def histogram_file(self, page: Page) -> str:
        """That of the kernels which sum a page in tiles."""
        kind = "column_" if page.bins is None else "view_" if self.is_shared else ""
        return f"histograms/{kind}histogram"

    def is_fetched_whole(self, page: Page) -> bool:
        """Whether a block reads all of the page's groups at once, which pays only across the host link."""
        is_on_host = paging.is_on_host(self._backend.address(page.bins))
        return is_on_host and self.row_bytes > GROUP and page.lanes <= _HOST_LANES

    def lanes(self, layout: FeatureLayout) -> dict[str, np.ndarray]:
        """What the bytes of a packed row hold, by the `Workspace`'s fields."""
        packed = (
            layout.active[self._packable[layout.active]] if self.repacks else np.flatnonzero(self._packable)
        )
        first_cells = layout.first_cells[packed]
        cells = np.zeros((round_up(self.row_bytes, GROUP), 2), np.int32)
        cells[: len(packed), 0] = first_cells
        cells[: len(packed), 1] = self._spec.feature_cells[packed] * (first_cells >= 0)
        if self.row_bytes < GROUP:  # A tile holds such a row twice.
            cells[self.row_bytes :] = cells[: self.row_bytes]
        return {"lane_cells": cells.ravel(), "lane_columns": self._spec.features["column"][packed]}

    def record_for(self, page: Page, workspace: np.ndarray) -> np.ndarray:
        """A copy of the kernels' `Workspace` whose packed rows are one page's."""
        own = joined([workspace], workspace.dtype)
        own["packed_rows"], own["row_bytes"] = self._backend.address(page.bins), page.lanes
        own["lane_columns"] += 4 * page.first_lane
        own["lane_cells"] += 8 * page.first_lane
        return own

    def pack(self, workspace: np.ndarray) -> None:
        """Every view packs the shared rows, with the same bytes, so that no stream waits for another."""
        for page in (page for page in self.pages if page.bins is not None):
            packing = self.record_for(page, workspace)
            if self.is_shared:
                packing["table"]["rows"], packing["table"]["stored_rows"] = self._count, 0
            blocks = self._backend.blocks(self._count, 256, max(1, 16 // page.groups))
            self._backend.launch("histograms/histogram", "pack_rows", (blocks, page.groups), 256, packing)
