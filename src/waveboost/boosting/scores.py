"""One set's running scores."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise

import numpy as np

from waveboost.backends.interface.grown_trees import NO_SETS, GrownTree
from waveboost.backends.interface.growth_records import Update
from waveboost.backends.interface.records import LEAF, SPLIT
from waveboost.boosting.ensemble import Ensemble
from waveboost.boosting.history import STUMP, History
from waveboost.collectives.group import RankGroup, Result
from waveboost.data.ordering import arrange, restored
from waveboost.structs.arrays import Array
from waveboost.structs.payloads import VectorLeaves
from waveboost.structs.rows import Shard

_STUMP = GrownTree(np.zeros(0, SPLIT), np.zeros(1), np.zeros(1, LEAF), NO_SETS)


class Scores:
    """float64 [outputs][rows] on each rank's device. They follow the history only when read."""

    def __init__(self, shards: list[Shard], outputs: int, features: np.ndarray, group: RankGroup) -> None:
        self._group, self._shards, self._numbers = group, shards, range(len(shards))
        self._backends = backends = [rank.backend for rank in group.ranks]
        self.has_start = any(shard.targets.start_scores is not None for shard in shards)
        """Whether there are scores before any tree, from `init_score` or an earlier model."""
        self._adders = self._on_ranks(lambda at: backends[at].scoring.tree_adder(shards[at].rows, features))
        self.values = self._on_ranks(
            lambda at: backends[at].empty((outputs, shards[at].rows.count), np.float64)
        )
        self.applied = 0
        """How many of the history's changes the values hold."""
        self.restart()

    def _on_ranks(self, task: Callable[[int], Result]) -> list[Result]:
        return self._group.queue(task, self._numbers)

    def reserve(self, tree_bytes: int) -> None:
        self._group.queue(lambda adder: adder.reserve(tree_bytes), self._adders)

    def restart(self) -> None:
        """Go back to before the first change."""

        def restart(at: int) -> None:
            if (start := self._shards[at].targets.start_scores) is None:
                self._backends[at].clear(self.values[at])
            else:
                self._backends[at].write(self.values[at], start)
                arrange(self.values[at], self._shards[at].rows, self._backends[at])

        self._on_ranks(restart)
        self.applied = 0

    def follow(self, history: History) -> None:
        """Apply the changes that are new. Their trees must have been received."""

        def add(tree: GrownTree, output: int, update: Update, at: int) -> None:
            scores = self.values[at] if isinstance(tree.payload, VectorLeaves) else self.values[at][output]
            self._adders[at].add(tree, scores, update)

        for tree, output, update, _ in history.changes[self.applied :]:
            self._on_ranks(
                partial(add, _STUMP if tree == STUMP else history.trees.tree(tree), output, update)
            )
            self.applied += 1

    def current(self, ensemble: Ensemble) -> list[Array]:
        """The scores under all the changes so far."""
        if self.applied < len(ensemble.history.changes):
            ensemble.receive()
            self.follow(ensemble.history)
        return self.values

    def constant(self, constants: np.ndarray) -> list[Array]:
        """New arrays like the scores, with a constant for each output."""

        def fill(at: int) -> Array:
            values = self._backends[at].zeros(self.values[at].shape, np.float64)
            for output, constant in enumerate(constants.tolist()):
                self._adders[at].add(_STUMP, values[output], Update(1, constant, 0))
            return values

        return self._on_ranks(fill)

    def _in_table_order(self, parts: list[Array], at: int) -> Array:
        return restored(parts[at], self._shards[at].rows, self._backends[at])

    def read(self, shard: int, rows: slice) -> np.ndarray:
        """Some rows of one shard's values, on the host."""

        def read(at: int) -> list[np.ndarray]:
            lines = self._in_table_order(self.values, at) if at == shard else ()
            return [self._backends[at].download(line[rows]) for line in lines]

        return np.array(self._on_ranks(read)[shard])

    def joined(self, parts: list[Array], on_device: bool) -> Array:
        """Arrays like the scores side by side, on the host or on the first rank's device."""
        first, parts = self._backends[0], self._on_ranks(partial(self._in_table_order, parts))
        if len(parts) == 1 or self._shards[0].is_replicated:
            return parts[0] if on_device else first.download(parts[0])
        if not (on_device and self._group.ranks[0].collective.has_device_links):
            host = np.concatenate(self._on_ranks(lambda at: self._backends[at].download(parts[at])), axis=1)
            return first.upload(host) if on_device else host
        self._group.queue(lambda backend: backend.wait(), self._backends)
        edges = np.cumsum([0, *(part.shape[1] for part in parts)]).tolist()
        whole = first.empty((len(parts[0]), edges[-1]), np.float64)
        for part, (start, stop) in zip(parts, pairwise(edges), strict=True):
            for target, source in zip(whole, part, strict=True):
                first.copy(target[start:stop], source)
        return whole
