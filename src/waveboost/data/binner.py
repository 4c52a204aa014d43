"""Binning a Dataset as its own settings, its reference and a fit's parameters say."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from waveboost.backends import Backend, open_backend
from waveboost.backends.cuda.runtime.choice import least_busy_gpu, preferred_gpu
from waveboost.collectives.base import Collective
from waveboost.data.bin_finding import sample_rows
from waveboost.data.contents import FILE_PARAMETERS, Contents
from waveboost.data.fields import slice_targets, with_binary_labels
from waveboost.data.interface import MemoryEstimate
from waveboost.data.layout import BIN_PARAMETERS, Binning
from waveboost.data.sharing import Sharing
from waveboost.errors import InputError
from waveboost.parameters import Config, canonicalize, resolve
from waveboost.structs.rows import MAX_RANK_ROWS, Shard
from waveboost.structs.schema import Schema
from waveboost.tables.schema_inference import feature_positions, infer_schema
from waveboost.tables.sources import pick
from waveboost.tables.table import StagedTable
from waveboost.utils import log

_DEVICE_PARAMETERS = ("device_type", "gpu_device_id", "gpu_device_id_list", "gpu_memory_limit", "num_threads")


@dataclass(frozen=True)
class Binner:
    """A Dataset's contents and its present settings. The user may change those, so each use makes one."""

    contents: Contents
    params: Mapping[str, Any]
    feature_name: Any
    categorical_feature: Any
    reference: "Binner | None"

    @property
    def names(self) -> list[Any] | None:
        """`feature_name`, or None for `auto`."""
        return explicit_list(self.feature_name, "feature_name")

    @property
    def categorical(self) -> list[Any] | None:
        """`categorical_feature`, or None for `auto`."""
        return explicit_list(self.categorical_feature, "categorical_feature")

    @property
    def root(self) -> "Binner":
        """The end of the chain of references, which owns the bins."""
        return self if self.reference is None else self.reference.root

    @property
    def _asks_for_values(self) -> bool:
        """Whether its own parameters, or its reference's, say to keep the raw values for linear trees."""
        given = self.parameters().get("linear_tree")
        return given is not None and resolve({"linear_tree": given}).linear_tree

    def opened(self, config: Config | None = None) -> Contents:
        """The contents, with their raw data recognised, or read if it is a file."""
        reference = self.reference
        self.contents.open(
            config and self._file_config(config),
            lambda: self._file_config(self._own_config()),
            lambda: reference.schema() if reference else None,
        )
        return self.contents

    def parameters(self) -> dict[str, Any]:
        """The parameters that shape the Dataset, under their main names."""
        own = canonicalize(self.params)
        inherited = {} if self.reference is None else self.reference.parameters()
        if self.reference is None and self.contents.binning is not None and not self.contents.has_raw:
            inherited = self.contents.binning.parameters
        names = (*BIN_PARAMETERS, *FILE_PARAMETERS, "categorical_feature", "linear_tree")
        return inherited | {name: own[name] for name in names if name in own}

    def schema(self) -> Schema:
        """That of the bins, or else the one that binning would find."""
        root = self.root
        contents = root.opened()
        if contents.binning is not None:
            return contents.binning.schema
        config, (source, rows) = root._own_config(), contents.raw_rows("Naming the features")
        sample = source.loaded(pick(rows, sample_rows(config, [len(rows)], 0)))
        return infer_schema(*sample, Collective(), root.names, root._declared_categorical(config))

    def shard(
        self,
        config: Config,
        backend: Backend,
        collective: Collective,
        rows: range | None,
        estimate_memory: MemoryEstimate | None,
    ) -> Shard:
        """See `TrainingData.shard`."""
        contents = self.opened(config)
        collective = collective if rows is None else Collective()
        rows = range(contents.count) if rows is None else rows
        _check_row_count(len(rows))
        info = contents.shard_info(config, collective)
        declared = self.names, self.categorical, config.categorical_feature
        sharing = contents.sharing(config, backend, *declared)
        binning, staged = self._find_binning(config, backend, collective, sharing)
        sizes = binning.layout, len(rows), info.is_sparse
        needs = estimate_memory(backend, config, *sizes) if estimate_memory else {}
        with_values = config.linear_tree or (self._asks_for_values and contents.has_raw)
        bins = contents.bins(binning, rows, info.is_sparse, backend, needs, with_values, staged, sharing)
        bins = bins if config.linear_tree or bins.raw is None else replace(bins, raw=None)
        targets = (
            with_binary_labels(info.targets, collective) if config.objective == "binary" else info.targets
        )
        return Shard(bins, slice_targets(targets, rows), info.first_row + rows.start, info.total_rows)

    def bin_all_rows(self) -> None:
        """Bin under the Dataset's own parameters, unless its rows already have the right bins."""
        contents = self.opened()
        _check_row_count(contents.count)
        contents.fields.targets(contents.count)
        root = self.root.opened()
        present, with_values = root.binning, self._asks_for_values and contents.has_raw
        # A rank without rows has nothing to bin until it meets the others.
        if contents.holds_bins(present, with_values) if present else not root.count:
            return
        config = self._own_config()
        with self._open_backend(config) as backend:
            try:
                binning, staged = (
                    (present, None) if present else self._find_binning(config, backend, Collective())
                )
                rows = range(contents.count)
                contents.bins(binning, rows, contents.is_sparse, backend, {}, with_values, staged)
            finally:
                backend.release()

    def _open_backend(self, config: Config) -> Backend:
        holder = self.contents.raw_rows("Binning")[0].device
        if config.device_type == "cuda" or (config.device_type == "auto" and holder is not None):
            gpu = preferred_gpu(config, self._reference_gpu() if holder is None else holder)
            backend = open_backend("cuda", least_busy_gpu() if gpu is None else gpu, config.num_threads)
            backend.allow_paging(config.gpu_memory_limit)
            return backend
        return open_backend("cpu", threads=config.num_threads)

    def _reference_gpu(self) -> int | None:
        """The GPU that holds the reference's bins, since that is where a fit will need these."""
        store = self.root.contents.store
        return None if self.reference is None or store is None else store.gpu

    def _own_config(self) -> Config:
        own = canonicalize(self.params)
        wanted = (*_DEVICE_PARAMETERS, "min_data_in_leaf", "seed")
        return resolve({name: own[name] for name in wanted if name in own} | self.parameters())

    def _file_config(self, config: Config) -> Config:
        """The Dataset's own parameters win, since a validation file may differ from the training file."""
        if not isinstance(self.contents.raw, str | os.PathLike):
            return config
        own, given = self._own_config(), canonicalize(self.params)
        changes = {name: getattr(own, name) for name in FILE_PARAMETERS if name in given}
        return replace(config, **changes, categorical_feature=tuple(self._declared_categorical(config) or ()))

    def _declared_categorical(self, config: Config) -> list[Any] | None:
        own, in_params = self.categorical, list(config.categorical_feature)
        if own is not None and in_params and in_params != own:
            log.warn_user("The Dataset's categorical_feature overrides the one in params.")
        return (in_params or None) if own is None else own

    def _find_binning(
        self, config: Config, backend: Backend, collective: Collective, sharing: Sharing | None = None
    ) -> tuple[Binning, StagedTable | None]:
        root = self.root
        contents = root.opened(config)
        declared = root.names, root._declared_categorical(config)
        binning, staged = contents.find_binning(
            *declared, config, backend, collective, sharing if root is self else None
        )
        for name in self._overridden_settings(config, binning.schema) if root is not self else ():
            log.warning(f"A Dataset follows its reference, so its own {name} has no effect.")
        return binning, staged if contents is self.contents else None

    def _overridden_settings(self, config: Config, schema: Schema) -> Iterator[str]:
        if given := canonicalize(self.params):
            own = vars(self._own_config())
            yield from (name for name in BIN_PARAMETERS if name in given and own[name] != vars(config)[name])
        if self.names is not None and tuple(map(str, self.names)) != schema.names:
            yield "feature_name"
        declared = feature_positions(self.categorical or (), schema.names, schema.columns)
        if set(declared) - set(schema.categorical):
            yield "categorical_feature"


def _check_row_count(count: int) -> None:
    if count > MAX_RANK_ROWS:
        raise InputError(
            f"One device would hold {count:,} rows; the limit is {MAX_RANK_ROWS:,}. Use more ranks."
        )


def explicit_list(items: Any, name: str) -> list[Any] | None:
    """The user's list, or None for `auto`."""
    if items is None or (isinstance(items, str) and items in ("auto", "")):
        return None
    if isinstance(items, str) or not isinstance(items, Iterable):
        raise InputError(f"{name} must be a list or 'auto', not {items!r}.")
    return list(items)
