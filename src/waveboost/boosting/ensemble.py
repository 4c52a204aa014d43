"""The trees of a run on the host."""

from waveboost.boosting.history import History, RoundRecord
from waveboost.growth.export import TreeExporter
from waveboost.growth.grower import Grower
from waveboost.model.tree import Tree
from waveboost.structs.rows import BinLayout


class Ensemble:
    """A run's `History`, kept up with the device, and its trees in the model's form."""

    def __init__(self, layout: BinLayout, earlier_rounds: int) -> None:
        self.history = History(attempts=earlier_rounds)  # So that the draws of those are not repeated.
        self._exporter = TreeExporter(layout)
        self._exported: dict[int, list[Tree]] = {}
        """By round, as far as they are up to date."""
        self._in_flight: Grower | None = None
        """The grower whose last batch has not been received."""

    def expect_batch(self, grower: Grower) -> None:
        """Note that trees are on their way. Waiting for them now would leave the device idle."""
        self._in_flight = grower

    def receive(self) -> None:
        """Wait for the trees that are on their way, and add them to the history."""
        if self._in_flight is not None:
            self.history.trees += self._in_flight.builder.receive_trees()
            self._in_flight = None

    def receive_and_export(self) -> None:
        """Also put the last round in the model's form, which is best done while the device grows the next."""
        self.receive()
        if self.history.rounds:
            self.export_round(len(self.history.rounds) - 1)

    @property
    def next_tree(self) -> int:
        """The number that the next grown tree will have in the history."""
        return len(self.history.trees) + (self._in_flight.spec.batch if self._in_flight else 0)

    def rescale_round(self, number: int, factor: float) -> None:
        record = self.history.rounds[number]
        record.shrinkage, record.offsets = record.shrinkage * factor, record.offsets * factor
        self._exported.pop(number, None)

    def pop_round(self) -> RoundRecord:
        """Take the last round out of the model. The scores still hold it."""
        record = self.history.rounds.pop()
        self._exported.pop(len(self.history.rounds), None)
        self.history.attempts -= 1
        return record

    def export_round(self, number: int) -> list[Tree]:
        if number not in self._exported:
            record, grown = self.history.rounds[number], self.history.trees
            self._exported[number] = [
                self._exporter.export(grown[record.first_tree + output], record.shrinkage, offset)
                for output, offset in enumerate(record.offsets.tolist())
            ]
        return self._exported[number]

    def trees(self) -> list[Tree]:
        self.receive()
        return [tree for number in range(len(self.history.rounds)) for tree in self.export_round(number)]

    def close(self) -> None:
        """Let go of the device's memory, without waiting for it."""
        self._in_flight = None
