"""The half of `Booster` that needs only a model: predicting, inspecting and saving."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from waveboost.errors import InputError
from waveboost.model import dump
from waveboost.model.model import Model
from waveboost.model.writing import model_text, warn_of_levels_that_lightgbm_misreads
from waveboost.parameters import PARAMETERS, Config, canonicalize, resolve
from waveboost.parameters.config import MACHINE_NAMES
from waveboost.parameters.table import Support
from waveboost.prediction import dispatch
from waveboost.tables.table import as_table
from waveboost.utils.atomic_files import write_atomically


class Predictor(ABC):
    """Where a method takes `num_iteration`, None means up to `best_iteration`, and 0 or less means all."""

    best_iteration: int
    """The best round that early stopping found, counted from 1; not positive without one."""
    _machine: Config
    """Where to predict."""

    @property
    @abstractmethod
    def _model(self) -> Model: ...

    def _rounds(self, start_iteration: int, num_iteration: int | None) -> Model:
        if num_iteration is None:
            num_iteration = self.best_iteration if start_iteration <= 0 else -1
        return self._model.rounds(start_iteration, num_iteration)

    def predict(
        self,
        data: Any,
        start_iteration: int = 0,
        num_iteration: int | None = None,
        raw_score: bool = False,
        pred_leaf: bool = False,
        pred_contrib: bool = False,
        data_has_header: bool = False,
        validate_features: bool = False,
        **kwargs: Any,
    ) -> Any:
        """Predict for a table or a data file. A GPU array in gives a GPU array out.

        `raw_score` gives the sums of leaves, `pred_leaf` each tree's leaf, and `pred_contrib` each feature's
        SHAP value and then the expected value. Named columns are always matched by name, whatever
        `validate_features` says. `kwargs` choose the device: `device_type`, `gpu_device_id`, `num_threads`.
        """
        model = self._rounds(start_iteration, num_iteration)
        output = "contribution" if pred_contrib else "leaf" if pred_leaf else "raw" if raw_score else "value"
        # A model trained on a GPU must also predict where there is none, so only `kwargs` insist on one.
        machine = self._machine
        device_type = "cpu" if machine.device_type == "cpu" else "auto"
        if kwargs:
            machine = _overridden(machine, device_type, kwargs)
            device_type = machine.device_type
        if isinstance(data, str | os.PathLike):
            from waveboost.readers.files import read_features

            data = read_features(data, model.schema, header=data_has_header, parameters=model.parameters)
        table = as_table(data, model.schema, check_shape=not machine.predict_disable_shape_check)
        gpu = machine.gpu_device_id_list[0] if machine.gpu_device_id_list else max(machine.gpu_device_id, 0)
        return dispatch.predict(model, table, output, device_type, gpu, machine.num_threads, like=data)

    def num_model_per_iteration(self) -> int:
        """The trees in a round: the classes of a multiclass model, and otherwise 1."""
        return self._model.trees_per_round

    def num_trees(self) -> int:
        return len(self._model.trees)

    def num_feature(self) -> int:
        return self._model.feature_count

    def feature_name(self) -> list[str]:
        return list(self._model.schema.names)

    @property
    def pandas_categorical(self) -> list[list[Any]] | None:
        """The levels of each categorical column of the training table."""
        return self._model.schema.pandas_categorical

    def lower_bound(self) -> float:
        """No raw score is below this."""
        return self._model.bounds()[0]

    def upper_bound(self) -> float:
        """No raw score is above this."""
        return self._model.bounds()[1]

    def get_leaf_output(self, tree_id: int, leaf_id: int) -> float:
        return self._model.leaf_output(tree_id, leaf_id)

    def feature_importance(self, importance_type: str = "split", iteration: int | None = None) -> np.ndarray:
        """How often each feature splits, or with `"gain"` how much, in the first `iteration` rounds."""
        return self._rounds(0, iteration).importances(importance_type)

    def get_split_value_histogram(
        self, feature: int | str, bins: int | str | None = None, xgboost_style: bool = False
    ) -> Any:
        """`numpy.histogram` of a feature's thresholds, by default with a bin for each distinct one.

        `xgboost_style` gives a table of the upper edges and counts of the bins that are not empty.
        """
        values = self._rounds(0, None).split_values(feature)
        distinct = max(len(np.unique(values)), 1)
        if bins is None or (xgboost_style and isinstance(bins, int)):
            bins = distinct if bins is None else min(int(bins), distinct)
        counts, edges = np.histogram(values, bins)
        if not xgboost_style:
            return counts, edges
        import pandas as pd

        return pd.DataFrame(np.column_stack((edges[1:], counts))[counts > 0], columns=["SplitValue", "Count"])

    def trees_to_dataframe(self) -> Any:
        """A pandas table with one row for each node."""
        return dump.trees_to_dataframe(self._rounds(0, None))

    def dump_model(
        self,
        num_iteration: int | None = None,
        start_iteration: int = 0,
        importance_type: str = "split",
        object_hook: Callable[[dict[str, Any]], dict[str, Any]] | None = None,
    ) -> dict[str, Any]:
        """The model as nested dictionaries, each passed through `object_hook`."""
        return dump.dump_model(self._saved(start_iteration, num_iteration), importance_type, object_hook)

    def model_to_string(
        self, num_iteration: int | None = None, start_iteration: int = 0, importance_type: str = "split"
    ) -> str:
        """The model in LightGBM's text format."""
        return model_text(self._saved(start_iteration, num_iteration), importance_type)

    def _saved(self, start_iteration: int, num_iteration: int | None) -> Model:
        return self._rounds(start_iteration, self.best_iteration if num_iteration is None else num_iteration)

    def save_model(
        self,
        filename: str | os.PathLike[str],
        num_iteration: int | None = None,
        start_iteration: int = 0,
        importance_type: str = "split",
    ) -> Any:
        """Write `model_to_string` to a file, atomically, and return the booster."""
        warn_of_levels_that_lightgbm_misreads(self._model)
        write_atomically(
            filename, self.model_to_string(num_iteration, start_iteration, importance_type).encode()
        )
        return self

    def to_lightgbm(self) -> Any:
        """The model as a `lightgbm.Booster`, for tools that accept no other class."""
        import lightgbm

        warn_of_levels_that_lightgbm_misreads(self._model)
        return lightgbm.Booster(model_str=self.model_to_string())


def _overridden(machine: Config, device_type: str, overrides: dict[str, Any]) -> Config:
    overrides = canonicalize(overrides)
    for name in overrides.keys() & PARAMETERS.keys() - MACHINE_NAMES:
        if PARAMETERS[name].support is Support.HONOURED:
            raise InputError(f"{name} is a parameter of training, and cannot change a prediction.")
    kept = {name: getattr(machine, name) for name in MACHINE_NAMES}
    if "gpu_device_id" in overrides:
        del kept["gpu_device_id_list"]
    return resolve({**kept, "device_type": device_type, **overrides})
