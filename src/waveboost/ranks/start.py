"""Starting a run: on one rank, on threads of this process, or as a rank of the ambient cluster."""

from collections import Counter

from waveboost.collectives.base import Collective
from waveboost.data.interface import TrainingData
from waveboost.model.model import Model
from waveboost.parameters import Config
from waveboost.ranks import cluster
from waveboost.ranks.placement import place_in_cluster, places_in_process
from waveboost.ranks.run import RankRun, Run
from waveboost.ranks.threads import ThreadedRun
from waveboost.utils import log

__all__ = ["Run", "start_training"]


def start_training(config: Config, train_set: TrainingData, start_model: Model | None) -> Run:
    with cluster.abort_on_error():
        run, places = _open(config, train_set)
        try:
            run.begin(config, train_set, start_model)
        except BaseException:
            run.close()
            raise
    if cluster.rank() == 0:
        log.info(_describe(places, run.first.collective if isinstance(run, ThreadedRun) else run.collective))
    return run


def _open(config: Config, train_set: TrainingData) -> tuple[RankRun | ThreadedRun, list[str]]:
    timeout = 60 * config.time_out
    if ambient := cluster.current():
        ambient.host.timeout = timeout
        place = place_in_cluster(config, ambient)
        run = RankRun(place, ambient.host if ambient.host.size > 1 else None)
        return run, ambient.host.gather(place.name)
    places = places_in_process(config, train_set.home_gpu(config))
    names = [place.name for place in places]
    return RankRun(places[0]) if len(places) == 1 else ThreadedRun(places, timeout), names


def _describe(places: list[str], collective: Collective) -> str:
    if len(places) == 1:
        return f"Training on {places[0]}."
    names = Counter(places)
    listed = "; ".join(name if count == 1 else f"{count} x {name}" for name, count in names.items())
    return f"Training on {len(places)} ranks, which reduce through {collective.route}: {listed}."
