"""A training run as the public API sees it."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

import numpy as np

from waveboost.backends.cuda.runtime.context import current_gpu_of
from waveboost.backends.memory_errors import log_paging
from waveboost.boosting.memory import prepare_for_training, validation_bytes
from waveboost.boosting.snapshots import Snapshot
from waveboost.boosting.trainer import Trainer
from waveboost.collectives.base import Value
from waveboost.collectives.group import Rank, RankGroup
from waveboost.collectives.host import HostCollective
from waveboost.collectives.routes import connect
from waveboost.data.interface import MemoryEstimate, TrainingData
from waveboost.data.ordering import sorted_rows, sorting_pays
from waveboost.data.target_statistics import TargetStatistics
from waveboost.errors import LightGBMError
from waveboost.metrics.base import MetricValue
from waveboost.model.model import Model
from waveboost.model.tree import Tree
from waveboost.parameters import Config
from waveboost.prediction import dispatch
from waveboost.ranks import fingerprints, replication
from waveboost.ranks.placement import Placement, split_rows
from waveboost.ranks.statistics import ShardedSet
from waveboost.structs.arrays import Array
from waveboost.structs.rows import Shard
from waveboost.tables.arrays import to_host
from waveboost.utils.json_files import read_json
from waveboost.utils.version import VERSION


class Run:
    """A `Trainer` on this process's ranks, which any one thread may call.

    Sets are numbered: 0 is the training set, and validation sets follow in the order they were added.
    `place` is the first rank's. With `by_columns`, every rank gets all the training rows. A cluster decides
    that only once each of its ranks has binned its own.
    """

    def __init__(self, group: RankGroup, place: Placement, by_columns: bool) -> None:
        self._group, self._place, self.by_columns = group, place, by_columns
        self._trainer: Trainer | None = None
        self._statistics: TargetStatistics | None = None
        self._own_rows: slice | None = None
        """This process's training rows, where it also holds the other processes'."""
        self._paged_bytes = 0

    @property
    def gpu(self) -> int | None:
        return self._place.gpu

    @property
    def has_statistics(self) -> bool:
        """Whether its trees can split on any target statistic."""
        return self._statistics is not None and bool(self._statistics.added)

    @property
    def route(self) -> str:
        return self._group.ranks[0].collective.route

    @property
    def _is_in_cluster(self) -> bool:
        return self._group.ranks[0].collective.size > len(self._group.ranks)

    @property
    def trainer(self) -> Trainer:
        if self._trainer is None:
            raise LightGBMError("This training run has ended.")
        return self._trainer

    def begin(self, config: Config, train_set: TrainingData, start_model: Model | None) -> None:
        self._config, self._start_model = config, start_model
        with self._group.reducing():
            self._group.each(self._connect, self._group.ranks)
        start = self._predict_start(train_set)
        with self._group.working():
            loaded = self._load(train_set, start, prepare_for_training, self.by_columns)
            self._statistics, shards = loaded.with_new_statistics()
            if self._is_in_cluster and replication.prefers_columns(config, shards[0], self._group.ranks[0]):
                self._own_rows = slice(shards[0].first_row, shards[0].first_row + shards[0].rows.count)
                self.by_columns, shards = True, [replication.replicated(shards[0], self._group.ranks[0])]
            del loaded  # It holds the unsorted bins.
            shards = self._group.each(
                partial(self._sorted, train_set), zip(self._group.ranks, shards, strict=True)
            )
        with self._group.reducing():
            earlier_rounds = 0 if start_model is None else start_model.round_count
            self._trainer = Trainer(self._widened(config), shards, self._group, earlier_rounds)
            self._schema = train_set.schema
        for rank in self._group.ranks:
            rank.backend.reserve(0)
        self._report_paging(shards)

    def _report_paging(self, shards: list[Shard]) -> None:
        """Of the fullest GPU, whenever a set has added to what it pages."""
        backends = [rank.backend for rank in self._group.ranks]
        size = max(one.paged_bytes(shard.rows.arrays) for one, shard in zip(backends, shards, strict=True))
        if size > self._paged_bytes:
            self._paged_bytes = size
            log_paging(backends[0], size)

    def _sorted(self, dataset: TrainingData, job: tuple[Rank, Shard]) -> Shard:
        """The last step of loading, since the others take the rows in the table's order."""
        (rank, shard) = job
        if not sorting_pays(self._config, shard, rank.backend):
            return shard
        rows = sorted_rows(shard.rows, shard.targets.labels, rank.backend)
        dataset.exchange_bins(shard.rows, rows)
        return replace(shard, rows=rows)

    def _widened(self, config: Config) -> Config:
        return config if self._statistics is None else self._statistics.widened_config(config)

    def _connect(self, rank: Rank) -> None:
        if isinstance(host := rank.collective, HostCollective):
            facts = {"the waveboost version": VERSION, "device_type": rank.backend.name}
            choices = {name: getattr(self._config, name) for name in ("collective", "tree_learner")}
            host.agree({**facts, **choices, **self._settings()})
            rank.collective = connect(host, rank.backend, self._config.collective)

    def _settings(self) -> dict[str, object]:
        start = fingerprints.of_model(self._start_model)
        return fingerprints.of_parameters(self._config) | {"init_model": start}

    def add_validation(self, dataset: TrainingData) -> None:
        start = self._predict_start(dataset)
        with self._group.working():
            loaded = self._load(dataset, start, validation_bytes, is_replicated=False)
            self.trainer.add_validation(shards := loaded.with_statistics(self._statistics))
        self._report_paging(shards)

    def _predict_start(self, dataset: TrainingData) -> np.ndarray | None:
        """The start model's raw scores [trees a round][rows] of all this process's rows."""
        model, config, place = self._start_model, self._config, self._place
        if model is None:
            return None
        model.check_outputs(config)
        table, device = dataset.raw_table(config, model.schema), self._group.ranks[0].backend.name
        raw = dispatch.predict(model, table, "raw", device, place.gpu or 0, place.threads)
        return to_host(raw).reshape(table.row_count, model.trees_per_round).T

    def _load(
        self, dataset: TrainingData, start: np.ndarray | None, estimate: MemoryEstimate, is_replicated: bool
    ) -> ShardedSet:
        def load(job: tuple[Rank, range | None]) -> Shard:
            rank, rows = job
            shard = dataset.shard(self._config, rank.backend, rank.collective, rows, estimate)
            return replace(_started(shard, start, rows), is_replicated=is_replicated)

        ranges = self._ranges(dataset, is_replicated)
        shards = self._group.each(load, zip(self._group.ranks, ranges, strict=True))
        return ShardedSet(dataset, shards, ranges, self._config, self._group)

    def _ranges(self, dataset: TrainingData, is_replicated: bool) -> Sequence[range | None]:
        """Each rank's rows, as `TrainingData.shard` takes them."""
        ranks = len(self._group.ranks)
        if ranks == 1:
            return [None]
        count = dataset.row_count(self._config)
        return [range(count)] * ranks if is_replicated else split_rows(count, dataset.get_group(), ranks)

    def expect_rounds(self, count: int, measured: set[int] | None) -> None:
        """See `Trainer.expect_rounds`."""
        with self._group.reducing():
            self.trainer.expect_rounds(count, measured)

    def update(self, gradients: Array | None = None, hessians: Array | None = None) -> bool:
        """Boost one round, and return whether no tree could split. Then only an empty model gains trees.

        A custom objective passes host or device arrays [trees a round][rows] of this process's rows.
        """
        if gradients is None or hessians is None:
            with nullcontext() if self.trainer.has_next_round else self._group.reducing():
                return self.trainer.update()
        gradients, hessians = _synchronized(gradients), _synchronized(hessians)
        return self._hand_over(lambda: self.trainer.update(*map(self._of_all_rows, (gradients, hessians))))

    def _of_all_rows(self, values: Array) -> Array:
        collective = self._group.ranks[0].collective
        return values if self._own_rows is None else replication.gather_gradients(values, collective)

    def _of_own_rows(self, scores: Array, set_number: int = 0) -> Array:
        return scores if self._own_rows is None or set_number else scores[:, self._own_rows].copy()

    def rollback(self) -> None:
        """Take back the last round that added trees."""
        with self._group.working():
            self.trainer.rollback()

    def reconfigure(self, config: Config) -> None:
        """Use other parameters from the next round on."""
        with self._group.working():
            if len(self._group.ranks) == 1:  # Those of one process cannot disagree.
                self._group.ranks[0].collective.agree(fingerprints.of_parameters(config))
            self.trainer.reconfigure(self._widened(config))

    def evaluate(self, set_number: int) -> list[MetricValue]:
        if (values := self.trainer.known_values(set_number)) is not None:
            return list(values)
        with self._group.reducing():
            return self.trainer.evaluate(set_number)

    def scores(self, set_number: int, on_device: bool = False) -> Array:
        """Raw float64 scores [trees a round][rows] of this process's rows."""
        return self._hand_over(
            lambda: self._of_own_rows(self.trainer.scores(set_number, on_device), set_number)
        )

    def scores_after(self, set_number: int, rounds: int) -> Array:
        """`scores` on the host, of the model cut to this many of the run's rounds."""
        with self._group.working():
            return self._of_own_rows(self.trainer.scores_after(set_number, rounds), set_number)

    def training_scores(self, shard: int, rows: slice) -> np.ndarray:
        """Raw scores of some rows of one of the trainer's shards, on the host."""
        with self._group.reducing():
            return self.trainer.training_scores(shard, rows)

    def scores_to_fit(self, on_device: bool = False) -> Array:
        """The training scores that the next round's gradients start from: DART leaves out its drops."""
        return self._hand_over(lambda: self._of_own_rows(self.trainer.scores_to_fit(on_device)))

    def _hand_over(self, work: Callable[[], Value]) -> Value:
        """For work on arrays that the caller uses too, on streams that do not wait for ours."""
        with self._group.reducing():
            result = work()
            self._group.queue(lambda rank: rank.backend.wait(), self._group.ranks)
            return result

    def round_count(self) -> int:
        """The rounds that added trees. Cheap, unlike `trees`."""
        return self.trainer.round_count()

    def trees(self) -> Sequence[Tree]:
        """This run's trees, round by round."""
        with self._group.working():
            trees = self.trainer.trees()
        return trees if self._statistics is None else self._statistics.restored(trees)

    def receive_trees(self) -> None:
        """Wait until the trainer's history has every tree."""
        with self._group.working():
            self.trainer.receive_trees()

    def snapshot(self, since: Snapshot | None = None) -> Snapshot:
        """What `restore` needs, or what is new `since`. It is the same on every rank, and holds no rows."""
        with self._group.working():
            return self.trainer.snapshot(since)

    def restore(self, snapshot: Snapshot) -> None:
        """Bring a run that has not started to where the snapshot's was, bit for bit, on any sharding."""
        with self._group.working():
            self.trainer.restore(snapshot)

    def combine(self, measure: Callable[[], list[MetricValue]], set_number: int) -> list[MetricValue]:
        """The user's metrics of this process's rows, averaged over a cluster so that all decide alike."""
        if not self._is_in_cluster:
            return measure()
        collective, count = self._group.ranks[0].collective, self.trainer.shards[set_number][0].rows.count
        if self._own_rows is not None and set_number == 0:
            count = self._own_rows.stop - self._own_rows.start
        reports = collective.gather((count, [tuple(item) for item in measure()] if count else []))
        counts, results = zip(*(report for report in reports if report[0]), strict=True)
        return [
            MetricValue(alike[0][0], _weighted_mean([value for _, value, _ in alike], counts), alike[0][2])
            for alike in zip(*results, strict=True)
        ]

    def fingerprint(self, with_rows: bool) -> dict[str, object]:
        """What decides the model, by name, whatever the sharding. Reading the rows takes time."""
        sets = self.trainer.shards
        facts = self._settings() | {"set of columns": fingerprints.of_schema(self._schema)}
        facts["number of validation sets"] = len(sets) - 1
        if path := self._config.forcedsplits_filename:
            facts["tree of forced splits"] = read_json("forcedsplits_filename", path)
        for number, shards in enumerate(sets):
            name = f"validation set {number - 1}" if number else "the training set"
            facts[f"row count of {name}"] = shards[0].total_rows
            digests = self._row_digests(shards) if with_rows else {}
            facts |= {f"digest of the {what} of {name}": digest for what, digest in digests.items()}
        return facts | {"digest of the bins": fingerprints.of_layout(sets[0][0].rows.layout)}

    def _row_digests(self, shards: list[Shard]) -> Mapping[str, object]:
        def digest(at: int) -> Mapping[str, object]:
            rank = self._group.ranks[at]
            return fingerprints.of_rows(shards[at], rank.backend, rank.collective.over(shards[at]))

        with self._group.working():
            return self._group.each(digest, range(len(shards)))[0]

    def finish(self) -> None:
        """Wait for every rank to end the last round well."""
        with self._group.working():
            self._group.each(lambda rank: rank.collective.finish(), self._group.ranks)

    def abort(self, cause: BaseException) -> None:
        """End the run on the other ranks."""
        self._group.abort(cause)

    def close(self) -> None:
        """Give back the run's memory and threads."""
        self._group.close()
        trainer, self._trainer = self._trainer, None
        if trainer is not None:
            trainer.close()


def _started(shard: Shard, start: np.ndarray | None, rows: range | None) -> Shard:
    """The shard with a start model's scores added to its own."""
    if start is None:
        return shard
    scores = np.ascontiguousarray(start if rows is None else start[:, rows.start : rows.stop])
    if shard.targets.start_scores is not None:
        scores = scores + shard.targets.start_scores
    return replace(shard, targets=replace(shard.targets, start_scores=scores))


def _synchronized(array: Array) -> Array:
    """A GPU array of the caller's, contiguous and ready to be read on any stream. A host array as it is."""
    if isinstance(array, np.ndarray):
        return array
    import cupy

    with current_gpu_of(array):
        array = cupy.ascontiguousarray(array)
        cupy.cuda.get_current_stream().synchronize()
    return array


def _weighted_mean(values: list[float], counts: tuple[int, ...]) -> float:
    if len(set(values)) == 1:
        return values[0]
    return float(np.average(values, weights=counts))
