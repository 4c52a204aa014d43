"""The sets of numbers that objectives and metrics accept as labels and weights."""

import math
from typing import NamedTuple

from waveboost.structs.losses import ValueRange


class Domain(NamedTuple):
    """The numbers that an objective or a metric can take."""

    description: str
    lowest: float = -math.inf
    highest: float = math.inf
    whole: bool = False

    def admits(self, value_range: ValueRange) -> bool:
        return (
            self.lowest <= value_range.lowest
            and value_range.highest <= self.highest
            and value_range.whole >= self.whole
        )


# Gradients are float32.
MODERATE = Domain("between -1e38 and 1e38", -1e38, 1e38)

NOT_NEGATIVE = Domain("from 0 to 1e38", 0, 1e38)

POSITIVE = Domain("above 0", math.ulp(0))

PROBABILITIES = Domain("from 0 to 1", 0, 1)

ZERO_OR_ONE = Domain("that are 0 or 1", 0, 1, whole=True)


def whole_numbers_below(count: int, reason: str) -> Domain:
    return Domain(f"that are whole numbers from 0 to {count - 1} ({reason})", 0, count - 1, whole=True)


def class_numbers(count: int) -> Domain:
    return whole_numbers_below(count, f"num_class is {count}")
