"""Losses: what a tree should fit."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from waveboost.backends import Backend
from waveboost.collectives.base import Collective
from waveboost.model.objective_line import fits_square_roots
from waveboost.objectives import pointwise, ranking
from waveboost.objectives.base import Objective
from waveboost.objectives.targets import NOT_NEGATIVE, BoundTargets
from waveboost.parameters import Config
from waveboost.structs.rows import Shard

_OBJECTIVES: dict[str, Callable[[Config, BoundTargets], Objective]] = {
    **dict.fromkeys(("regression", "huber", "fair"), pointwise.Pointwise),
    **dict.fromkeys(("regression_l1", "quantile", "mape"), pointwise.QuantileFit),
    **dict.fromkeys(("poisson", "gamma", "tweedie"), pointwise.LogLinear),
    **dict.fromkeys(("binary", "multiclassova"), pointwise.Logistic),
    "multiclass": pointwise.Softmax,
    "cross_entropy": pointwise.CrossEntropy,
    "cross_entropy_lambda": pointwise.CrossEntropyLambda,
    "lambdarank": ranking.LambdaRank,
    "rank_xendcg": ranking.CrossEntropyNdcg,
}


__all__ = ["Objective", "create_objective"]


def create_objective(config: Config, shard: Shard, backend: Backend, collective: Collective) -> Objective:
    """A built-in objective. Every rank calls this, and all raise `InputError` if any has a bad label."""
    if fits_square_roots(config):
        labels = shard.targets.labels.astype(np.float64)
        shard = replace(
            shard, targets=replace(shard.targets, labels=np.copysign(np.sqrt(np.abs(labels)), labels))
        )
    targets = BoundTargets.of(shard, backend, collective)
    targets.require_weights(NOT_NEGATIVE, f"objective={config.objective!r}")
    return _OBJECTIVES[config.objective](config, targets)
