"""Fitting one round's trees."""

import numpy as np

from waveboost.backends import Backend
from waveboost.backends.interface.growth_records import Batch
from waveboost.boosting.ensemble import Ensemble
from waveboost.boosting.history import History
from waveboost.boosting.modes import BoostingMode
from waveboost.boosting.sampling import create_sampler
from waveboost.boosting.scores import Scores
from waveboost.collectives.base import Collective
from waveboost.growth.grower import Grower
from waveboost.growth.spec import make_growth_spec
from waveboost.objectives import create_objective
from waveboost.parameters import Config
from waveboost.structs.arrays import Array
from waveboost.structs.rows import Shard


class Learner:
    """The objective, the row sampler and the grower: all that must be built anew when parameters change.

    `fits_last_scores` is the boosting mode's.
    """

    def __init__(
        self,
        config: Config,
        shard: Shard,
        features: np.ndarray,
        backend: Backend,
        collective: Collective,
        fits_last_scores: bool,
    ) -> None:
        self._backend = backend
        self._gradients = backend.empty((config.trees_per_round, shard.rows.count, 2), np.float32)
        self.objective = create_objective(config, shard, backend, collective)
        self._sampler = create_sampler(config, shard, backend, collective)
        leaf_fitter = self.objective.create_leaf_fitter()
        spec = make_growth_spec(config, shard, features, backend, collective)
        next_gradients = self.objective.writer if fits_last_scores and self._sampler.takes_all else None
        self.grower = Grower(spec, shard.rows, backend, collective, leaf_fitter, next_gradients)
        self._written_for: tuple[int, int] | None = None
        """The history's `version` for which the grower has written the gradients ahead."""

    def fit_round(
        self,
        config: Config,
        mode: BoostingMode,
        ensemble: Ensemble,
        training: Scores,
        custom_gradients: tuple[Array, Array] | None,
    ) -> bool:
        """Grow a round's trees, and return whether any has a split. They are not yet in the model."""
        grower, number, fitted = self.grower, ensemble.history.attempts, mode.scores_to_fit()
        is_written = self._written_for == ensemble.history.version and custom_gradients is None
        self._written_for = None
        if custom_gradients is not None:
            self._backend.scoring.interleave(*custom_gradients, self._gradients)
        elif not is_written:
            self.objective.write_gradients(fitted, self._gradients, number)
        in_bag = self._sampler.draw(self._gradients, number)
        grower.choose_features(config.feature_fraction_seed, number)
        scores, any_split = training.values if mode.adds_as_grown else None, False
        meanwhile = ensemble.receive if mode.changes_old_trees else ensemble.receive_and_export
        for first in range(0, config.trees_per_round, grower.spec.batch):
            batch = Batch(self._gradients, in_bag, scores, mode.shrinkage(config), number, first, is_written)
            any_split |= grower.grow(batch, fitted, meanwhile)
            ensemble.expect_batch(grower)
        return any_split

    def note_added(self, history: History) -> None:
        """Call once the round's trees have joined the scores, which a look-ahead took for granted."""
        self._written_for = history.version if self.grower.looks_ahead else None
