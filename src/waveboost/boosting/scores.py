"""One set's running scores."""

import numpy as np

from waveboost.backends import Backend
from waveboost.backends.interface.growth_records import GrownTree, Update
from waveboost.backends.interface.records import LEAF, SPLIT
from waveboost.boosting.ensemble import Ensemble
from waveboost.boosting.history import STUMP, History
from waveboost.structs.arrays import Array
from waveboost.structs.rows import Shard

_STUMP = GrownTree(np.zeros(0, SPLIT), np.zeros(1), np.zeros(1, LEAF), np.zeros((0, 0), np.uint32))


class Scores:
    """float64 [trees a round][rows] on the device. They follow the history only when they are read."""

    def __init__(self, shard: Shard, outputs: int, features: np.ndarray, backend: Backend) -> None:
        self._backend = backend
        self.start = shard.targets.start_scores
        """The host scores before any tree, from `init_score` or an earlier model."""
        self.adder = backend.scoring.tree_adder(shard.rows, features)
        self.values = backend.empty((outputs, shard.rows.count), np.float64)
        self.applied = 0
        """How many of the history's changes the values hold."""
        self.restart()

    def restart(self) -> None:
        """Go back to before the first change."""
        if self.start is None:
            self._backend.clear(self.values)
        else:
            self._backend.write(self.values, self.start)
        self.applied = 0

    def follow(self, history: History) -> None:
        """Apply the changes that are new. Their trees must have been received."""
        for tree, output, update in history.changes[self.applied :]:
            self.adder.add(_STUMP if tree == STUMP else history.trees[tree], self.values[output], update)
            self.applied += 1

    def current(self, ensemble: Ensemble) -> Array:
        """The scores under all the changes so far."""
        if self.applied < len(ensemble.history.changes):
            ensemble.receive()
            self.follow(ensemble.history)
        return self.values

    def constant(self, constants: np.ndarray) -> Array:
        """A new array like the scores, with a constant for each tree of a round."""
        values = self._backend.zeros(self.values.shape, np.float64)
        for output, constant in enumerate(constants.tolist()):
            self.adder.add(_STUMP, values[output], Update(1, constant, 0))
        return values
