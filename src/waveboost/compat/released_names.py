"""The module paths of earlier releases, which programs import and pickles name.

Each is a stand-in module that holds the names of the module that replaced it. Never remove an entry.
"""

import importlib
import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

_MOVED_MODULES = {
    "arrays": "tables.arrays",
    "checkpoints": "training.checkpoints",
    "continuation": "training.continuation",
    "cross_validation": "engine",
    "custom": "training.custom",
    "doctor": "cli.diagnostics",
    "estimator": "estimators.base",
    "estimator_inputs": "estimators.inputs",
    "evaluation": "structs.evaluation",
    "files": "utils.atomic_files",
    "interoperation": "compat.alias",
    "locks": "utils.locks",
    "log": "utils.log",
    "predictor": "prediction.predictor",
    "progress": "utils.progress",
    "randomness": "utils.randomness",
    "refitting": "training.refitting",
    "rounds": "training.rounds",
    "session": "training.session",
    "tree_graph": "model.graph",
    "data.batches": "tables.batches",
    "data.rows": "structs.rows",
    "data.schema": "structs.schema",
}
_RENAMED = {
    ("arrays", "beside"): "to_device_of",
    ("checkpoints", "Saver"): "CheckpointCallback",
    ("locks", "watchful_wait"): "interruptible_wait",
    ("log", "caution"): "warn_user",
    ("progress", "Progress"): "ProgressBar",
}


def has_moved(name: str) -> bool:
    """Whether `waveboost.<name>` was a module."""
    return name in _MOVED_MODULES


class _MovedModuleFinder(MetaPathFinder, Loader):
    """Python asks it only for modules that no file provides."""

    def find_spec(self, fullname: str, path: object = None, target: object = None) -> ModuleSpec | None:
        package, _, name = fullname.partition(".")
        return ModuleSpec(fullname, self) if package == "waveboost" and has_moved(name) else None

    def exec_module(self, module: ModuleType) -> None:
        old = module.__name__.removeprefix("waveboost.")
        new = importlib.import_module(f"waveboost.{_MOVED_MODULES[old]}")
        kept = {name: value for name, value in vars(new).items() if name == "__all__" or name[:2] != "__"}
        renamed = {name: kept[now] for (home, name), now in _RENAMED.items() if home == old}
        vars(module).update(kept, **renamed)


def install() -> None:
    sys.meta_path.append(_MovedModuleFinder())
