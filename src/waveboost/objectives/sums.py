"""Rounding the back ends' exact sums, once all ranks' are added up."""

import math

import numpy as np

from waveboost.collectives.base import Collective
from waveboost.structs.losses import SUM_DIGITS

_ONE = 2**1074


def round_sums(sums: np.ndarray, collective: Collective) -> list[float]:
    """The nearest doubles to the totals over the ranks of exact sums [sums][`SUM_WIDTH`]."""
    # One round of carries leaves room in each digit for the rows of any number of ranks.
    carried = sums.copy()
    carried[:, : SUM_DIGITS - 1] &= 0xFFFFFFFF
    carried[:, 1:SUM_DIGITS] += sums[:, : SUM_DIGITS - 1] >> 32
    return [_round(total) for total in collective.reduce_host(carried).tolist()]


def _round(total: list[int]) -> float:
    *digits, above, below = total
    if above or below:
        return math.nan if above and below else math.inf if above else -math.inf
    whole = sum(digit << 32 * place for place, digit in enumerate(digits) if digit)
    try:
        return whole / _ONE
    except OverflowError:
        return math.inf if whole > 0 else -math.inf
