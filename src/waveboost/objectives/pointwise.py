"""Losses that look at one row at a time."""

from collections.abc import Callable

import numpy as np

from waveboost.errors import InputError
from waveboost.objectives import targets as rules
from waveboost.objectives.base import Objective
from waveboost.objectives.selection import Quantiles
from waveboost.objectives.targets import BoundTargets
from waveboost.parameters import Config
from waveboost.structs.arrays import Array
from waveboost.structs.losses import Term
from waveboost.utils import portable_math

_LEAST_SHARE = 1e-15
"""Keeps the start score of an absent class finite."""


def _writer(targets: BoundTargets, loss: str, *options: float) -> Callable[[Array, Array], None]:
    padded = tuple(float(option) for option in (*options, 0, 0, 0, 0)[:4])
    return targets.backend.operations("gradients").pointwise_writer(
        targets.backend, targets.stored, loss, padded
    )


def _log_odds(share: float) -> float:
    share = min(max(share, _LEAST_SHARE), 1 - _LEAST_SHARE)
    return portable_math.log(share / (1 - share))


class Pointwise(Objective):
    """A loss with one formula, which starts from the mean label."""

    labels = rules.MODERATE

    def __init__(self, config: Config, targets: BoundTargets) -> None:
        targets.require_labels(self.labels, f"objective={config.objective!r}")
        self._targets = targets
        self.writer = self._write = _writer(targets, *self._formula(config))

    def _formula(self, config: Config) -> tuple[str, float]:
        """The name of the back ends' formula, and its option."""
        return {
            "regression": ("l2", 0.0),
            "regression_l1": ("l1", 0.0),
            "huber": ("huber", config.alpha),
            "fair": ("fair", config.fair_c),
            "quantile": ("quantile", config.alpha),
            "tweedie": ("tweedie", config.tweedie_variance_power),
            "poisson": ("poisson", portable_math.exp(config.poisson_max_delta_step)),
        }.get(config.objective, (config.objective, 0.0))

    def _score_of(self, mean: float) -> float:
        return mean

    def start_scores(self) -> np.ndarray:
        return np.array([self._score_of(self._targets.mean_label())])

    def write_gradients(self, scores: Array, gradients: Array, round_number: int) -> None:
        self._write(scores, gradients)


class LogLinear(Pointwise):
    """Poisson, gamma and Tweedie."""

    labels = rules.NOT_NEGATIVE

    def __init__(self, config: Config, targets: BoundTargets) -> None:
        super().__init__(config, targets)
        if targets.mean_label() == 0:
            raise InputError(f"objective={config.objective!r} needs a label above 0, but all labels are 0.")

    def _score_of(self, mean: float) -> float:
        return portable_math.log(mean)


class CrossEntropy(Pointwise):
    labels = rules.CHANCES

    def _score_of(self, mean: float) -> float:
        return _log_odds(mean)


class CrossEntropyLambda(CrossEntropy):
    """Weights are exposures, rather than factors on the loss."""

    def _formula(self, config: Config) -> tuple[str, float]:
        self._targets.require_weights(rules.POSITIVE, "objective='cross_entropy_lambda'")
        return "cross_entropy_lambda" if self._targets.weighted else "cross_entropy", 0.0

    def _score_of(self, mean: float) -> float:
        return portable_math.log(portable_math.expm1(max(mean, _LEAST_SHARE)))


class QuantileFit(Pointwise):
    """L1, quantile and MAPE: gradients give a tree its shape, and quantiles its values."""

    renews_leaves = True

    def __init__(self, config: Config, targets: BoundTargets) -> None:
        super().__init__(config, targets)
        alpha = config.alpha if config.objective == "quantile" else 0.5
        term = Term.INVERSE_MAGNITUDE if config.objective == "mape" else Term.ONE
        self._start = targets.backend.zeros(1, np.float64)
        self._quantiles = Quantiles(targets, alpha, term, config.num_leaves)

    def start_scores(self) -> np.ndarray:
        self._quantiles.write(None, None, self._start)
        return self._targets.backend.download(self._start)

    def renew_leaves(self, scores: Array, leaves: Array, values: Array) -> None:
        self._quantiles.write(scores.reshape(-1), leaves, values)


class Logistic(Objective):
    """Binary, or one class against the rest for each tree of a round."""

    def __init__(self, config: Config, targets: BoundTargets) -> None:
        binary = config.objective == "binary"
        rule = rules.ZERO_OR_ONE if binary else rules.class_numbers(config.num_class)
        targets.require_labels(rule, f"objective={config.objective!r}")
        self._targets, self._sigmoid = targets, config.sigmoid
        self._classes = [1] if binary else list(range(config.num_class))
        self._writers = [
            _writer(targets, "binary", config.sigmoid, label, *self._class_weights(config, label))
            for label in self._classes
        ]
        self.writer = self._writers[0] if binary else None

    def _class_weights(self, config: Config, label: int) -> tuple[float, float]:
        """Of positive rows, and of negative ones."""
        if config.is_unbalance:
            [positives] = self._targets.totals(Term.IN_CLASS, [label], weighted=False)
            negatives = self._targets.total_rows - positives
            if positives and negatives:
                return max(negatives / positives, 1.0), max(positives / negatives, 1.0)
        return config.scale_pos_weight, 1.0

    def start_scores(self) -> np.ndarray:
        weights = self._targets.totals(Term.IN_CLASS, self._classes)
        return np.array(
            [_log_odds(weight / self._targets.total_weight) / self._sigmoid for weight in weights]
        )

    def write_gradients(self, scores: Array, gradients: Array, round_number: int) -> None:
        if len(self._writers) == 1:  # Even a view of a device array costs microseconds.
            self._writers[0](scores, gradients)
            return
        for tree, write in enumerate(self._writers):
            write(scores[tree], gradients[tree])


class Softmax(Objective):
    def __init__(self, config: Config, targets: BoundTargets) -> None:
        targets.require_labels(rules.class_numbers(config.num_class), "objective='multiclass'")
        self._targets, self._classes = targets, config.num_class
        operations = targets.backend.operations("gradients")
        self._write = operations.softmax_writer(targets.backend, targets.stored, config.num_class)

    def start_scores(self) -> np.ndarray:
        weights = self._targets.totals(Term.IN_CLASS, range(self._classes))
        shares = (max(weight / self._targets.total_weight, _LEAST_SHARE) for weight in weights)
        return np.array([portable_math.log(share) for share in shares])

    def write_gradients(self, scores: Array, gradients: Array, round_number: int) -> None:
        self._write(scores, gradients)
