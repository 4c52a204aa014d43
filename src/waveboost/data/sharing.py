"""Letting fits that run side by side on equal small tables hold one set of bins.

The trials of a search each make their own Datasets, and among threads their binning takes a quarter of the
time. Tables are told apart by their content, and an entry lasts only as long as some Dataset holds its bins.
"""

from collections.abc import Hashable
from contextlib import suppress
from weakref import WeakValueDictionary

from waveboost.backends import Backend
from waveboost.data.layout import BIN_PARAMETERS, Binning
from waveboost.data.store import BinStore
from waveboost.parameters import Config
from waveboost.tables.sources import Source, TableKey
from waveboost.utils import log

MOST_CELLS = 2**20
"""An entry holds a copy of its table on the host, which this keeps to about 8 MB."""

_binnings: WeakValueDictionary[Hashable, Binning] = WeakValueDictionary()
_stores: WeakValueDictionary[Hashable, BinStore] = WeakValueDictionary()


class Sharing:
    """One table's access to the bins of equal ones, while it is binned for one back end."""

    def __init__(self, table: TableKey, settings: str, backend: Backend) -> None:
        self._binning_key = table, settings
        self._place_key = table, backend.gpu, backend.memory_limit
        self._warning_count = log.warning_count()

    @classmethod
    def of(cls, source: Source, config: Config, backend: Backend, *declared: object) -> "Sharing | None":
        """None where it would not pay, or where files have a say. `declared` is what else shapes the bins."""
        is_small = source.shape[0] * source.shape[1] <= MOST_CELLS
        if not (backend.waits_for_turns() and is_small) or source.file_layout or config.forcedbins_filename:
            return None
        settings = repr([*declared, *(getattr(config, name) for name in BIN_PARAMETERS)])
        with suppress(Exception):  # A validation set may have further columns, which nothing can read.
            if table := source.key():
                return cls(table, settings, backend)
        return None

    def binning(self) -> Binning | None:
        """The latest that was found from an equal table. Its `min_data_in_leaf` may have been another."""
        return _binnings.get(self._binning_key)

    def store(self, binning: Binning, keeps_values: bool) -> BinStore | None:
        return _stores.get(self._store_key(binning, keeps_values))

    def offer(self, own_binning: Binning | None, complete: BinStore) -> None:
        """Unless binning has drawn a warning, which every fit should get."""
        if log.warning_count() == self._warning_count:
            _stores[self._store_key(complete.binning, complete.keeps_values)] = complete
            if own_binning is not None:
                _binnings[self._binning_key] = own_binning

    def _store_key(self, binning: Binning, keeps_values: bool) -> Hashable:
        # A store holds its binning, so the `id` is not used again while the entry lasts.
        return self._place_key, id(binning), keeps_values
