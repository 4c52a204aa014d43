"""One rank of a run: its back end, its collective and its trainer."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Protocol

import numpy as np

from waveboost.backends import Backend
from waveboost.boosting.interface import Training
from waveboost.boosting.memory import training_bytes, validation_bytes
from waveboost.boosting.trainer import Trainer
from waveboost.collectives.base import Collective, Value
from waveboost.collectives.host import HostCollective
from waveboost.collectives.routes import connect
from waveboost.data.interface import MemoryEstimate, TrainingData
from waveboost.errors import InputError, LightGBMError
from waveboost.metrics.base import MetricValue
from waveboost.model.model import Model
from waveboost.model.tree import Tree
from waveboost.parameters import Config
from waveboost.prediction import dispatch
from waveboost.ranks import fingerprints
from waveboost.ranks.placement import Placement
from waveboost.structs.arrays import Array
from waveboost.structs.rows import Shard
from waveboost.tables.arrays import to_host
from waveboost.utils.version import VERSION


class Run(Training, Protocol):
    """A run as the public API sees it. It enters its back ends itself, so any one thread may call it."""

    def add_validation(self, dataset: TrainingData) -> None: ...

    def combine(self, measure: Callable[[], list[MetricValue]], set_number: int) -> list[MetricValue]:
        """The user's metrics of this process's rows, averaged over a cluster so that all decide alike."""

    def fingerprint(self, with_rows: bool) -> dict[str, object]:
        """What decides the model, by name, whatever the sharding. Reading the rows takes time."""

    def finish(self) -> None:
        """Wait for every rank to end the last round well."""

    def abort(self, cause: BaseException) -> None:
        """End the run on the other ranks."""


class RankRun:
    """A `Run` of one rank, alone or among others."""

    def __init__(self, place: Placement, host: HostCollective | None = None) -> None:
        self.backend: Backend = place.open()
        self.collective: Collective = host or Collective()
        self._host = host
        self._trainer: Trainer | None = None
        self._shards: list[Shard] = []
        self._place = place

    def begin(self, config: Config, train_set: TrainingData, start_model: Model | None) -> None:
        self.configure(config, start_model)
        self.take_training(train_set, None, self.predict_start(train_set))

    def add_validation(self, dataset: TrainingData) -> None:
        self.take_validation(dataset, None, self.predict_start(dataset))

    def configure(self, config: Config, start_model: Model | None) -> None:
        self.config = config
        self._start_model = start_model
        with self.working():
            if self._host is not None:
                facts = {"the waveboost version": VERSION, "device_type": self.backend.name}
                self._host.agree({**facts, **self._settings()})
                self.collective = connect(self._host, self.backend)

    def _settings(self) -> dict[str, object]:
        start = fingerprints.of_model(self._start_model)
        return fingerprints.of_parameters(self.config) | {"init_model": start}

    def predict_start(self, dataset: TrainingData) -> np.ndarray | None:
        """The start model's raw scores [trees a round][rows] of all this process's rows."""
        model = self._start_model
        if model is None:
            return None
        if model.trees_per_round != self.config.trees_per_round:
            raise InputError(
                f"init_model has num_class={model.trees_per_round}, not {self.config.num_class}."
            )
        table, place = dataset.raw_table(self.config, model.schema), self._place
        raw = dispatch.predict(model, table, "raw", self.backend.name, place.gpu or 0, place.threads)
        return to_host(raw).reshape(table.row_count, model.trees_per_round).T

    def take_training(self, dataset: TrainingData, rows: range | None, start: np.ndarray | None) -> None:
        with self.working():
            shard = self._load(dataset, rows, start, partial(training_bytes, self.backend))
            earlier_rounds = 0 if self._start_model is None else self._start_model.round_count
            self._trainer = Trainer(self.config, shard, self.backend, self.collective, earlier_rounds)
            self._schema = dataset.schema
            self._shards.append(shard)

    def take_validation(self, dataset: TrainingData, rows: range | None, start: np.ndarray | None) -> None:
        with self.working():
            shard = self._load(dataset, rows, start, validation_bytes)
            self.trainer.add_validation(shard)
            self._shards.append(shard)

    def _load(
        self,
        dataset: TrainingData,
        rows: range | None,
        start: np.ndarray | None,
        estimate_memory: MemoryEstimate,
    ) -> Shard:
        shard = dataset.shard(self.config, self.backend, self.collective, rows, estimate_memory)
        if start is None:
            return shard
        scores = np.ascontiguousarray(start if rows is None else start[:, rows.start : rows.stop])
        if shard.targets.start_scores is not None:
            scores = scores + shard.targets.start_scores
        return replace(shard, targets=replace(shard.targets, start_scores=scores))

    @contextmanager
    def working(self) -> Iterator[None]:
        with self.backend:
            try:
                yield
                if self.collective.size > 1:
                    # The caller's own code may block on the GPU, and could not watch the other ranks.
                    self.backend.wait()
            except BaseException as error:
                self.abort(error)
                raise

    @property
    def trainer(self) -> Trainer:
        if self._trainer is None:
            raise LightGBMError("This training run has ended.")
        return self._trainer

    def update(self, gradients: Array | None = None, hessians: Array | None = None) -> bool:
        if gradients is None or hessians is None:
            with self.working():
                return self.trainer.update()
        gradients, hessians = synchronized(gradients), synchronized(hessians)
        return self._hand_over(lambda: self.trainer.update(gradients, hessians))

    def rollback(self) -> None:
        with self.working():
            self.trainer.rollback()

    def reconfigure(self, config: Config) -> None:
        with self.working():
            self.collective.agree(fingerprints.of_parameters(config))
            self.trainer.reconfigure(config)

    def evaluate(self, set_number: int) -> list[MetricValue]:
        with self.working():
            return self.trainer.evaluate(set_number)

    def scores(self, set_number: int, on_device: bool = False) -> Array:
        return self._hand_over(lambda: self.trainer.scores(set_number, on_device))

    def scores_to_fit(self, on_device: bool = False) -> Array:
        return self._hand_over(lambda: self.trainer.scores_to_fit(on_device))

    def _hand_over(self, work: Callable[[], Value]) -> Value:
        """For work on arrays that the caller uses too, on a stream that does not wait for ours."""
        with self.working():
            result = work()
            self.backend.wait()
            return result

    def round_count(self) -> int:
        return self.trainer.round_count()

    def trees(self) -> list[Tree]:
        with self.working():
            return self.trainer.trees()

    def snapshot(self) -> dict[str, np.ndarray]:
        with self.working():
            return self.trainer.snapshot()

    def restore(self, snapshot: dict[str, np.ndarray]) -> None:
        with self.working():
            self.trainer.restore(snapshot)

    def rows_of(self, set_number: int) -> slice:
        shard = self._shards[set_number]
        return slice(shard.first_row, shard.first_row + shard.rows.count)

    def combine(self, measure: Callable[[], list[MetricValue]], set_number: int) -> list[MetricValue]:
        if self.collective.size == 1:
            return measure()
        count = self._shards[set_number].rows.count
        reports = self.collective.gather((count, [tuple(item) for item in measure()] if count else []))
        counts, results = zip(*(report for report in reports if report[0]), strict=True)
        return [
            MetricValue(alike[0][0], _weighted_mean([value for _, value, _ in alike], counts), alike[0][2])
            for alike in zip(*results, strict=True)
        ]

    def fingerprint(self, with_rows: bool) -> dict[str, object]:
        facts = self._settings() | {"set of columns": fingerprints.of_schema(self._schema)}
        facts["number of validation sets"] = len(self._shards) - 1
        with self.working():
            for number, shard in enumerate(self._shards):
                name = f"validation set {number - 1}" if number else "the training set"
                rows = fingerprints.of_rows(shard, self.backend, self.collective) if with_rows else {}
                facts[f"row count of {name}"] = shard.total_rows
                facts |= {f"digest of the {what} of {name}": digest for what, digest in rows.items()}
        return facts | {"digest of the bins": fingerprints.of_layout(self._shards[0].rows.layout)}

    def finish(self) -> None:
        with self.working():
            self.collective.finish()

    def abort(self, cause: BaseException) -> None:
        with self.backend:
            self.collective.abort(cause)
            self.collective.close()

    def close(self) -> None:
        with self.backend:
            # First, since freeing memory waits for the GPU, which may be stuck in a collective.
            self.collective.close()
            trainer, self._trainer = self._trainer, None
            if trainer is not None:
                trainer.close()
            del trainer
            self._shards.clear()
            self.backend.release()


def synchronized(array: Array) -> Array:
    """A GPU array of the caller's, contiguous and ready to be read on any stream. A host array as it is."""
    if isinstance(array, np.ndarray):
        return array
    import cupy

    with array.device:
        array = cupy.ascontiguousarray(array)
        cupy.cuda.get_current_stream().synchronize()
    return array


def _weighted_mean(values: list[float], counts: tuple[int, ...]) -> float:
    if len(set(values)) == 1:
        return values[0]
    return float(np.average(values, weights=counts))
