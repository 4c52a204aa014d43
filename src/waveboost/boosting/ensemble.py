"""The trees of a run on the host."""

from collections.abc import Sequence

from waveboost.backends.interface.growth_records import GrownTree
from waveboost.boosting.history import History, RoundRecord
from waveboost.growth.export import TreeExporter
from waveboost.growth.grower import Grower
from waveboost.model.tree import Tree
from waveboost.model.vectors import trees_of_outputs
from waveboost.structs.rows import BinLayout

_EXPORT_TREES, _EXPORT_LEAVES = 4, 500
"""Trees are exported once this many wait. More would take longer than a GPU has work for."""
_EXPORT_LEAVES_AHEAD = 8192
"""Likewise for a device that has blocks of rounds to work on."""


class Ensemble:
    """A run's `History`, kept up with the device, and its trees in the model's form."""

    def __init__(self, layout: BinLayout, earlier_rounds: int) -> None:
        self.history = History(attempts=earlier_rounds)  # So that the draws of those are not repeated.
        self._exporter = TreeExporter(layout)
        self._exported: dict[int, list[Tree]] = {}
        """By round, as far as they are up to date."""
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
            self.add_trees(self._in_flight.builder.receive_trees())
            self._in_flight = None

    def add_trees(self, trees: list[GrownTree]) -> None:
        self.history.trees += trees

    def export_and_receive(self, rounds_ahead: int = 0) -> None:
        """Before `receive`, put recent rounds in the model's form, which costs nothing while a GPU works.

        For modes that leave old trees alone, where the rounds that are not yet exported are the last ones.
        While a device runs through `rounds_ahead` by itself, batches are large, and shrink toward the end.
        """
        rounds = self.history.rounds
        waiting = range(len(self._exported), len(rounds) - (self._in_flight is not None))
        if self.exports_early and waiting:
            outputs = len(rounds[-1].offsets)
            most_trees, most_leaves = (
                (rounds_ahead * outputs, _EXPORT_LEAVES_AHEAD)
                if rounds_ahead
                else (_EXPORT_TREES, _EXPORT_LEAVES)
            )
            trees = len(waiting) * outputs
            if trees >= most_trees or trees * len(self.history.trees[-1].values) >= most_leaves:
                self._export(waiting)
        self.receive()  # Last, since until then the device has two batches to work on.

    @property
    def next_tree(self) -> int:
        """The number that the next grown tree will have in the history."""
        return len(self.history.trees) + (self._in_flight.spec.batch if self._in_flight else 0)

    def rescale_round(self, number: int, factor: float) -> None:
        """Scale a round's trees, but not the start score that the first round holds."""
        self.history.rounds[number].shrinkage *= factor
        self._exported.pop(number, None)

    def pop_round(self) -> RoundRecord:
        """Take the last round out of the model. The scores still hold it."""
        record = self.history.rounds.pop()
        self._exported.pop(len(self.history.rounds), None)
        self.history.attempts -= 1
        return record

    def _export(self, numbers: Sequence[int]) -> None:
        records = [self.history.rounds[number] for number in numbers]
        outputs, tree_count = len(records[0].offsets), records[0].tree_count
        grown = [tree for record in records for tree in self.history.trees_of(record)]
        shrinkages = [record.shrinkage for record in records for _ in range(tree_count)]
        if tree_count == outputs:
            offsets = [offset for record in records for offset in record.offsets.tolist()]
            trees = self._exporter.export(grown, shrinkages, offsets)
        else:
            pairs = zip(self._exporter.export(grown, shrinkages, [0] * len(grown)), records, strict=True)
            trees = [one for tree, record in pairs for one in trees_of_outputs(tree, record.offsets)]
        self._exported |= {
            number: trees[at * outputs : (at + 1) * outputs] for at, number in enumerate(numbers)
        }

    def trees(self) -> list[Tree]:
        self.receive()
        numbers = range(len(self.history.rounds))
        if waiting := [number for number in numbers if number not in self._exported]:
            self._export(waiting)
        return [tree for number in numbers for tree in self._exported[number]]

    def close(self) -> None:
        """Let go of the device's memory, without waiting for it."""
        self._in_flight = None
