"""What a Dataset holds, from the user's raw rows to bins, and the rules for going from one to the other."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from waveboost.backends import Backend
from waveboost.collectives.base import Collective
from waveboost.data import saved
from waveboost.data.bin_finding import find_binning
from waveboost.data.binning import entry_count
from waveboost.data.consistency import ShardInfo, check_shards
from waveboost.data.fields import FIELDS, Fields
from waveboost.data.layout import Binning
from waveboost.data.sharing import Sharing
from waveboost.data.store import BinStore, ViewStore, take_rows
from waveboost.errors import InputError
from waveboost.parameters import Config
from waveboost.structs.rows import BinnedRows
from waveboost.structs.schema import FileLayout, Schema
from waveboost.tables.inputs import empty_source, open_source
from waveboost.tables.parts import retained
from waveboost.tables.schema_inference import checked_names, feature_positions
from waveboost.tables.sources import Selection, Source, Sparse, pick
from waveboost.tables.table import StagedTable, Table
from waveboost.utils import log
from waveboost.utils.locks import RankLock

FILE_PARAMETERS = ("header", "label_column", "weight_column", "group_column", "ignore_column")
_KEEP_RAW = "Build the Dataset again, or with free_raw_data=False."


class _State(NamedTuple):
    """How one rank's present bins suit a fit."""

    has_raw: bool
    digest: str | None
    is_exact: bool
    obstacle: str | None


class Contents:
    """Raw rows, bins or both. Rank threads share one."""

    _parent: "tuple[Contents, np.ndarray] | None" = None
    """Those whose bins a subset with raw rows will share, and its rows among them."""

    def __init__(self, raw: Any, fields: Fields) -> None:
        self.raw = retained(raw)
        self.fields = fields
        self.binning: Binning | None = None
        self.store: BinStore | None = None
        self.lock = RankLock()
        self._source: Source | None = None
        self._subset: np.ndarray | None = None
        self._file_config: Config | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "lock": None, "_source": None, "_parent": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, lock=RankLock())

    @property
    def has_raw(self) -> bool:
        return self.raw is not None

    def open(
        self, config: Config | None, default: Callable[[], Config], schema: Callable[[], Schema | None]
    ) -> None:
        """Recognise the raw data. A file is read, and read again if `config` says to read it otherwise."""
        with self.lock:
            if self.raw is None and self.store is None:
                raise InputError("The Dataset has no data.")
            if not isinstance(self.raw, str | os.PathLike):
                if self._source is None and self.has_raw:
                    self._source = open_source(self.raw)
            elif self._source is None or self._reads_otherwise(config):
                self._read(config or self._file_config or default(), schema)

    def _reads_otherwise(self, config: Config | None) -> bool:
        if config is None or self._subset is not None:
            return False
        return any(getattr(config, name) != getattr(self._file_config, name) for name in FILE_PARAMETERS)

    def _read(self, config: Config, schema: Callable[[], Schema | None]) -> None:
        if saved.is_saved(self.raw):
            self.store, fields = saved.load(self.raw)
            self.binning, self.raw = self.store.binning, None
            self.fields.set_from_file(fields)
            return
        from waveboost.readers.files import read_file

        found = read_file(self.raw, config, schema())
        if self._reads_otherwise(config if self._file_config else None):
            self.binning = self.store = None
        self._source, self._file_config = open_source(found.features), config
        self._source.file_layout = found.layout
        if self._subset is None:
            self.fields.set_from_file({name: getattr(found, name, None) for name in FIELDS})
            if found.layout and not config.label_column:
                self._warn_of_lost_feature(found.layout, found.label)

    def _warn_of_lost_feature(self, layout: FileLayout, labels: np.ndarray | None) -> None:
        given = self.fields.get("label")
        if given is not None and labels is not None and not np.array_equal(given, labels.astype(given.dtype)):
            column = "The first column" if layout.label_name is None else f"Column {layout.label_name!r}"
            log.warn_user(
                f"{column} of {self.raw} is taken for its labels, so it is no feature, although other labels "
                "are given. If it is a feature, pass the table instead of its path. If not, set label_column."
            )

    def raw_rows(self, purpose: str) -> tuple[Source, Selection]:
        with self.lock:
            if self._source is None:
                raise InputError(
                    f"{purpose} needs the raw rows, and this Dataset holds only bins. {_KEEP_RAW}"
                )
            return self._source, range(self._source.shape[0]) if self._subset is None else self._subset

    def table(self, schema: Schema, purpose: str) -> Table:
        source, rows = self.raw_rows(purpose)
        return Table.matched(source, schema).take(rows)

    @property
    def count(self) -> int:
        with self.lock:
            return self.store.count if self.store else len(self.raw_rows("Counting")[1])

    @property
    def is_sparse(self) -> bool:
        with self.lock:
            return (
                self.store.is_sparse if self.store and not self.has_raw else isinstance(self._source, Sparse)
            )

    def entry_count(self, schema: Schema) -> int:
        with self.lock:
            if self.store is not None and self.store.is_complete:
                return self.store.entry_count
            return entry_count(self.table(schema, "Counting"))

    @property
    def gpu(self) -> int | None:
        with self.lock:
            if self.store is not None and self.store.is_complete:
                return self.store.gpu
            if self._parent is not None:
                return self._parent[0].gpu
            return self.raw_rows("Binning")[0].device

    def holds_bins(self, binning: Binning, with_values: bool = False) -> bool:
        if (store := self.store) and with_values and not store.keeps_values:
            return False
        return store is not None and store.is_complete and store.binning.has_bins_of(binning)

    def shard_info(self, config: Config, collective: Collective) -> ShardInfo:
        with self.lock:
            targets, has_label = self.fields.targets(self.count), self.fields.get("label") is not None
        return check_shards(targets, has_label, self.is_sparse, config, collective)

    def subset(self, rows: np.ndarray, shares_bins: bool) -> "Contents":
        """Some ascending rows. With `shares_bins` none may repeat, and the whole table is binned for them."""
        with self.lock:
            part = Contents(self.raw, self.fields.take(rows, self.count))
            if self.has_raw:
                part._source, part._file_config = self._source, self._file_config
                part._subset = np.asarray(pick(self.raw_rows("A subset")[1], rows))
                part._parent = (self, rows) if shares_bins else None
                return part
            assert self.store is not None
            if shares_bins and self.store.can_be_viewed:
                part.store = ViewStore(self.store, rows)
            else:
                part.store = BinStore(self.store.binning, len(rows), take_rows(self.store.on_host(), rows))
            return part

    def sharing(self, config: Config, backend: Backend, *declared: object) -> Sharing | None:
        """For a whole table without bins. It holds for the rows as they are now, so it is not kept."""
        with self.lock:
            is_fresh = self.binning is None and self.store is None and self._subset is None
            return Sharing.of(self._source, config, backend, *declared) if self._source and is_fresh else None

    def find_binning(
        self,
        names: Iterable[Any] | None,
        categorical: Iterable[Any] | None,
        config: Config,
        backend: Backend,
        collective: Collective,
        sharing: Sharing | None = None,
    ) -> tuple[Binning, StagedTable | None]:
        """The present binning where it suits the fit on every rank, and otherwise `find_binning`'s."""
        with self.lock:
            staged = None
            self.binning = self.binning or (sharing.binning() if sharing else None)
            states = collective.gather(self._state(categorical, config, collective))
            agreed = len({state.digest for state in states}) == 1
            if not all(state.has_raw for state in states):
                _check_bins_can_stay(states)
            elif not (agreed and all(state.is_exact for state in states)):
                source, rows = self.raw_rows("Binning")
                self.binning, staged = find_binning(
                    source, rows, names, categorical, config, backend, collective
                )
                backend.release()
            assert self.binning is not None
            if names is not None:
                self.rename(names)
            return self.binning, staged

    def _state(self, categorical: Iterable[Any] | None, config: Config, collective: Collective) -> _State:
        row_counts, binning = tuple(collective.gather(self.count)), self.binning
        if binning is None:
            return _State(self.has_raw, None, False, None)
        schema = binning.schema
        declared = (
            None if categorical is None else feature_positions(categorical, schema.names, schema.columns)
        )
        is_exact = row_counts == binning.row_counts and not binning.changed_parameter(config, declared, True)
        digest = binning.digest if collective.size > 1 else ""
        return _State(self.has_raw, digest, is_exact, binning.changed_parameter(config, declared, False))

    def rename(self, names: Iterable[Any]) -> None:
        if self.binning is not None:
            schema = self.binning.schema
            checked = checked_names(names, schema.feature_count)
            if checked != schema.names:
                self.binning = replace(self.binning, schema=replace(schema, names=checked))

    def bins(
        self,
        binning: Binning,
        rows: range,
        is_sparse: bool,
        backend: Backend,
        needs: Mapping[str, int],
        with_values: bool,
        staged: StagedTable | None = None,
        sharing: Sharing | None = None,
    ) -> BinnedRows:
        with self.lock:
            if self.store is None or not self.store.binning.has_bins_of(binning):
                self.raw_rows("Taking the bins of another Dataset")
                may_view = len(rows) == self.count and not (is_sparse or with_values)
                view = self._view_of_parent(binning, backend, needs) if may_view else None
                shared = sharing.store(binning, with_values) if sharing else None
                self.store = view or shared or BinStore(binning, self.count, keeps_values=with_values)
            elif with_values and not self.store.keeps_values:
                if not self.has_raw:
                    raise InputError(
                        "linear_tree needs the raw values, and this Dataset holds only bins. "
                        "Build it again, with params={'linear_tree': True} if it is saved or used before."
                    )
                self.store = BinStore(binning, self.count, keeps_values=True)
            store, table, is_new = self.store, None, not self.store.is_complete
            if not rows:
                table = Table.matched(empty_source(binning.schema.feature_count, is_sparse), binning.schema)
            elif staged and len(rows) == self.count and not with_values:
                table = staged
            elif not store.is_complete:
                table = self.table(binning.schema, "Binning").slice(rows.start, rows.stop)
        bins = store.get(rows, backend, table, needs)
        if sharing and is_new and store.is_complete:
            sharing.offer(binning if binning is self.binning else None, store)
        return bins

    def _view_of_parent(
        self, binning: Binning, backend: Backend, needs: Mapping[str, int]
    ) -> ViewStore | None:
        """Bins the parent's rows, unless an earlier fold has."""
        if self._parent is None:
            return None
        parent, rows = self._parent
        with parent.lock:
            if parent._source is not self._source:  # It has been freed since, or its file read otherwise.
                return None
            if not parent.holds_bins(binning):
                parent.bins(binning, range(parent.count), False, backend, needs, with_values=False)
            return ViewStore(parent.store, rows) if parent.store and parent.store.can_be_viewed else None

    def free_raw(self) -> None:
        """Drop the raw rows, if the bins of all of them exist."""
        with self.lock:
            if self.store is not None and self.store.is_complete:
                self.raw = self._source = self._subset = self._parent = None
                if self.binning and not self.binning.has_bins_of(self.store.binning):
                    self.binning = self.store.binning  # A fit in another thread has other parameters.


def _check_bins_can_stay(states: list[_State]) -> None:
    without_raw = next(rank for rank, state in enumerate(states) if not state.has_raw)
    for rank, state in enumerate(states):
        if state.digest != states[without_raw].digest:
            raise InputError(
                f"The Dataset of rank {without_raw} holds only bins, and rank {rank} does not have the same. "
                f"{_KEEP_RAW}"
            )
        if state.obstacle:
            hint = " Or set feature_pre_filter=False on it." if state.obstacle == "min_data_in_leaf" else ""
            raise InputError(
                f"The new {state.obstacle} needs other bins, and this Dataset no longer has its raw rows. "
                f"{_KEEP_RAW}{hint}"
            )
