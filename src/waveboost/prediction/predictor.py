"""From the user's data to predictions, on the device that a booster's parameters choose."""

import os
from dataclasses import dataclass
from typing import Any

from waveboost.backends.cuda.runtime.choice import preferred_gpu
from waveboost.errors import InputError
from waveboost.model.model import Model
from waveboost.parameters import PARAMETERS, Config, canonicalize, resolve
from waveboost.parameters.config import MACHINE_NAMES
from waveboost.parameters.table import Support
from waveboost.prediction import dispatch
from waveboost.prediction.device_model import OutputKind
from waveboost.tables.table import as_table


@dataclass(frozen=True)
class Predictor:
    """Where and how a `Booster` predicts: the device, the threads and the check of the data's shape."""

    config: Config
    training_gpu: int | None = None
    """Where the booster trained, if in this process and on a GPU."""

    def predict(
        self, model: Model, data: Any, output: OutputKind, has_header: bool, overrides: dict[str, Any]
    ) -> Any:
        """Predict for a table or a data file. `overrides` replace parameters for this call."""
        # A model trained on a GPU must also predict where there is none, so only `overrides` insist on one.
        config = self.config
        device_type = "cpu" if config.device_type == "cpu" else "auto"
        if overrides:
            config = _overridden(config, device_type, overrides)
            device_type = config.device_type
        if isinstance(data, str | os.PathLike):
            from waveboost.readers.files import read_features

            data = read_features(data, model.schema, header=has_header, parameters=model.parameters)
        table = as_table(data, model.schema, check_shape=not config.predict_disable_shape_check)
        gpu = preferred_gpu(config, self.training_gpu)
        return dispatch.predict(model, table, output, device_type, gpu, config.num_threads, like=data)


def _overridden(config: Config, device_type: str, overrides: dict[str, Any]) -> Config:
    overrides = canonicalize(overrides)
    for name in overrides.keys() & PARAMETERS.keys() - MACHINE_NAMES:
        if PARAMETERS[name].support is Support.HONOURED:
            raise InputError(f"{name} is a parameter of training, and cannot change a prediction.")
    kept = {name: getattr(config, name) for name in MACHINE_NAMES}
    if "gpu_device_id" in overrides or ":" in str(overrides.get("device_type")):  # As in `cuda:1`.
        del kept["gpu_device_id_list"]
    return resolve({**kept, "device_type": device_type, **overrides})
