"""The names that programs import from `lightgbm.basic`."""

from waveboost.booster import Booster
from waveboost.dataset import Dataset, Sequence
from waveboost.errors import LightGBMError
from waveboost.structs.evaluation import EvalResult
from waveboost.utils.log import register_logger

__all__ = [
    "Booster",
    "Dataset",
    "EvalResult",
    "LGBMDeprecationWarning",
    "LightGBMError",
    "Sequence",
    "register_logger",
]


class LGBMDeprecationWarning(FutureWarning):
    """Programs name this category in their warning filters."""
