"""Undoing a round or a rollback that an error or Ctrl-C cut short."""

from copy import copy
from dataclasses import replace
from typing import Self

from waveboost.boosting.ensemble import Ensemble
from waveboost.boosting.history import RoundRecord
from waveboost.growth.export import TreeExporter

_Originals = dict[int, tuple[RoundRecord, float]]
"""By round: the record, with the shrinkage that it had before it was changed or removed."""


class JournaledEnsemble(Ensemble):
    """An `Ensemble` that can give its state at the last `commit`. Its history mostly just grows."""

    def __init__(self, exporter: TreeExporter, earlier_rounds: int) -> None:
        super().__init__(exporter, earlier_rounds)
        self.commit()

    def commit(self) -> None:
        """One assignment, which nothing can cut short."""
        history = self.history
        originals: _Originals = {}
        self._committed = len(history.rounds), len(history.changes), history.attempts, originals

    @property
    def committed_rounds(self) -> int:
        return self._committed[0]

    def _keep_original(self, number: int) -> None:
        record = self.history.rounds[number]
        self._committed[-1].setdefault(number, (record, record.shrinkage))

    def rescale_round(self, number: int, factor: float) -> None:
        self._keep_original(number)
        super().rescale_round(number, factor)

    def pop_round(self) -> RoundRecord:
        self._keep_original(len(self.history.rounds) - 1)
        return super().pop_round()

    def as_committed(self) -> Self:
        """A copy without what came after the commit, except for trees to which no round refers."""
        self.receive()
        round_count, change_count, attempts, originals = self._committed
        records = dict(enumerate(self.history.rounds))
        for number, (record, shrinkage) in originals.items():
            records[number] = replace(record, shrinkage=shrinkage)
        rounds = [records[number] for number in range(round_count)]
        changes = self.history.changes[:change_count]
        ensemble = copy(self)
        ensemble.history = replace(self.history, rounds=rounds, changes=changes, attempts=attempts)
        ensemble._exported = []
        ensemble.commit()
        return ensemble
