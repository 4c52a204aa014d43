"""The trees of a run on the host."""

from collections.abc import Iterator, Sequence

from waveboost.boosting.history import History, RoundRecord
from waveboost.growth.export import TreeExporter
from waveboost.growth.grower import Grower
from waveboost.model.stacked import joined_trees
from waveboost.model.tree import Tree
from waveboost.model.vectors import trees_of_outputs

_EXPORT_TREES, _EXPORT_LEAVES = 4, 500
"""Trees are exported once this many wait. More would take longer than a GPU has work for."""
_BATCH_LEAVES = 8192
"""More at once would save no time, and take much memory for their categories."""


class Ensemble:
    """A run's `History`, kept up with the device, and its trees in the model's form."""

    def __init__(self, exporter: TreeExporter, earlier_rounds: int) -> None:
        self.history = History(attempts=earlier_rounds)  # So that the draws of those are not repeated.
        self._exporter = exporter
        self._exported: list[tuple[range, Sequence[Tree]]] = []
        """Runs of rounds from the first on, as far as they are up to date, with their trees."""
        self.exports_early = True
        """Whether to export trees while the device works, and not only when they are asked for."""
        self._in_flight: Grower | None = None
        """The grower whose last batch has not been received."""

    def expect_batch(self, grower: Grower) -> None:
        """Note that trees are on their way. Waiting for them now would leave the device idle."""
        self._in_flight = grower

    def receive(self) -> None:
        """Wait for the trees that are on their way, and add them to the history."""
        if self._in_flight is not None:
            self.history.trees.add(self._in_flight.builder.receive_trees())
            self._in_flight = None

    def export_and_receive(self, rounds_ahead: int = 0) -> None:
        """Export recent rounds, which costs nothing while a GPU works, and then `receive`."""
        waiting = range(self._exported_rounds, len(self.history.rounds) - (self._in_flight is not None))
        if self.exports_early and waiting and self._is_worth_exporting(len(waiting), rounds_ahead):
            self._export(waiting)
        self.receive()  # Last, since until then the device has two batches to work on.

    def _is_worth_exporting(self, rounds: int, rounds_ahead: int) -> bool:
        """While a device runs through `rounds_ahead` alone, batches are large, and shrink toward the end."""
        trees = rounds * len(self.history.rounds[-1].offsets)
        leaves = trees * (self.history.trees.split_counts[-1] + 1)
        if rounds_ahead:
            return rounds >= rounds_ahead or leaves >= _BATCH_LEAVES
        return trees >= _EXPORT_TREES or leaves >= _EXPORT_LEAVES

    @property
    def next_tree(self) -> int:
        """The number that the next grown tree will have in the history."""
        return len(self.history.trees) + (self._in_flight.spec.batch if self._in_flight else 0)

    def rescale_round(self, number: int, factor: float) -> None:
        """Scale a round's trees, but not the start score that the first round holds."""
        self.history.rounds[number].shrinkage *= factor
        self._forget_exports(number)

    def pop_round(self) -> RoundRecord:
        """Take the last round out of the model. The scores still hold it."""
        record = self.history.rounds.pop()
        self._forget_exports(len(self.history.rounds))
        self.history.attempts -= 1
        return record

    @property
    def _exported_rounds(self) -> int:
        return self._exported[-1][0].stop if self._exported else 0

    def _forget_exports(self, first_round: int) -> None:
        while self._exported_rounds > first_round:
            self._exported.pop()

    def _export(self, numbers: range) -> None:
        records = self.history.rounds[numbers.start : numbers.stop]
        outputs, tree_count = len(records[0].offsets), records[0].tree_count
        grown = self.history.trees_of(*records)
        shrinkages = [record.shrinkage for record in records for _ in range(tree_count)]
        if tree_count == outputs:
            offsets = [offset for record in records for offset in record.offsets.tolist()]
            trees = self._exporter.export(grown, shrinkages, offsets)
        else:
            pairs = zip(self._exporter.export(grown, shrinkages, [0] * len(grown)), records, strict=True)
            trees = [one for tree, record in pairs for one in trees_of_outputs(tree, record.offsets)]
        self._exported.append((numbers, trees))

    def trees(self) -> Sequence[Tree]:
        self.receive()
        for batch in self._batches(range(self._exported_rounds, len(self.history.rounds))):
            self._export(batch)
        return joined_trees([trees for _, trees in self._exported])

    def _batches(self, numbers: range) -> Iterator[range]:
        """Runs of these rounds, with about `_BATCH_LEAVES` leaves in each."""
        history, start, leaves = self.history, 0, 0
        for end, number in enumerate(numbers, 1):
            first, count = history.rounds[number].first_tree, history.rounds[number].tree_count
            leaves += sum(history.trees.split_counts[first : first + count]) + count
            if leaves >= _BATCH_LEAVES or end == len(numbers):
                yield numbers[start:end]
                start, leaves = end, 0

    def close(self) -> None:
        """Let go of the device's memory, without waiting for it."""
        self._in_flight = None
