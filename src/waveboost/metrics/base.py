"""What the boosting loop needs from a metric."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from waveboost.structs.arrays import Array


class MetricValue(NamedTuple):
    """One number that a metric reports."""

    name: str
    value: float
    higher_is_better: bool


class Metric(ABC):
    """A metric bound to one rank's rows of one set."""

    @abstractmethod
    def measure(self, scores: Array) -> list[MetricValue]:
        """From raw float64 scores [trees a round][rows]. Every rank gets the same bits, for all rows."""
