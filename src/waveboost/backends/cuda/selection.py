"""The steps of a radix select."""

import numpy as np

from waveboost.backends.cuda.backend import CudaBackend, CudaOperations
from waveboost.backends.cuda.runtime.handles import KernelArgument
from waveboost.backends.cuda.runtime.loops import THREADS, covering_grid, launch_over
from waveboost.backends.cuda.targets import targets_record
from waveboost.backends.interface.selection import SelectionOperations
from waveboost.backends.interface.targets import StoredTargets
from waveboost.structs.arrays import Array

FILE = "sampling/selection"
_SCAN_THREADS = 512


def _scan(
    backend: CudaBackend,
    name: str,
    keys: Array,
    groups: Array | None,
    units: Array | None,
    *others: KernelArgument,
) -> None:
    """Few large blocks, since each ends by flushing its shared memory."""
    grid = backend.blocks(len(keys), 4 * _SCAN_THREADS, 3)
    backend.launch(FILE, name, grid, _SCAN_THREADS, keys, groups, units, np.int64(len(keys)), *others)


class CudaSelection(CudaOperations, SelectionOperations):
    """`SelectionOperations` on a GPU."""

    def prepare(self) -> None:
        self.backend.load(FILE)

    def write_residuals(self, targets: StoredTargets, scores: Array | None, keys: Array) -> None:
        launch_over(
            self.backend,
            FILE,
            "write_residuals",
            targets.count,
            targets_record(self.backend, targets),
            scores,
            keys,
        )

    def count_digits(
        self,
        keys: Array,
        groups: Array | None,
        units: Array | None,
        search: Array,
        shift: int,
        counts: Array,
    ) -> None:
        _scan(
            self.backend,
            "count_digits",
            keys,
            groups,
            units,
            search,
            np.int32(shift),
            np.int32(counts.shape[1]),
            counts,
        )

    def choose_digits(
        self, counts: Array, shift: int, first: bool, alpha: float, offset: int, search: Array
    ) -> None:
        groups, digits = counts.shape
        options = (np.int32(digits), np.int32(shift), np.int32(first), np.float64(alpha), np.int64(offset))
        self.backend.launch(FILE, "choose_digits", groups, max(digits, 32), counts, *options, search)

    def find_neighbours(
        self,
        keys: Array,
        groups: Array | None,
        units: Array | None,
        search: Array,
        neighbours: Array,
    ) -> None:
        _scan(self.backend, "find_neighbours", keys, groups, units, search, neighbours)

    def write_quantiles(
        self,
        search: Array,
        neighbours: Array,
        alpha: float,
        offset: int,
        unit: float,
        values: Array,
    ) -> None:
        options = (np.int64(len(search)), np.float64(alpha), np.int64(offset), np.float64(unit))
        self.backend.launch(
            FILE, "write_quantiles", covering_grid(len(search)), THREADS, search, neighbours, *options, values
        )
