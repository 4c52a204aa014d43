"""Standing in for LightGBM in programs and tools that import it by name."""

import importlib.util
import sys

from waveboost.errors import LightGBMError

_SUBMODULES = ("basic", "callback", "engine", "plotting", "sklearn")


def alias_lightgbm() -> None:
    """Make `import lightgbm` give waveboost for the rest of this process.

    Tools that check for LightGBM's classes, such as shap and Treelite, then accept waveboost's.
    """
    package = importlib.import_module("waveboost")
    if sys.modules.get("lightgbm", package) is not package:
        raise LightGBMError("LightGBM is already imported. Call alias_lightgbm() before anything imports it.")
    names = (*_SUBMODULES, "dask") if importlib.util.find_spec("distributed") else _SUBMODULES
    modules = {f"lightgbm.{name}": importlib.import_module(f"waveboost.{name}") for name in names}
    sys.modules.update(modules, lightgbm=package)
