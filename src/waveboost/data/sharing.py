"""Letting fits that run side by side on equal small tables hold one set of bins.

The trials of a search each make their own Datasets, and among threads their binning takes a quarter of the
time. Tables are told apart by their content, and an entry lasts only as long as some Dataset holds its bins.
"""

from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass
from weakref import WeakValueDictionary

from waveboost.backends import Backend
from waveboost.data.layout import BIN_PARAMETERS, Binning
from waveboost.data.store import BinStore
from waveboost.errors import InputError
from waveboost.parameters import Config
from waveboost.tables.sources import Source

MOST_CELLS = 2**20
"""A larger table takes longer to hash than to bin."""

_binnings: WeakValueDictionary[Hashable, Binning] = WeakValueDictionary()
_stores: WeakValueDictionary[Hashable, BinStore] = WeakValueDictionary()


@dataclass(frozen=True)
class Sharing:
    """One table's access to the bins of equal ones."""

    _digest: bytes
    _settings: str

    @classmethod
    def of(cls, source: Source, config: Config, backend: Backend, *declared: object) -> "Sharing | None":
        """None where it would not pay, or where files have a say. `declared` is what else shapes the bins."""
        is_small = source.shape[0] * source.shape[1] <= MOST_CELLS
        if not (backend.waits_for_turns and is_small) or source.file_layout or config.forcedbins_filename:
            return None
        with suppress(InputError):  # A validation set may have further columns, of any type.
            if digest := source.digest():
                return cls(digest, repr([*declared, *(getattr(config, name) for name in BIN_PARAMETERS)]))
        return None

    def binning(self) -> Binning | None:
        """The latest that was found from an equal table. Its `min_data_in_leaf` may have been another."""
        return _binnings.get(self)

    def offer(self, binning: Binning) -> None:
        _binnings[self] = binning

    def store(self, new: BinStore, backend: Backend) -> BinStore:
        """An equal table's with the same binning and place, or else the `new` one."""
        # The store holds its binning, so the `id` is not used again while the entry lasts.
        key = self._digest, id(new.binning), new.keeps_values, backend.gpu, backend.memory_limit
        return _stores.setdefault(key, new)
