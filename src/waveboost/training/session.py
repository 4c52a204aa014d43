"""What a `Booster` holds while it can train: the run, and the sets that it measures."""

from collections.abc import Iterable
from dataclasses import fields, replace
from typing import Any

import numpy as np

from waveboost.backends import Backend
from waveboost.backends.cuda.runtime.context import current_gpu_of, gpu_of
from waveboost.dataset import Dataset
from waveboost.errors import InputError
from waveboost.metrics.base import MetricValue
from waveboost.model.model import Model, new_model
from waveboost.parameters import PARAMETERS, Config, canonicalize, resolve
from waveboost.parameters.config import MACHINE_NAMES, Accuracy, Bins, Evaluation, Files
from waveboost.parameters.relevance import unused_fields, unused_parameters
from waveboost.parameters.table import Support
from waveboost.prediction.links import transform
from waveboost.ranks import cluster, machines
from waveboost.ranks.placement import Placement
from waveboost.ranks.start import start_training
from waveboost.structs.arrays import Array
from waveboost.training import custom
from waveboost.training.continuation import recoded, warn_of_another_label
from waveboost.training.diagnostics import FitMonitor
from waveboost.training.parameters import without_other_categories
from waveboost.utils import log
from waveboost.utils.interrupts import deferred_interrupt

_FIXED_NAMES = {
    *("linear_tree", "num_target", "multi_strategy"),
    *("objective", "boosting", "num_class", "num_iterations", "boost_from_average", "reg_sqrt", "sigmoid"),
    *(entry.name for section in (Accuracy, Bins, Files, Evaluation) for entry in fields(section)),
    *(MACHINE_NAMES - {"verbosity", "tree_learner"}),
}


def training_config(params: dict[str, Any], train_set: Dataset) -> Config:
    """A run's parameters: those of the call, over those of its `Dataset`."""
    if not isinstance(train_set, Dataset):
        raise TypeError(f"train_set must be a Dataset, not {type(train_set).__name__}.")
    unusable = {
        name: value
        for name, value in canonicalize(train_set.params).items()
        if name not in PARAMETERS or PARAMETERS[name].support is Support.REFUSED
    }
    params = without_other_categories(params, train_set)
    return resolve({**unusable, **canonicalize(train_set.get_params()), **canonicalize(params)})


def _fields_of(dataset: Dataset) -> dict[str, Any]:
    return dict(dataset._contents.fields.given)


class Session:
    """A run in progress, with its Datasets and the model so far."""

    def __init__(self, config: Config, train_set: Dataset, start_model: Model | None) -> None:
        self._warnings: set[str] = set()
        self._set_config(config)
        self.first_round = 0 if start_model is None else start_model.round_count
        self.sets = [train_set]
        """The training set and then the validation sets, as the run numbers them."""
        with machines.connected(config) as self.cluster:
            self.run = start_training(config, train_set, start_model)
            machines.warn_of_copies(train_set.get_label)
            self._leave_cluster = machines.keep_connected(self.cluster)
        self._fields = [_fields_of(train_set)]
        self._model: Model | None = None
        self._leaf_edits: dict[tuple[int, int], float] = {}
        self._backends: dict[int | None, Backend] = {}
        try:
            self._warn_once(unused_fields(config, self.run.trainer.shards[0][0].targets))
            self.monitor = FitMonitor(self.run, config, continues=self.first_round > 0)
            self._start_model = None if start_model is None else recoded(start_model, train_set.schema)
            if start_model is not None:
                warn_of_another_label(start_model, train_set.schema, config)
            self.last_model = self.model
            """The latest model that was built, which is all that a failed run leaves."""
        except BaseException as error:
            self.abort(error)
            raise

    def _set_config(self, config: Config) -> None:
        self.config = config
        log.set_verbosity(config.verbosity)
        self._warn_once(unused_parameters(config))

    def _warn_once(self, warnings: Iterable[str]) -> None:
        for warning in warnings:
            if warning not in self._warnings and cluster.rank() == 0:
                log.warning(warning)
            self._warnings.add(warning)

    @property
    def model(self) -> Model:
        """Built on demand, since fetching trees from a GPU takes longer than a round."""
        if self._model is None:
            train_set, trees = self.sets[0], self.run.trees()
            if self._start_model is None:
                model = new_model(self.config, train_set.schema, train_set.layout, trees)
            else:
                model = self._start_model.extended(self.config, train_set.layout, trees)
            for (tree_id, leaf_id), value in self._leaf_edits.items():
                model = model.with_leaf_output(tree_id, leaf_id, value)
            self._model = self.last_model = model
        return self._model

    @property
    def gpu(self) -> int | None:
        """The GPU of this process's first rank, or None on the CPU."""
        return self.run.gpu

    def round_count(self) -> int:
        return self.first_round + self.run.round_count()

    def forget_model(self) -> None:
        """Call this when the run's trees have changed."""
        self._model = None

    def add_validation(self, dataset: Dataset) -> None:
        if not isinstance(dataset, Dataset):
            raise TypeError(f"A validation set must be a Dataset, not {type(dataset).__name__}.")
        if dataset is not self.sets[0]:
            dataset.set_reference(self.sets[0])
        self.run.trainer.keep_sets(len(self.sets))  # Ctrl-C may have left the run with one more.
        self.run.add_validation(dataset)
        self._fields[len(self.sets) :] = [_fields_of(dataset)]
        self.sets.append(dataset)

    def _check_fields(self, set_number: int) -> None:
        """The run has its own copy of a set's fields, which would silently go on being used."""
        given = self.sets[set_number]._contents.fields.given
        for name, taken in self._fields[set_number].items():
            if given[name] is not taken:
                raise InputError(
                    f"A Dataset's {name} cannot change during training. "
                    "Pass a new Dataset to update, or use a custom objective or metric."
                )

    def update(self, objective: custom.Function | None) -> bool:
        found_no_split = self._boost(objective)
        self.monitor.after_round(self.config, found_no_split)
        return found_no_split

    def _boost(self, objective: custom.Function | None) -> bool:
        if objective is None and self.config.objective == "custom":
            raise InputError("The objective is custom, but no function was given as objective or fobj.")
        try:
            if objective is None:
                self._check_fields(0)
                return self.run.update()
            on_device = custom.wants_device(objective)
            scores = self.run.scores_to_fit(on_device)
            with current_gpu_of(scores):
                scores = scores.copy() if on_device else scores  # The function may write to its argument.
                return self.run.update(*custom.call_objective(objective, scores, self.sets[0]))
        finally:
            self._model = None  # Not through a call, at which Ctrl-C could land.

    @deferred_interrupt()
    def rollback(self) -> None:
        if self.run.round_count() > 0:
            self.run.rollback()
            self.forget_model()
            trees = self.round_count() * self.config.outputs
            self._leaf_edits = {leaf: value for leaf, value in self._leaf_edits.items() if leaf[0] < trees}

    def set_leaf(self, tree_id: int, leaf_id: int, value: float) -> None:
        self._model = self.model.with_leaf_output(tree_id, leaf_id, value)
        self._leaf_edits[tree_id, leaf_id] = value

    def reconfigure(self, config: Config) -> None:
        if changed := [name for name in _FIXED_NAMES if getattr(config, name) != getattr(self.config, name)]:
            raise InputError(f"{' and '.join(sorted(changed))} cannot change during training.")
        if config.outputs != self.config.outputs:
            raise InputError("The number of quantiles in alpha cannot change during training.")
        if config.tree_learner != self.config.tree_learner:
            log.warn_user("The work is divided when training starts, so a new tree_learner has no effect.")
        is_looser = config.min_data_in_leaf < self.config.min_data_in_leaf
        if is_looser and self.sets[0]._binning().changed_parameter(config, None, exactly=False):
            raise InputError(
                "A lower min_data_in_leaf needs features that were dropped from the start. "
                "Train with feature_pre_filter=False."
            )
        self._adopt(config)

    def _adopt(self, config: Config) -> None:
        self.forget_model()
        self.run.reconfigure(config)
        self._set_config(config)

    def without_objective(self) -> "Session":
        """The session to go on with when the user's function takes over."""
        config = replace(self.config, objective="custom")
        if self.round_count() == 0:  # The run would start from the built-in objective's best constant.
            return self.restarted(self.sets[0], config)
        self._adopt(config)
        self.last_model = self.model
        return self

    def restarted(self, train_set: Dataset, config: Config) -> "Session":
        """A new run that carries on from this one's model, with the same validation sets."""
        start_model = self.model if self.round_count() > 0 else None
        session = Session(config, train_set, start_model)
        session.monitor.has_warned = self.monitor.has_warned
        try:
            for dataset in self.sets[1:]:
                session.add_validation(dataset)
        except BaseException as error:
            session.abort(error)
            raise
        self.close()
        return session

    def evaluate(self, set_number: int, metrics: list[custom.Function]) -> list[MetricValue]:
        if self.config.metric:
            self._check_fields(set_number)
        measurements = self.run.evaluate(set_number)
        if not metrics:
            return measurements
        return measurements + self.run.combine(lambda: self._measure(set_number, metrics), set_number)

    def _measure(self, set_number: int, metrics: list[custom.Function]) -> list[MetricValue]:
        places = {custom.wants_device(metric) for metric in metrics}
        predictions = {place: self._transformed(self.run.scores(set_number, place)) for place in places}
        dataset = self.sets[set_number]
        return [
            measurement
            for metric in metrics
            for measurement in custom.call_metric(metric, predictions[custom.wants_device(metric)], dataset)
        ]

    def predictions_after(self, set_number: int, rounds: int | None) -> np.ndarray:
        """A set's predictions by its start scores and the first of this run's rounds, or all of them."""
        scores = self.run.scores(set_number) if rounds is None else self.run.scores_after(set_number, rounds)
        return np.asarray(self._transformed(scores))

    def _transformed(self, scores: Array) -> Array:
        gpu = gpu_of(scores)
        if gpu not in self._backends:
            self._backends[gpu] = Placement(gpu, self.config.num_threads, self.config.gpu_memory_limit).open()
        with self._backends[gpu] as backend:
            predictions = transform(self.last_model.objective, scores.T.copy(order="C"), backend)
            backend.wait()
        return custom.user_shaped(predictions)

    def abort(self, cause: BaseException) -> None:
        """End the run on every rank, and give its memory back."""
        try:
            self.run.abort(cause)
        finally:
            self.close()

    def close(self) -> None:
        """Give back the run's memory, and any connections that only it needed."""
        try:
            self.run.close()
        finally:
            self._leave_cluster()
