"""Starting a run: on one rank, on several of this process, or as a rank of the ambient cluster."""

import os
import threading
from collections import Counter
from dataclasses import replace
from weakref import WeakKeyDictionary

from waveboost.collectives.base import Collective
from waveboost.collectives.group import Rank, RankGroup, SingleRank
from waveboost.data.interface import TrainingData
from waveboost.model.model import Model
from waveboost.parameters import Config
from waveboost.ranks import cluster, costs
from waveboost.ranks.placement import Placement, place_in_cluster, places_in_process
from waveboost.ranks.run import Run
from waveboost.ranks.threads import ThreadGroup
from waveboost.utils import log

__all__ = ["Run", "start_training"]

_runs: WeakKeyDictionary[Run, tuple[threading.Thread, set[int]]] = WeakKeyDictionary()
"""The thread that started each run of this process, and its GPUs. NVML would notice them too late."""
_choosing: dict[int, threading.Lock] = {}
"""By process, since a forked child may inherit one that is held."""


def start_training(config: Config, train_set: TrainingData, start_model: Model | None) -> Run:
    with cluster.abort_on_error():
        ambient = cluster.current()
        run, places = _join(config, ambient) if ambient else _open(config, train_set)
        try:
            run.begin(config, train_set, start_model)
        except BaseException:
            run.close()
            raise
    if cluster.rank() == 0:
        log.info(_describe(places, run))
    return run


def _join(config: Config, ambient: cluster.Cluster) -> tuple[Run, list[str]]:
    host = ambient.host
    host.timeout = 60 * config.time_out
    place = place_in_cluster(config, ambient)
    group = SingleRank(Rank(place.open(), host if host.size > 1 else Collective()))
    return Run(group, place, by_columns=False), host.gather(place.name)


def _open(config: Config, train_set: TrainingData) -> tuple[Run, list[str]]:
    home = train_set.home_gpu(config)
    with _choosing.setdefault(os.getpid(), threading.Lock()):
        places, by_columns = _divide(config, train_set, home, _taken_gpus())
        group: RankGroup
        if len(places) == 1:
            group = SingleRank(Rank(backend := places[0].open(), Collective()))
            backend.expect_table(train_set.row_count(config))
        else:
            group = ThreadGroup(places, 60 * config.time_out)
        run = Run(group, places[0], by_columns)
        if gpus := {place.gpu for place in places if place.gpu is not None}:
            _runs[run] = threading.current_thread(), gpus
    return run, [place.name for place in places]


def _taken_gpus() -> list[int]:
    """Each GPU once for every run of another thread on it, but for this thread's own: folds stay together."""
    runs, caller = list(_runs.values()), threading.current_thread()
    own = {gpu for thread, gpus in runs if thread is caller for gpu in gpus}
    return [gpu for _, gpus in runs for gpu in gpus - own]


def _divide(
    config: Config, train_set: TrainingData, home: int | None, taken: list[int]
) -> tuple[list[Placement], bool]:
    """The places of this process's ranks, and whether they divide the columns."""
    places = places_in_process(config, home, taken)
    if len(places) == 1 or places[0].gpu is None:
        return places, len(places) > 1 and config.tree_learner == "feature"
    if config.num_gpu < 0 and not config.gpu_device_id_list:
        [alone] = places_in_process(replace(config, num_gpu=1), home, taken)
        division = costs.best_division(_workload(config, train_set, alone), config, len(places))
        log.info(f"num_gpu=-1 takes {division.ranks} of {len(places)} GPUs, as many as pay or memory needs.")
        return places_in_process(replace(config, num_gpu=division.ranks), home, taken), division.by_columns
    work = _workload(config, train_set, places[0])
    division = costs.divide(work, config, len(places))
    if not costs.pays(work, config, division):
        log.warning(f"{len(places)} GPUs are likely slower than one on this table. num_gpu=-1 would choose.")
    return places, division.by_columns


def _workload(config: Config, train_set: TrainingData, place: Placement) -> costs.Workload:
    """Finds the bins' edges, which the Dataset keeps, but bins no row."""
    with place.open() as backend:
        try:
            empty = train_set.shard(config, backend, Collective(), range(0)).rows
        finally:
            backend.release()
        entries = None if empty.sparse is None else train_set.entry_count(config)
        return costs.workload(config, backend, empty.layout, train_set.row_count(config), entries)


def _describe(places: list[str], run: Run) -> str:
    if len(places) == 1:
        return f"Training on {places[0]}."
    names = Counter(places)
    listed = "; ".join(name if count == 1 else f"{count} x {name}" for name, count in names.items())
    how = f"divide the {'columns' if run.by_columns else 'rows'} and reduce through {run.route}"
    return f"Training on {len(places)} ranks, which {how}: {listed}."
