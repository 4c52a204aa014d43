"""The boosting loop of one rank: objective, sampling, grower, scores and metrics."""

from dataclasses import replace

import numpy as np

from waveboost.backends import Backend
from waveboost.backends.interface.growth import Batch, Update
from waveboost.boosting import dart
from waveboost.boosting.history import STUMP, Change, History, Round
from waveboost.boosting.sampling import create_sampler
from waveboost.boosting.scores import Scores
from waveboost.collectives.base import Collective
from waveboost.errors import InputError
from waveboost.growth.export import TreeExporter
from waveboost.growth.grower import Grower
from waveboost.growth.spec import draw_blueprint, feature_table
from waveboost.metrics import create_metrics
from waveboost.metrics.base import Measurement, Metric
from waveboost.model.tree import Tree
from waveboost.objectives import create_objective
from waveboost.parameters import Config
from waveboost.structs.arrays import Array
from waveboost.structs.rows import Shard


class Trainer:
    """A `Training` on one back end, which the caller has entered.

    `earlier_rounds` are those of a model that it continues, whose scores the shards hold.
    """

    def __init__(
        self, config: Config, shard: Shard, backend: Backend, collective: Collective, earlier_rounds: int = 0
    ) -> None:
        if config.boosting == "rf" and shard.targets.start_scores is not None:
            raise InputError(
                "boosting='rf' averages its trees, so it cannot start from init_model or init_score."
            )
        self._config = config
        self._backend = backend
        self._collective = collective
        self._outputs = config.trees_per_round
        self._features = feature_table(shard.rows.layout)
        self._exporter = TreeExporter(shard.rows.layout)
        self._shards = [shard]
        self._scores = [Scores(shard, self._outputs, self._features, backend)]
        self._gradients = backend.empty((self._outputs, shard.rows.count, 2), np.float32)
        self._history = History(attempts=earlier_rounds)  # So that the draws of those are not repeated.
        self._exported: dict[int, list[Tree]] = {}
        """The model's trees by round, as far as they are up to date."""
        self._unreceived = False
        self._interrupted = False
        self._dropped: list[int] | None = None
        """The rounds that DART has taken out of the scores, or None between rounds."""
        self._prepare()
        self._continues = earlier_rounds > 0
        self._best_constant = self._best_constant_scores()
        self._start = self._best_constant if config.boost_from_average else np.zeros(self._outputs)
        self._forest_start = self._constant_scores() if config.boosting == "rf" else None
        collective.barrier()

    def _prepare(self) -> None:
        """Build all that depends on the parameters."""
        config, shard, backend, collective = self._config, self._shards[0], self._backend, self._collective
        custom = config.objective == "custom"
        self._objective = None if custom else create_objective(config, shard, backend, collective)
        self._sampler = create_sampler(config, shard, backend, collective)
        self._metrics: dict[int, list[Metric]] = {}
        renews = self._objective is not None and self._objective.renews_leaves
        self._leaves = backend.empty(shard.rows.count, np.int32) if renews else None
        blueprint = draw_blueprint(config, shard, self._features, backend, collective)
        # Whether a round's gradients follow from the scores that the last one left, and from nothing else.
        plain = config.boosting == "gbdt" and self._sampler.takes_all and not renews
        writer = self._objective.writer if plain and self._objective is not None else None
        self._grower = Grower(blueprint, shard.rows, backend, collective, renews, writer)
        self._measured_at: tuple[int, int] | None = None
        """The `_moment` for which the grower has written and measured the gradients ahead."""
        for scores in self._scores:
            scores.adder.reserve(blueprint.grown_type.itemsize)

    def _best_constant_scores(self) -> np.ndarray:
        if self._objective is not None and self._shards[0].targets.start_scores is None:
            return self._objective.start_scores()
        return np.zeros(self._outputs)

    def _start_changes(self) -> list[Change]:
        return [
            Change(STUMP, output, Update(1, start, 0))
            for output, start in enumerate(self._start.tolist())
            if start
        ]

    def _constant_scores(self) -> Scores:
        scores = Scores(self._shards[0], self._outputs, self._features, self._backend)
        scores.follow(History(changes=self._start_changes()))
        return scores

    def add_validation(self, shard: Shard) -> None:
        self._recover()
        scores = Scores(shard, self._outputs, self._features, self._backend)
        scores.adder.reserve(self._grower.blueprint.grown_type.itemsize)
        self._metrics[len(self._shards)] = create_metrics(
            self._config, shard, self._backend, self._collective
        )
        self._shards.append(shard)
        self._scores.append(scores)
        self._collective.barrier()

    def reconfigure(self, config: Config) -> None:
        only_the_rate = replace(config, learning_rate=self._config.learning_rate) == self._config
        earlier, self._config = self._config, config
        if only_the_rate:
            return
        try:
            self._prepare_again()
        except BaseException:
            self._config, self._interrupted = earlier, True
            raise

    def _prepare_again(self) -> None:
        self._receive()
        self.__dict__.pop("_grower", None)  # There may be no room for two.
        self._prepare()
        self._collective.barrier()

    def update(self, gradients: Array | None = None, hessians: Array | None = None) -> bool:
        history = self._history
        fitted = self._scores_to_fit()
        self._interrupted = True
        measured, self._measured_at = self._measured_at == self._moment() and gradients is None, None
        if not measured:
            self._write_gradients(fitted, gradients, hessians)
        in_bag = self._sampler.draw(self._gradients, history.attempts)
        self._grower.choose_features(self._config.feature_fraction_seed, history.attempts)
        shrinkage, rescale = dart.factors(self._config, len(self._dropped or ()))
        first_tree = len(history.trees) + self._unreceived * self._grower.blueprint.batch
        any_split = self._grow_trees(fitted, in_bag, shrinkage, measured)
        kept = any_split or not (history.rounds or self._continues)
        if kept and not any_split:
            self._start_from_best_constant()
        if kept:
            self._add_round(first_tree, shrinkage)
        self._end_round(rescale if kept else 1)
        history.attempts += 1
        if any_split and self._grower.looks_ahead:
            self._measured_at = self._moment()
        self._interrupted = False
        return not any_split

    def _moment(self) -> tuple[int, int]:
        return self._history.attempts, len(self._history.changes)

    def _start_from_best_constant(self) -> None:
        """A first round with no split leaves a constant, which should not be an arbitrary zero."""
        if self._forest_start is None and self._start is not self._best_constant:
            self._start = self._best_constant
            self._history.changes += self._start_changes()
            self._scores[0].follow(self._history)

    def _write_gradients(self, fitted: Array, gradients: Array | None, hessians: Array | None) -> None:
        if gradients is not None:
            self._backend.operations("scoring").interleave(
                self._backend, gradients, hessians, self._gradients
            )
        elif self._objective is None:
            raise InputError("There is no objective: name one in the parameters, or pass a function as fobj.")
        else:
            self._objective.write_gradients(fitted, self._gradients, self._history.attempts)

    def _grow_trees(self, fitted: Array, in_bag: Array | None, shrinkage: float, measured: bool) -> bool:
        grower, any_split = self._grower, False
        scores = self._scores[0].values if self._forest_start is None else None
        for first in range(0, self._outputs, grower.blueprint.batch):
            batch = Batch(self._gradients, in_bag, scores, shrinkage, self._history.attempts, first, measured)
            any_split |= grower.grow(batch, self._keep_up)
            if self._objective is not None and self._leaves is not None and any_split:
                values = grower.growth.leaves_and_values(self._leaves)
                self._objective.renew_leaves(fitted[first], self._leaves, values)
            grower.deliver()
            self._unreceived = True
        return any_split

    def _add_round(self, first_tree: int, shrinkage: float) -> None:
        history, earlier = self._history, len(self._history.rounds)
        if self._forest_start is None:
            history.rounds.append(Round(first_tree, shrinkage, self._start * (earlier == 0)))
            update = Update(1, 0, shrinkage)
            history.changes += [
                Change(first_tree + output, output, update) for output in range(self._outputs)
            ]
            self._scores[0].applied = len(history.changes)
        else:
            history.rounds.append(Round(first_tree, 1, self._start))
            self._change_by(history.rounds[-1], 1 / (earlier + 1), keep=earlier / (earlier + 1))

    def _change_by(self, one: Round, times: float, keep: float = 1) -> None:
        """Add a multiple of a round's trees to every set's scores."""
        for output, offset in enumerate(one.offsets.tolist()):
            update = Update(keep, offset * times, one.shrinkage * times)
            self._history.changes.append(Change(one.first_tree + output, output, update))

    def _scores_to_fit(self) -> Array:
        self._recover()
        if self._dropped is None:
            self._begin_round()
        return self._current_scores(0) if self._forest_start is None else self._forest_start.values

    def _begin_round(self) -> None:
        history = self._history
        self._dropped = []
        if self._config.boosting == "dart":
            weights = [one.shrinkage for one in history.rounds]
            self._dropped = dart.draw_drops(self._config, weights, history.attempts)
        for number in self._dropped:
            self._change_by(history.rounds[number], -1)
        if not history.rounds and self._forest_start is None:
            history.changes += self._start_changes()

    def _end_round(self, rescale: float) -> None:
        """Put the dropped rounds back."""
        dropped, self._dropped = self._dropped or [], None
        for number in dropped:
            one = self._history.rounds[number]
            one.shrinkage, one.offsets = one.shrinkage * rescale, one.offsets * rescale
            self._exported.pop(number, None)
            self._change_by(one, 1)

    def _receive(self) -> None:
        if self._unreceived:
            self._history.trees += self._grower.growth.receive_trees()
            self._unreceived = False

    def _keep_up(self) -> None:
        """Finish the last round's trees on the host while the device grows the next."""
        self._receive()
        if self._history.rounds and self._config.boosting != "dart":  # DART rescales its trees later.
            self._trees_of(len(self._history.rounds) - 1)

    def _trees_of(self, number: int) -> list[Tree]:
        if number not in self._exported:
            one, grown = self._history.rounds[number], self._history.trees
            self._exported[number] = [
                self._exporter.export(grown[one.first_tree + output], one.shrinkage, offset)
                for output, offset in enumerate(one.offsets.tolist())
            ]
        return self._exported[number]

    def _recover(self) -> None:
        """A round that failed half way has left the device in no known state, but the history is whole."""
        if self._interrupted:
            self._prepare_again()
            self._scores[0].restart()
            self._interrupted = False

    def _current_scores(self, set_number: int) -> Array:
        self._recover()
        scores = self._scores[set_number]
        if scores.applied < len(self._history.changes):
            self._receive()
            scores.follow(self._history)
        return scores.values

    def rollback(self) -> None:
        history = self._history
        if not history.rounds:
            return
        self._end_round(1)
        last, left = history.rounds.pop(), len(history.rounds)
        self._exported.pop(left, None)
        history.attempts -= 1
        if self._forest_start is None:
            self._change_by(last, -1)
        else:
            self._change_by(last, -1 / left if left else 0, keep=(left + 1) / left if left else 0)

    def evaluate(self, set_number: int) -> list[Measurement]:
        scores = self._current_scores(set_number)
        if set_number not in self._metrics:  # Most runs never evaluate their training set.
            shard = self._shards[set_number]
            self._metrics[set_number] = create_metrics(self._config, shard, self._backend, self._collective)
            self._collective.barrier()
        return [measurement for metric in self._metrics[set_number] for measurement in metric.measure(scores)]

    def scores(self, set_number: int, on_device: bool = False) -> Array:
        scores = self._current_scores(set_number)
        return scores if on_device else self._backend.download(scores)

    def scores_to_fit(self, on_device: bool = False) -> Array:
        scores = self._scores_to_fit()
        return scores if on_device else self._backend.download(scores)

    def round_count(self) -> int:
        return len(self._history.rounds)

    def trees(self) -> list[Tree]:
        self._receive()
        return [tree for number in range(self.round_count()) for tree in self._trees_of(number)]

    def snapshot(self) -> dict[str, np.ndarray]:
        self._receive()
        return self._history.to_arrays()

    def restore(self, snapshot: dict[str, np.ndarray]) -> None:
        self._history = History.from_arrays(snapshot, self._features, self._outputs)

    def close(self) -> None:
        for name in ("_grower", "_scores", "_shards", "_metrics", "_objective", "_sampler", "_gradients"):
            self.__dict__.pop(name, None)
        self._leaves = self._forest_start = None
