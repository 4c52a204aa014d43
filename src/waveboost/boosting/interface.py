"""What the public API needs from a training run, on one rank or on several threads."""

from typing import Protocol

import numpy as np

from waveboost.metrics.base import MetricValue
from waveboost.model.tree import Tree
from waveboost.parameters import Config
from waveboost.structs.arrays import Array


class Training(Protocol):
    """Sets are numbered: 0 is the training set, and validation sets follow in the order they were added."""

    def update(self, gradients: Array | None = None, hessians: Array | None = None) -> bool:
        """Boost one round, and return whether no tree could split. Then only an empty model gains trees.

        A custom objective passes host or device arrays [trees a round][rows] of this process's rows.
        """

    def rollback(self) -> None:
        """Take back the last round that added trees."""

    def reconfigure(self, config: Config) -> None:
        """Use other parameters from the next round on."""

    def evaluate(self, set_number: int) -> list[MetricValue]: ...

    def scores(self, set_number: int, on_device: bool = False) -> Array:
        """Raw float64 scores [trees a round][rows] of this process's rows."""

    def scores_to_fit(self, on_device: bool = False) -> Array:
        """The training scores that the next round's gradients start from: DART leaves out its drops."""

    def round_count(self) -> int:
        """The rounds that added trees. Cheap, unlike `trees`."""

    def trees(self) -> list[Tree]:
        """This run's trees, round by round."""

    def snapshot(self) -> dict[str, np.ndarray]:
        """What `restore` needs. It is the same on every rank, and holds nothing about rows."""

    def restore(self, snapshot: dict[str, np.ndarray]) -> None:
        """Bring a run that has not started to where the snapshot's was, bit for bit, on any sharding."""

    def close(self) -> None:
        """Give back the run's memory and threads."""
