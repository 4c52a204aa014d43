"""Exact sums of the metrics that look at one row at a time."""

from collections.abc import Callable
from functools import cache

import numpy as np

from waveboost.backends.cpu.backend import CpuOperations
from waveboost.backends.cpu.links import predictions_of
from waveboost.backends.cpu.math.elementary import at_least, exp, expm1, log, log1p
from waveboost.backends.cpu.math.exact import sum_in_batches
from waveboost.backends.cpu.runtime.compiler import helper, kernel
from waveboost.backends.cpu.runtime.loops import specialised
from waveboost.backends.cpu.targets import Weights, weight_at
from waveboost.backends.interface.metrics import MetricOperations, MetricSum
from waveboost.backends.interface.targets import StoredTargets
from waveboost.structs.losses import Link, LinkFunction, RowLoss


@helper
def _surprise(probability: float) -> float:
    return -log(at_least(probability, 1e-15))


@helper
def _entropy(probability: float, label: float) -> float:
    return -(
        label * log(at_least(probability, 1e-12)) + (1.0 - label) * log(at_least(1.0 - probability, 1e-12))
    )


@helper
def l2(prediction: float, label: float, weight: float, option: float) -> float:
    return (prediction - label) * (prediction - label) * weight


@helper
def l1(prediction: float, label: float, weight: float, option: float) -> float:
    return abs(prediction - label) * weight


@helper
def quantile(prediction: float, label: float, weight: float, alpha: float) -> float:
    return (alpha - 1.0 if label < prediction else alpha) * (label - prediction) * weight


@helper
def huber(prediction: float, label: float, weight: float, alpha: float) -> float:
    error = abs(prediction - label)
    return (0.5 * error * error if error <= alpha else alpha * (error - 0.5 * alpha)) * weight


@helper
def fair(prediction: float, label: float, weight: float, scale: float) -> float:
    error = abs(prediction - label)
    return scale * (error - scale * log1p(error / scale)) * weight


@helper
def mape(prediction: float, label: float, weight: float, option: float) -> float:
    return abs(prediction - label) / at_least(abs(label), 1.0) * weight


@helper
def poisson(prediction: float, label: float, weight: float, option: float) -> float:
    mean = at_least(prediction, 1e-10)
    return (mean - label * log(mean)) * weight


@helper
def gamma(prediction: float, label: float, weight: float, option: float) -> float:
    return (label / prediction - log(1.0 / prediction)) * weight


@helper
def gamma_deviance(prediction: float, label: float, weight: float, option: float) -> float:
    ratio = label / (prediction + 1e-9)
    return (ratio - log(ratio) - 1.0) * weight


@helper
def tweedie(prediction: float, label: float, weight: float, power: float) -> float:
    score, lower, upper = log(at_least(prediction, 1e-10)), 1.0 - power, 2.0 - power
    return (exp(upper * score) / upper - label * exp(lower * score) / lower) * weight


@helper
def binary_logloss(prediction: float, label: float, weight: float, option: float) -> float:
    return _surprise(prediction if label > 0.0 else 1.0 - prediction) * weight


@helper
def binary_error(prediction: float, label: float, weight: float, option: float) -> float:
    return weight if (prediction > 0.5) != (label > 0.0) else 0.0


@helper
def cross_entropy(prediction: float, label: float, weight: float, option: float) -> float:
    return _entropy(prediction, label) * weight


@helper
def cross_entropy_lambda(prediction: float, label: float, weight: float, option: float) -> float:
    return _entropy(-expm1(-weight * prediction), label)


@helper
def kullback_leibler(prediction: float, label: float, weight: float, option: float) -> float:
    return (_entropy(prediction, label) - _entropy(label, label)) * weight


@helper
def multi_logloss(prediction: float, label: float, weight: float, option: float) -> float:
    """The prediction is that of the row's own class."""
    return _surprise(prediction) * weight


@cache
def _loop(term: Callable[..., float]) -> Callable[..., None]:
    def write(
        predictions: np.ndarray, labels: np.ndarray, weights: Weights, option: float, terms: np.ndarray
    ) -> None:
        for row in range(len(predictions)):
            terms[row] = term(predictions[row], labels[row], weight_at(weights, row), option)

    return specialised(write, term)


@kernel
def _softmax_of_own_class(scores: np.ndarray, first: int, own: np.ndarray) -> np.ndarray:
    top, total = np.empty(len(own)), np.empty(len(own))
    for row in range(len(own)):
        top[row], total[row] = -np.inf, 0.0
    for tree in range(len(scores)):
        of_class = scores[tree, first:]
        for row in range(len(own)):
            top[row] = at_least(top[row], of_class[row])
    for tree in range(len(scores)):
        of_class = scores[tree, first:]
        for row in range(len(own)):
            total[row] += exp(of_class[row] - top[row])
    for row in range(len(own)):
        total[row] = exp(own[row] - top[row]) / total[row]
    return total


class CpuMetrics(CpuOperations, MetricOperations):
    """`MetricOperations` on the CPU."""

    def loss_sum(
        self, targets: StoredTargets, loss: RowLoss, option: float, output: LinkFunction
    ) -> MetricSum:

        def write_terms(scores: np.ndarray, span: slice, terms: np.ndarray) -> None:
            labels, weights = targets.labels[span], targets.weights_in(span)
            if loss < RowLoss.MULTI_LOGLOSS:
                predictions = predictions_of(scores[0, span], output)
            else:
                own = scores[labels.astype(np.intp), np.arange(span.start, span.stop)]
                if loss == RowLoss.MULTI_ERROR:
                    # Every link keeps the order of the classes, so raw scores decide.
                    missed = np.count_nonzero(scores[:, span] >= own, axis=0) > option
                    terms[:] = missed if weights is None else missed * weights
                    return
                softmax = output.link == Link.SOFTMAX
                predictions = (
                    _softmax_of_own_class(scores, span.start, own) if softmax else predictions_of(own, output)
                )
            _loop(globals()[loss.name.lower()])(predictions, labels, weights, option, terms)

        return lambda scores: sum_in_batches(
            self.backend, targets.count, lambda span, terms: write_terms(scores, span, terms), 8 * len(scores)
        )
