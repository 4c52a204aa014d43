"""The `objective=` line of a model file, and the predictions that it makes of raw scores."""

import math
from functools import lru_cache

from waveboost.errors import InputError
from waveboost.parameters import Config
from waveboost.parameters.objectives import OBJECTIVE_SPECS, Family
from waveboost.structs.losses import Link, LinkFunction


def fits_square_roots(config: Config) -> bool:
    return config.reg_sqrt and config.objective_spec.reads("reg_sqrt")


def objective_text(config: Config) -> str:
    """Empty for a custom objective, whose model file has no such line."""
    words = [] if config.objective == "custom" else [config.objective]
    if config.objective_spec.is_multiclass:
        words.append(f"num_class:{config.num_class}")
    if config.objective_spec.family is Family.LOGISTIC:
        words.append(f"sigmoid:{config.sigmoid!r}".removesuffix(".0"))
    return " ".join([*words, "sqrt"] if fits_square_roots(config) else words)


def objective_parameters(text: str) -> dict[str, str | bool]:
    """The parameters that a checked `objective=` line stands for."""
    name, options = _name_and_options(text)
    is_root = options.pop("sqrt", None) is not None
    return {"objective": name, "num_class": "1", "reg_sqrt": is_root, **options}


def _name_and_options(text: str) -> tuple[str, dict[str, str]]:
    name, *words = text.split() or ["custom"]
    return name, {key: value for key, _, value in (word.partition(":") for word in words)}


@lru_cache(maxsize=64)
def parse_objective(text: str) -> LinkFunction:
    """The link of an `objective=` line. Raises `InputError` for a line that LightGBM would not write."""
    name, options = _name_and_options(text)
    spec = OBJECTIVE_SPECS.get(name)
    if spec is None or not options.keys() <= {"sqrt", "sigmoid", "num_class"}:
        raise InputError(f"The model has the unknown objective {text!r}.")
    if "sqrt" in options and spec.reads("reg_sqrt"):
        return LinkFunction(Link.SIGNED_SQUARE)
    try:
        sigmoid = float(options.get("sigmoid", "") if spec.family is Family.LOGISTIC else 1)
    except ValueError:
        sigmoid = math.nan
    if not 0 < sigmoid < math.inf:
        raise InputError(f"The model's objective {text!r} needs a positive sigmoid.")
    return LinkFunction(spec.link, sigmoid)
