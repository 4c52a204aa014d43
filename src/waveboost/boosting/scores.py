"""One set's running scores."""

import numpy as np

from waveboost.backends import Backend
from waveboost.backends.interface.growth import GrownTree
from waveboost.backends.interface.records import LEAF, SPLIT
from waveboost.boosting.history import STUMP, History
from waveboost.structs.rows import Shard

_STUMP = GrownTree(np.zeros(0, SPLIT), np.zeros(1), np.zeros(1, LEAF), np.zeros((0, 0), np.uint32))


class Scores:
    """Follows a history only when asked, so a set that nobody evaluates costs nothing."""

    def __init__(self, shard: Shard, outputs: int, features: np.ndarray, backend: Backend) -> None:
        self._backend = backend
        self._start = shard.targets.start_scores
        self.adder = backend.operations("scoring").TreeAdder(backend, shard.rows, features)
        self.values = backend.empty((outputs, shard.rows.count), np.float64)
        self.applied = 0
        """How many of the history's changes the values hold."""
        self.restart()

    def restart(self) -> None:
        if self._start is None:
            self._backend.clear(self.values)
        else:
            self._backend.write(self.values, self._start)
        self.applied = 0

    def follow(self, history: History) -> None:
        for tree, output, update in history.changes[self.applied :]:
            self.adder.add(_STUMP if tree == STUMP else history.trees[tree], self.values[output], update)
            self.applied += 1
