"""Rounding the back ends' exact sums, once all ranks' are added up."""

import math
from operator import lshift

import numpy as np

from waveboost.backends import Backend
from waveboost.collectives.base import Collective
from waveboost.structs.arrays import Array
from waveboost.structs.losses import SUM_WIDTH, carried

_ONE = 2**1074


def round_sums(sums: np.ndarray, collective: Collective) -> list[float]:
    """The nearest doubles to the totals over the ranks of the host's exact sums [sums][`SUM_WIDTH`]."""
    return rounded(collective.reduce_host(carried(sums)))


def reduce_sums(sums: Array, backend: Backend, collective: Collective) -> Array:
    """Replace a device's exact sums with their totals over the ranks, without waiting for it."""
    if collective.size > 1:
        backend.targets.carry_digits(sums)
        collective.reduce(sums)
    return sums


def download_sums(totals: Array, backend: Backend) -> list[float]:
    """The nearest doubles to a device's exact sums."""
    return rounded(backend.download(totals))


def rounded(totals: np.ndarray) -> list[float]:
    """The nearest doubles to the host's exact sums."""
    sums = totals.reshape(-1, SUM_WIDTH)
    places = np.flatnonzero(sums[:, :-2].any(axis=0))
    shifts = (32 * places).tolist()
    return [
        _round(sum(map(lshift, digits, shifts)), *infinities)
        for digits, infinities in zip(sums[:, places].tolist(), sums[:, -2:].tolist(), strict=True)
    ]


def _round(whole: int, above: int, below: int) -> float:
    if above or below:
        return math.nan if above and below else math.inf if above else -math.inf
    try:
        return whole / _ONE
    except OverflowError:
        return math.inf if whole > 0 else -math.inf
