"""The boosting loop."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from waveboost.boosting.history import History
from waveboost.boosting.journal import JournaledEnsemble
from waveboost.boosting.learner import Learner
from waveboost.boosting.modes import MODES
from waveboost.boosting.run_ahead import MeasuredSet, RunAhead
from waveboost.boosting.scores import Scores
from waveboost.boosting.snapshots import Snapshot, restore_history, take_snapshot
from waveboost.collectives.group import RankGroup
from waveboost.errors import LightGBMError
from waveboost.growth.export import TreeExporter
from waveboost.growth.spec import feature_table
from waveboost.metrics import create_metrics
from waveboost.metrics.base import Metric, MetricValue
from waveboost.model.tree import Tree
from waveboost.objectives.sums import download_sums
from waveboost.parameters import Config
from waveboost.structs.arrays import Array
from waveboost.structs.rows import Shard


@dataclass
class _ScoredSet:
    """A training or validation set, with its running scores."""

    shards: list[Shard]
    scores: Scores
    metrics: list[list[Metric]] | None = None
    """Each rank's. Bound when first needed, since most runs never evaluate their training set."""


_TRIAL_ROUNDS = 2
"""Before the device runs ahead, these show what the caller does between rounds."""


@dataclass
class _Outlook:
    """The rounds that a caller means to boost, as long as it has only boosted and evaluated."""

    numbers: range
    measured: set[int] = field(default_factory=set)
    """The sets that it has evaluated."""


class Trainer:
    """Boosts on a process's ranks, inside their group's `working()`. Sets have one shard for each rank.

    A `Learner` grows each round's trees, a `BoostingMode` says how they join the `Ensemble`, and each set's
    `Scores` follow that. `earlier_rounds` are those of a model that it continues, whose scores the shards
    hold.

    An error or Ctrl-C can end a call at any point. So a call runs between `_begin` and `_end`, and if the
    next finds that it never ended, the history goes back to its last commit and the rest is built anew.
    Rounds that the device has run ahead are dropped in the same way, if a call cannot use them.
    """

    def __init__(
        self, config: Config, shards: list[Shard], group: RankGroup, earlier_rounds: int = 0
    ) -> None:
        self._config, self._group = config, group
        self._features = feature_table(shards[0].rows.layout)
        self._ensemble = JournaledEnsemble(
            TreeExporter(shards[0].rows.layout, self._features), earlier_rounds
        )
        self._sets = [self._scored(shards)]
        self._build_learner()
        self._best_constants = self._find_best_constants()
        self._build_mode()
        self._continues = earlier_rounds > 0
        self._is_unfinished = False
        self._ahead: RunAhead | None = None
        self._outlook: _Outlook | None = None
        self._barrier()

    def _barrier(self) -> None:
        self._group.each(lambda rank: rank.collective.barrier(), self._group.ranks)

    def _scored(self, shards: list[Shard]) -> _ScoredSet:
        return _ScoredSet(shards, Scores(shards, self._config.outputs, self._features, self._group))

    def _build_learner(self) -> None:
        fits_last_scores = MODES[self._config.boosting].fits_last_scores
        self._learner = Learner(
            self._config, self._sets[0].shards, self._features, self._group, fits_last_scores
        )
        for scored in self._sets:
            scored.scores.reserve(self._learner.grower.spec.grown_type.itemsize)

    def _build_mode(self) -> None:
        config = self._config
        start = self._best_constants if config.boost_from_average else np.zeros(config.outputs)
        self._mode = MODES[config.boosting](self._ensemble, self._sets[0].scores, start)
        self._is_in_round = False

    def _rebuild_learner(self) -> None:
        self._ensemble.receive()
        self._group.queue(lambda rank: rank.backend.wait(), self._group.ranks)
        vars(self).pop("_learner", None)  # There may be no room for two.
        self._build_learner()
        for scored in self._sets:
            scored.metrics = None
        self._barrier()

    def _find_best_constants(self) -> np.ndarray:
        if self._sets[0].scores.has_start:
            return np.zeros(self._config.outputs)
        return self._learner.start_scores()

    def _begin(self, is_expected: bool = False) -> None:
        """An expected call is one that the device could have run ahead of."""
        self._is_unfinished |= self._ahead is not None and self._ahead.has_rounds
        self._ahead = None
        if self._is_unfinished or not is_expected:
            self._outlook = None
        if self._is_unfinished:
            self._recover()
        self._is_unfinished = True

    def _end(self) -> None:
        self._is_unfinished = False

    def _recover(self) -> None:
        self._ensemble = self._ensemble.as_committed()
        self._rebuild_learner()
        self._build_mode()
        for scored in self._sets:
            scored.scores.restart()

    def _whole_ensemble(self) -> JournaledEnsemble:
        """For reading the trees, which must work even where the ranks can no longer recover."""
        return self._ensemble.as_committed() if self._is_unfinished else self._ensemble

    def add_validation(self, shards: list[Shard]) -> None:
        self._begin()
        scored = self._scored(shards)
        scored.scores.reserve(self._learner.grower.spec.grown_type.itemsize)
        self._bind_metrics(scored)
        self._sets.append(scored)
        self._end()

    def keep_sets(self, count: int) -> None:
        del self._sets[count:]

    def _bind_metrics(self, scored: _ScoredSet) -> list[list[Metric]]:
        def bind(at: int) -> list[Metric]:
            shard, rank = scored.shards[at], self._group.ranks[at]
            return create_metrics(self._config, shard, rank.backend, rank.collective.over(shard))

        if scored.metrics is None:
            scored.metrics = self._group.each(bind, range(len(scored.shards)))
            self._barrier()
        return scored.metrics

    def reconfigure(self, config: Config) -> None:
        self._begin()
        earlier, self._config = self._config, config
        try:
            if replace(config, learning_rate=earlier.learning_rate) != earlier:
                self._rebuild_learner()
        except BaseException:
            self._config = earlier
            raise
        self._end()

    def expect_rounds(self, count: int, measured: set[int] | None = None) -> None:
        """Allow the device to run up to this many rounds ahead of the calls of `update`.

        It starts at once if the caller will do nothing between them but evaluate the `measured` sets, however
        few. None means that this is not known, and then trial rounds find out.
        """
        first = self._ensemble.history.attempts
        self._outlook = _Outlook(range(first, first + count))
        if measured is not None and count:
            self._start_ahead(self._outlook.numbers, measured)
            if self._ahead:
                self._ahead.queue_blocks()

    def postpone_export(self) -> None:
        """Put no tree in the model's form before `trees` is called, which it may never be."""
        self._ensemble.exports_early = False

    def _may_run_ahead(self) -> bool:
        """Starts to, once the trial rounds are over."""
        if self._is_unfinished:
            return False
        outlook, history = self._outlook, self._ensemble.history
        if outlook and history.attempts in outlook.numbers[_TRIAL_ROUNDS:]:
            self._start_ahead(range(history.attempts, outlook.numbers.stop), outlook.measured)
        return self._ahead is not None and self._ahead.has_rounds

    def _start_ahead(self, numbers: range, measured: set[int]) -> None:
        self._begin()
        self._ahead = self._run_ahead(numbers, measured)
        self._end()

    def _run_ahead(self, numbers: range, measured: set[int]) -> RunAhead | None:
        grower, ensemble = self._learner.grower, self._ensemble
        needs_host = self._learner.learns_biases or not self._mode.fits_last_scores
        backlog = None if needs_host else grower.backlog()
        if backlog is None or backlog.block_size * grower.spec.batch < self._config.trees_per_round:
            return None
        ensemble.receive()
        self._enter_round()
        sets = {
            number: MeasuredSet(
                scored.shards[0].rows, scored.scores.current(ensemble)[0], self._bind_metrics(scored)[0]
            )
            for number, scored in enumerate(self._sets)
            if number in measured
        }
        [scores], (rank, is_written) = self._mode.scores_to_fit(), self._learner.hand_over(ensemble.history)
        if rank.rank.backend.waits_for_turns():
            self.postpone_export()  # The host has no time to spare, and large batches cost least.
        return RunAhead(self._config, rank, backlog, scores, sets, numbers, is_written)

    @property
    def has_next_round(self) -> bool:
        """Whether `update` needs no device."""
        return self._ahead is not None and self._ahead.is_received and not self._is_unfinished

    def known_values(self, set_number: int) -> list[MetricValue] | None:
        """What `evaluate` would give, if that needs no device."""
        return None if self._ahead is None or self._is_unfinished else self._ahead.values.get(set_number)

    def _take_round(self) -> bool:
        ahead, ensemble, first_tree = self._ahead, self._ensemble, self._ensemble.next_tree
        assert ahead is not None
        self._is_unfinished = True
        if not ahead.is_received:
            ahead.receive(meanwhile=ensemble.export_and_receive)
        block, chosen = ahead.take_round()
        any_split = any(block.split_counts[chosen])
        if not (any_split or ensemble.history.rounds or self._continues):
            count = len(ahead.numbers)
            del ahead  # There may be no room for its workspace beside the next.
            return self._start_again(count)
        ensemble.history.trees.add(block, chosen)
        if any_split:
            self._mode.add_round(self._config, first_tree)
            for number in ahead.values:
                self._sets[number].scores.applied = len(ensemble.history.changes)
        ensemble.history.attempts += 1
        self._commit()
        return not any_split

    def _start_again(self, count: int) -> bool:
        """Drop the queued rounds after a first one without a split: the model may need other constants."""
        self._begin()
        self._end()
        self.expect_rounds(count)
        return self.update()

    def _begin_round(self, is_expected: bool = False) -> None:
        """A custom objective begins a round early, when it asks for the scores to fit."""
        self._begin(is_expected)
        self._enter_round()

    def _enter_round(self) -> None:
        if not self._is_in_round:
            self._is_in_round = True
            self._mode.begin_round(self._config)

    def update(self, gradients: Array | None = None, hessians: Array | None = None) -> bool:
        if gradients is None and self._may_run_ahead():
            return self._take_round()
        self._begin_round(is_expected=gradients is None)
        ensemble, history, first_tree = self._ensemble, self._ensemble.history, self._ensemble.next_tree
        given = None if gradients is None or hessians is None else (gradients, hessians)
        try:
            any_split = self._learner.fit_round(
                self._config, self._mode, ensemble, self._sets[0].scores, given
            )
        except KeyboardInterrupt:
            with suppress(LightGBMError):  # Ending the run would cut short the last round's trees.
                ensemble.receive()
            raise
        if any_split:
            self._mode.add_round(self._config, first_tree)
        elif history.rounds or self._continues:
            self._mode.cancel_round()
        else:  # The model is one constant, which should not be an arbitrary zero.
            self._mode.restart_from(self._best_constants)
            self._mode.add_round(self._config, first_tree)
        history.attempts += 1
        if any_split:
            self._learner.note_added(self._config, history)
        self._commit()
        return not any_split

    def _commit(self) -> None:
        self._ensemble.commit()
        self._is_in_round = self._is_unfinished = False

    def rollback(self) -> None:
        if self.round_count():
            self._begin()
            self._mode.cancel_round()
            self._mode.remove_last_round()
            self._commit()

    def evaluate(self, set_number: int) -> list[MetricValue]:
        self._begin(is_expected=True)
        if self._outlook:
            self._outlook.measured.add(set_number)
        scored = self._sets[set_number]
        scores, by_rank = scored.scores.current(self._ensemble), self._bind_metrics(scored)
        values = [value for alike in zip(*by_rank, strict=True) for value in self._measure(alike, scores)]
        self._end()
        return values

    def _measure(self, metrics: Sequence[Metric], scores: list[Array]) -> list[MetricValue]:
        """One metric, of which every rank has its own instance."""
        on_ranks = self._group.queue if metrics[0].only_queues else self._group.each
        totals = on_ranks(lambda at: metrics[at].accumulate(scores[at]), range(len(metrics)))[0]
        return metrics[0].values(download_sums(totals, self._group.ranks[0].backend))

    def scores(self, set_number: int, on_device: bool = False) -> Array:
        self._begin()
        scores = self._sets[set_number].scores
        parts = scores.current(self._ensemble)
        self._end()
        return scores.joined(parts, on_device)

    def scores_after(self, set_number: int, rounds: int) -> Array:
        ensemble = self._whole_ensemble()
        ensemble.receive()
        records, replay = ensemble.history.rounds[:rounds], History(ensemble.history.trees)
        for record in records:
            replay.add_multiple(record, 1 / len(records) if self._mode.averages else 1)
        scores = self._scored(self._sets[set_number].shards).scores
        scores.follow(replay)
        return scores.joined(scores.values, on_device=False)

    def training_scores(self, shard: int, rows: slice) -> np.ndarray:
        self._begin()
        self._sets[0].scores.current(self._ensemble)
        self._end()
        return self._sets[0].scores.read(shard, rows)

    def scores_to_fit(self, on_device: bool = False) -> Array:
        self._begin_round()
        parts = self._mode.scores_to_fit()
        self._end()
        return self._sets[0].scores.joined(parts, on_device)

    @property
    def shards(self) -> list[list[Shard]]:
        """By set, and then by rank."""
        return [scored.shards for scored in self._sets]

    @property
    def history(self) -> History:
        """Its last round's trees may be missing until `receive_trees`."""
        return self._ensemble.history

    def receive_trees(self) -> None:
        self._ensemble.receive()

    def round_count(self) -> int:
        return self._ensemble.committed_rounds

    def trees(self) -> Sequence[Tree]:
        return self._whole_ensemble().trees()

    def snapshot(self, since: Snapshot | None = None) -> Snapshot:
        ensemble = self._whole_ensemble()
        ensemble.receive()
        return take_snapshot(ensemble.history, since)

    def restore(self, snapshot: Snapshot) -> None:
        table_width = len(self._sets[0].shards[0].rows.layout.features)
        self._ensemble.history = restore_history(snapshot, self._features, self._config, table_width)
        self._ensemble.commit()

    def close(self) -> None:
        self._ensemble.close()
        for name in ("_learner", "_mode", "_sets", "_ahead"):
            vars(self).pop(name, None)
