"""`Dataset`: a table and its targets, binned when a fit first needs them."""

import copy
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, Literal, NoReturn, Self

import numpy as np

from waveboost.backends import Backend, open_backend
from waveboost.collectives.base import Collective
from waveboost.data import saved
from waveboost.data.accessors import FieldAccessors
from waveboost.data.bin_finding import sample_rows
from waveboost.data.contents import FILE_PARAMETERS, Contents
from waveboost.data.fields import Fields, slice_targets
from waveboost.data.layout import BIN_PARAMETERS, Binning
from waveboost.errors import InputError
from waveboost.parameters import Config, canonicalize, resolve
from waveboost.structs.rows import MAX_RANK_ROWS, BinLayout, Shard
from waveboost.structs.schema import Schema
from waveboost.tables.batches import Sequence
from waveboost.tables.inputs import as_array, is_on_gpu, rows_of
from waveboost.tables.schema_inference import feature_names, feature_positions, infer_schema
from waveboost.tables.sources import pick
from waveboost.tables.table import Table
from waveboost.utils import log

__all__ = ["Dataset", "Sequence"]

Names = Iterable[str] | Literal["auto"] | None
Features = Iterable[str | int] | Literal["auto"] | None
Foresight = Callable[[Config, BinLayout, int, bool], Mapping[str, int]]
"""From the parameters, layout, row count and sparseness, the bytes that a fit will need beside the bins."""

_DEVICE_PARAMETERS = ("device_type", "gpu_device_id", "num_threads")


class Dataset(FieldAccessors):
    """Training or validation data.

    `data` is an array, a data frame, a sparse matrix, a `Sequence`, a list of arrays or sequences, or a
    path. It is not copied, so leave it unchanged until the first fit.

    A `reference` lends its bins, categories and names. `group` holds the number of rows in each query.
    With `free_raw_data`, the Dataset lets go of `data` at its first fit and keeps only the bins.
    """

    def __init__(
        self,
        data: Any,
        label: Any = None,
        reference: "Dataset | None" = None,
        weight: Any = None,
        group: Any = None,
        init_score: Any = None,
        feature_name: Names = "auto",
        categorical_feature: Features = "auto",
        params: Mapping[str, Any] | None = None,
        free_raw_data: bool = True,
        position: Any = None,
    ) -> None:
        self._contents = Contents(
            data, Fields(label=label, weight=weight, group=group, init_score=init_score)
        )
        self._is_constructed = False
        self.reference: Dataset | None = None
        self.feature_name = _listed(feature_name, "feature_name")
        self.categorical_feature = _listed(categorical_feature, "categorical_feature")
        self.params = dict(params or {})
        self.free_raw_data = free_raw_data
        self.used_indices: np.ndarray | None = None
        self.set_position(position)
        if reference is not None:
            self.set_reference(reference)
        if is_on_gpu(data):
            as_array(data)  # Waits for the producer's stream, while that is still the current one.

    def __copy__(self) -> Self:
        """Shares the raw rows, but can be binned, freed and given other fields by itself."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _contents=copy.copy(self._contents), params=dict(self.params))
        twin._contents.fields = copy.copy(self._contents.fields)
        return twin

    # What training uses.

    def row_count(self, config: Config) -> int:
        """The rows in this process. `config` says how to read a file."""
        return self._opened(config).count

    def home_gpu(self, config: Config) -> int | None:
        """The one GPU that holds the bins, or the raw rows if there are no bins yet."""
        return self._opened(config).gpu

    def raw_table(self, config: Config, schema: Schema) -> Table:
        """The rows in this process, for an earlier model to predict."""
        return self._opened(config).table(schema, "Continuing or refitting a model")

    def shard(
        self,
        config: Config,
        backend: Backend,
        collective: Collective,
        rows: range | None = None,
        foresee: Foresight | None = None,
    ) -> Shard:
        """One rank's binned rows and targets.

        Without `rows`, this Dataset holds only that rank's part of the table, and all ranks call this
        together. With them, it holds the whole table, and no other rank is consulted.
        """
        contents = self._opened(config)
        collective = collective if rows is None else Collective()
        rows = range(contents.count) if rows is None else rows
        _check_row_count(len(rows))
        census = contents.census(config, collective)
        binning = self._find_binning(config, backend, collective)
        needs = foresee(config, binning.layout, len(rows), census.is_sparse) if foresee else {}
        bins = contents.bins(binning, rows, census.is_sparse, backend, needs)
        self._is_constructed = True
        if self.free_raw_data:
            contents.free_raw()
        targets = slice_targets(census.targets, rows)
        return Shard(bins, targets, census.first_row + rows.start, census.total_rows)

    @property
    def schema(self) -> Schema:
        root = self._root()
        contents = root._opened()
        if contents.binning is not None:
            return contents.binning.schema
        config, (source, rows) = root._own_config(), contents.raw_rows("Naming the features")
        sample = source.loaded(pick(rows, sample_rows(config, [len(rows)], 0)))
        return infer_schema(*sample, Collective(), root._names(), root._categorical(config))

    @property
    def layout(self) -> BinLayout:
        return self._binning().layout

    def _root(self) -> "Dataset":
        return self if self.reference is None else self.reference._root()

    def _names(self) -> list[Any] | None:
        return _explicit(self.feature_name, "feature_name")

    def _categorical(self, config: Config) -> list[Any] | None:
        own = _explicit(self.categorical_feature, "categorical_feature")
        if own is not None and config.categorical_feature and list(config.categorical_feature) != own:
            log.caution("The Dataset's categorical_feature overrides the one in params.")
        return (list(config.categorical_feature) or None) if own is None else own

    def _own_config(self) -> Config:
        own = canonicalize(self.params)
        wanted = (*_DEVICE_PARAMETERS, "min_data_in_leaf", "seed")
        return resolve({name: own[name] for name in wanted if name in own} | self._parameters())

    def _opened(self, config: Config | None = None) -> Contents:
        reference = self.reference
        self._contents.open(
            config and self._file_config(config),
            lambda: self._file_config(self._own_config()),
            lambda: reference.schema if reference else None,
        )
        return self._contents

    def _file_config(self, config: Config) -> Config:
        """A Dataset's own word wins, since a validation file may differ from the training file."""
        if not isinstance(self._contents.raw, str | os.PathLike):
            return config
        own, given = self._own_config(), canonicalize(self.params)
        changes = {name: getattr(own, name) for name in FILE_PARAMETERS if name in given}
        return replace(config, **changes, categorical_feature=tuple(self._categorical(config) or ()))

    def _find_binning(self, config: Config, backend: Backend, collective: Collective) -> Binning:
        root = self._root()
        contents = root._opened(config)
        binning = contents.find_binning(root._names(), root._categorical(config), config, backend, collective)
        for name in self._overridden(config, binning.schema) if root is not self else ():
            log.warning(f"A Dataset follows its reference, so its own {name} has no effect.")
        return binning

    def _overridden(self, config: Config, schema: Schema) -> Iterator[str]:
        own, given = self._own_config(), canonicalize(self.params)
        yield from (
            name for name in BIN_PARAMETERS if name in given and vars(own)[name] != vars(config)[name]
        )
        if (names := self._names()) is not None and tuple(map(str, names)) != schema.names:
            yield "feature_name"
        declared = _explicit(self.categorical_feature, "categorical_feature")
        if declared and set(feature_positions(declared, schema.names, schema.columns)) - set(
            schema.categorical
        ):
            yield "categorical_feature"

    def _binning(self) -> Binning:
        contents = self._root()._opened()
        if contents.binning is None:
            self._root().construct()
        if contents.binning is None:
            raise InputError("The data has no rows.")
        return contents.binning

    def _parameters(self) -> dict[str, Any]:
        own = canonicalize(self.params)
        inherited = {} if self.reference is None else self.reference._parameters()
        if self.reference is None and self._contents.binning is not None and not self._contents.has_raw:
            inherited = self._contents.binning.parameters
        names = (*BIN_PARAMETERS, *FILE_PARAMETERS, "categorical_feature")
        return inherited | {name: own[name] for name in names if name in own}

    # LightGBM's methods.

    def construct(self) -> Self:
        """Bin the rows now: on a GPU if they are on one or `params` ask for it, and otherwise on the CPU.

        A fit bins them again if it has other bin parameters, or other ranks.
        """
        contents = self._opened()
        _check_row_count(contents.count)
        contents.fields.targets(contents.count)
        root = self._root()._opened()
        present = root.binning
        # A rank without rows has nothing to bin until it meets the others.
        if not contents.holds_bins(present) if present else root.count:
            config = self._own_config()
            with self._open_backend(config) as backend:
                try:
                    binning = present or self._find_binning(config, backend, Collective())
                    contents.bins(binning, range(contents.count), contents.is_sparse, backend, {})
                finally:
                    backend.release()
        self._is_constructed = True
        return self

    def _open_backend(self, config: Config) -> Backend:
        holder = self._contents.raw_rows("Binning")[0].device
        if config.device_type == "cuda" or (config.device_type == "auto" and holder is not None):
            return open_backend("cuda", config.gpu_device_id if config.gpu_device_id >= 0 else holder or 0)
        return open_backend("cpu", threads=config.num_threads)

    def create_valid(
        self,
        data: Any,
        label: Any = None,
        weight: Any = None,
        group: Any = None,
        init_score: Any = None,
        params: Mapping[str, Any] | None = None,
        position: Any = None,
    ) -> "Dataset":
        """A validation set with this Dataset's bins."""
        return Dataset(
            data,
            label,
            self,
            weight,
            group,
            init_score,
            params=params,
            free_raw_data=self.free_raw_data,
            position=position,
        )

    def subset(self, used_indices: Any, params: Mapping[str, Any] | None = None) -> "Dataset":
        """Some rows, in ascending order, with their fields and this Dataset's bins."""
        contents = self._opened()
        rows = as_array(list(used_indices) if isinstance(used_indices, set) else used_indices, "used_indices")
        rows = rows if isinstance(rows, np.ndarray) else rows.get()
        if rows.ndim != 1 or rows.dtype.kind not in "iu" or len(rows) == 0:
            raise InputError("used_indices must be a list of one or more row numbers.")
        rows = np.sort(rows).astype(np.int64, copy=False)
        if len(outside := rows[(rows < 0) | (rows >= contents.count)]):
            raise InputError(f"used_indices has {outside[0]}, but the data has {contents.count:,} rows.")
        part = Dataset(None, reference=self, params=params or self.params, free_raw_data=self.free_raw_data)
        part._contents, part.used_indices = contents.subset(rows), rows
        return part

    def save_binary(self, filename: str | os.PathLike[str]) -> Self:
        """Save the bins and fields, for `Dataset(filename)`."""
        contents, binning = self.construct()._contents, self._binning()
        assert contents.store is not None
        saved.save(filename, binning, contents.store.on_host(), contents.fields)
        return self

    def set_reference(self, reference: "Dataset") -> Self:
        """Take the bins, categories and names of another Dataset."""
        if not isinstance(reference, Dataset):
            raise InputError(f"reference must be a Dataset, not {type(reference).__name__}.")
        if reference._root() is not self._root():
            self.reference = reference
        return self

    def get_ref_chain(self, ref_limit: int = 100) -> "set[Dataset]":
        """This Dataset, its reference, that one's reference and so on."""
        further = self.reference.get_ref_chain(ref_limit - 1) if self.reference else set()
        return {self, *further} if ref_limit > 0 else set()

    def get_params(self) -> dict[str, Any]:
        """The parameters that shape this Dataset, under their main names.

        They include those of its reference, and those of its bins once it has no raw rows to bin again.
        """
        raw = self._root()._contents.raw
        if isinstance(raw, str | os.PathLike) and saved.is_saved(raw):
            self._root()._opened()
        return self._parameters()

    @property
    def data(self) -> Any:
        """The raw data, or None once it is freed."""
        return None if self._is_constructed and self.free_raw_data else self._contents.raw

    def get_data(self) -> Any:
        """The raw data; for a subset, its own rows of it."""
        if self.data is None:
            raise InputError(
                "get_data needs the raw data, which is freed. Pass free_raw_data=False to keep it."
            )
        if self.used_indices is None:
            return self.data
        return rows_of(self.data, *self._opened().raw_rows("get_data"))

    def num_data(self) -> int:
        return self._opened().count

    def num_feature(self) -> int:
        return len(self.get_feature_name())

    def feature_num_bin(self, feature: int | str) -> int:
        """The bins of a feature, or 0 for one that cannot split."""
        names = self.get_feature_name()
        if feature not in (names if isinstance(feature, str) else range(len(names))):
            raise InputError(f"feature is {feature!r}, which is none of the {len(names)} features.")
        count = int(self.layout.bin_counts[names.index(feature) if isinstance(feature, str) else feature])
        return count if count > 1 else 0

    def get_feature_name(self) -> list[str]:
        root = self._root()
        contents = root._opened()
        if contents.binning is None:
            return list(feature_names(contents.raw_rows("Naming the features")[0], root._names()))
        if (names := root._names()) is not None:
            contents.rename(names)
        return list(contents.binning.schema.names)

    def set_feature_name(self, feature_name: Names) -> Self:
        if (names := _explicit(feature_name, "feature_name")) is not None:
            self._root()._contents.rename(names)
            self.feature_name = self._root().feature_name = names
        return self

    def set_categorical_feature(self, categorical_feature: Features) -> Self:
        """Say which features are categories. The next fit bins again if that changes any, or refuses."""
        if (features := _explicit(categorical_feature, "categorical_feature")) is not None:
            self.categorical_feature = self._root().categorical_feature = features
        return self

    @property
    def pandas_categorical(self) -> list[list[Any]] | None:
        return self.schema.pandas_categorical or None

    def add_features_from(self, other: "Dataset") -> NoReturn:
        raise InputError("add_features_from is not supported. Join the raw columns, and build one Dataset.")


def _check_row_count(count: int) -> None:
    if count > MAX_RANK_ROWS:
        raise InputError(
            f"One device would hold {count:,} rows; the limit is {MAX_RANK_ROWS:,}. Use more ranks."
        )


def _explicit(items: Any, name: str) -> list[Any] | None:
    """The user's list, or None for `auto`."""
    if items is None or (isinstance(items, str) and items in ("auto", "")):
        return None
    if isinstance(items, str) or not isinstance(items, Iterable):
        raise InputError(f"{name} must be a list or 'auto', not {items!r}.")
    return list(items)


def _listed(items: Any, name: str) -> Any:
    listed = _explicit(items, name)
    return "auto" if listed is None else listed
