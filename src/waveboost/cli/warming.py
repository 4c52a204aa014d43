"""`waveboost warm`: compiling the common kernels ahead of their first use."""

import time
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse

from waveboost import engine
from waveboost.backends import open_backend
from waveboost.backends.cuda.runtime import compiler, discovery
from waveboost.dataset import Dataset
from waveboost.parameters.objectives import OBJECTIVE_SPECS, SURVIVAL_OBJECTIVES
from waveboost.utils import log

_ROWS = 40_000
"""Enough for threads to share the work."""
_FEW_ROWS = 300
_OPTIONS: list[dict[str, Any]] = [
    {"objective": "binary", "metric": ["auc", "binary_error", "average_precision"]},
    {"metric": ["l1", "rmse"], "bagging_fraction": 0.5, "bagging_freq": 1, "monotone_constraints": [0, 1, 0]},
    {"data_sample_strategy": "goss", "learning_rate": 1.0},
    {"gradient_bits": 16},  # As on a large table, whose leaves take a pass of their own.
    {"objective": "multiclass", "num_class": 2, "metric": "multi_error"},
]


def warm() -> None:
    start = time.monotonic()
    _warm_cpu()
    log.set_verbosity(1)
    log.info(f"The CPU's kernels are ready, after {time.monotonic() - start:.0f} s.")
    for architecture in sorted(set(_architectures())):
        for file in compiler.kernel_files():
            compiler.cached_cubin(file, architecture)
        log.info(f"The kernels for sm_{architecture} are ready, after {time.monotonic() - start:.0f} s.")


def _architectures() -> Iterator[int]:
    for gpu in range(discovery.gpu_count()):
        backend: Any = open_backend("cuda", gpu)
        yield backend.architecture


def _warm_cpu() -> None:
    """Numba compiles for the types that it meets, so this runs small fits of each common kind."""
    table = np.random.default_rng(0).integers(1, 9, (_ROWS, 3)).astype(np.float64)
    log.info("Compiling kernels for the CPU.")
    with warnings.catch_warnings(action="ignore"):
        for values in (table, table.astype(np.float32)):
            for data in (values, scipy.sparse.csr_array(values)):
                booster = _fit(data, values[:, 0] > 4, {})
                for rows in (data[:1], data[:_FEW_ROWS]):
                    booster.predict(rows, pred_contrib=True)
                    booster.predict(rows)
        for params in [*_objectives(), *_OPTIONS]:
            for weights in (None, table[:_FEW_ROWS, 1]):
                labels = (table[:_FEW_ROWS, 0] > 4) | (params.get("objective") == "gamma")
                _fit(table[:_FEW_ROWS], labels, params, weights).predict(table[:1])


def _objectives() -> Iterator[dict[str, Any]]:
    for name, spec in OBJECTIVE_SPECS.items():
        if name not in ("custom", *SURVIVAL_OBJECTIVES):
            yield {"objective": name, "num_class": 2 if spec.is_multiclass else 1}


def _fit(data: Any, labels: np.ndarray, params: dict[str, Any], weights: np.ndarray | None = None) -> Any:
    def dataset(reference: Dataset | None) -> Dataset:
        queries = [100] * (len(labels) // 100)
        return Dataset(data, labels, reference, weights, queries, categorical_feature=[2])

    train_set = dataset(None)
    params = params | {"device_type": "cpu", "verbosity": -1, "num_threads": 2}
    return engine.train(params, train_set, 3, [dataset(train_set)])
