"""What the boosting loop needs from a loss."""

from abc import ABC, abstractmethod

import numpy as np

from waveboost.structs.arrays import Array


class Objective(ABC):
    """A loss bound to one rank's training rows. It knows nothing about trees.

    Scores are float64 [trees a round][rows], in the back end's memory.
    """

    renews_leaves = False
    writer: object = None
    """The back end's function, if `write_gradients` does nothing but call it."""

    @abstractmethod
    def start_scores(self) -> np.ndarray:
        """The best constant for each tree of a round, from the rows of all ranks."""

    @abstractmethod
    def write_gradients(self, scores: Array, gradients: Array, round_number: int) -> None:
        """Fill float32 [trees a round][rows][gradient, hessian], with the row weights applied."""

    def renew_leaves(self, scores: Array, leaves: Array, values: Array) -> None:
        """Replace a new tree's float64 leaf values, before shrinkage, where the leaf has rows.

        `scores` are that tree's alone, and `leaves` holds each row's int32 leaf, negative if out of the bag.
        """
        raise NotImplementedError
