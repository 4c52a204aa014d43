"""Exact sums of the metrics that look at one row at a time."""

from collections.abc import Callable
from functools import cache

import numpy as np

from waveboost.backends.cpu.backend import CpuBackend
from waveboost.backends.cpu.links import predictions_of
from waveboost.backends.cpu.math.elementary import at_least, exp, expm1, log, log1p
from waveboost.backends.cpu.math.exact import sum_in_batches
from waveboost.backends.cpu.runtime.compiler import helper, kernel
from waveboost.backends.cpu.runtime.loops import formula, specialised
from waveboost.backends.cpu.targets import StoredTargets, Weights, weight_at
from waveboost.structs.losses import Link, Measure, Output


@helper
def _surprise(chance: float) -> float:
    return -log(at_least(chance, 1e-15))


@helper
def _entropy(chance: float, label: float) -> float:
    return -(label * log(at_least(chance, 1e-12)) + (1.0 - label) * log(at_least(1.0 - chance, 1e-12)))


@formula
def l2(prediction: float, label: float, weight: float, option: float) -> float:
    return (prediction - label) * (prediction - label) * weight


@formula
def l1(prediction: float, label: float, weight: float, option: float) -> float:
    return abs(prediction - label) * weight


@formula
def quantile(prediction: float, label: float, weight: float, alpha: float) -> float:
    return (alpha - 1.0 if label < prediction else alpha) * (label - prediction) * weight


@formula
def huber(prediction: float, label: float, weight: float, alpha: float) -> float:
    error = abs(prediction - label)
    return (0.5 * error * error if error <= alpha else alpha * (error - 0.5 * alpha)) * weight


@formula
def fair(prediction: float, label: float, weight: float, scale: float) -> float:
    error = abs(prediction - label)
    return scale * (error - scale * log1p(error / scale)) * weight


@formula
def mape(prediction: float, label: float, weight: float, option: float) -> float:
    return abs(prediction - label) / at_least(abs(label), 1.0) * weight


@formula
def poisson(prediction: float, label: float, weight: float, option: float) -> float:
    mean = at_least(prediction, 1e-10)
    return (mean - label * log(mean)) * weight


@formula
def gamma(prediction: float, label: float, weight: float, option: float) -> float:
    return (label / prediction - log(1.0 / prediction)) * weight


@formula
def gamma_deviance(prediction: float, label: float, weight: float, option: float) -> float:
    ratio = label / (prediction + 1e-9)
    return (ratio - log(ratio) - 1.0) * weight


@formula
def tweedie(prediction: float, label: float, weight: float, power: float) -> float:
    score, lower, upper = log(at_least(prediction, 1e-10)), 1.0 - power, 2.0 - power
    return (exp(upper * score) / upper - label * exp(lower * score) / lower) * weight


@formula
def binary_logloss(prediction: float, label: float, weight: float, option: float) -> float:
    return _surprise(prediction if label > 0.0 else 1.0 - prediction) * weight


@formula
def binary_error(prediction: float, label: float, weight: float, option: float) -> float:
    return weight if (prediction > 0.5) != (label > 0.0) else 0.0


@formula
def cross_entropy(prediction: float, label: float, weight: float, option: float) -> float:
    return _entropy(prediction, label) * weight


@formula
def cross_entropy_lambda(prediction: float, label: float, weight: float, option: float) -> float:
    return _entropy(-expm1(-weight * prediction), label)


@formula
def kullback_leibler(prediction: float, label: float, weight: float, option: float) -> float:
    return (_entropy(prediction, label) - _entropy(label, label)) * weight


@formula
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


def summer(
    backend: CpuBackend, targets: StoredTargets, measure: Measure, option: float, output: Output
) -> Callable[[np.ndarray], np.ndarray]:
    """A function from scores [trees a round][rows] to the exact sum of the rows' terms, on the host."""

    def write_terms(scores: np.ndarray, span: slice, terms: np.ndarray) -> None:
        labels, weights = targets.labels[span], targets.weights_in(span)
        if measure < Measure.MULTI_LOGLOSS:
            predictions = predictions_of(scores[0, span], output)
        else:
            own = scores[labels.astype(np.intp), np.arange(span.start, span.stop)]
            if measure == Measure.MULTI_ERROR:
                # Every link keeps the order of the classes, so raw scores decide.
                missed = np.count_nonzero(scores[:, span] >= own, axis=0) > option
                terms[:] = missed if weights is None else missed * weights
                return
            softmax = output.link == Link.SOFTMAX
            predictions = (
                _softmax_of_own_class(scores, span.start, own) if softmax else predictions_of(own, output)
            )
        _loop(globals()[measure.name.lower()])(predictions, labels, weights, option, terms)

    return lambda scores: sum_in_batches(
        backend, targets.count, lambda span, terms: write_terms(scores, span, terms), 8 * len(scores)
    )
