"""Gradients and hessians of the losses that look at one row at a time."""

from collections.abc import Callable
from functools import cache
from typing import TypeAlias

import numpy as np

from waveboost.backends.cpu.backend import CpuOperations
from waveboost.backends.cpu.math.elementary import (
    ONE32,
    ZERO32,
    at_least,
    at_most,
    decay32,
    exp,
    expm1,
    logistic32,
    softplus,
)
from waveboost.backends.cpu.runtime.compiler import helper, kernel
from waveboost.backends.cpu.runtime.loops import in_spans, specialised
from waveboost.backends.cpu.targets import Weights, weight_at
from waveboost.backends.interface.gradients import GradientOperations, GradientWriter
from waveboost.backends.interface.targets import StoredTargets
from waveboost.structs.losses import Options

Pair: TypeAlias = tuple[np.float32, np.float32]

_LARGEST = np.finfo(np.float32).max
_SOFTMAX_BATCH = 256


@helper
def _narrow(gradient: float | np.float32, hessian: float | np.float32) -> Pair:
    """A score that has run away gives a huge gradient, not an infinite one."""
    bounded = at_most(at_least(np.float32(gradient), -_LARGEST), _LARGEST)
    return bounded, at_most(np.float32(hessian), _LARGEST)


@helper
def _sign(value: float) -> float:
    return 1.0 if value > 0.0 else -1.0 if value < 0.0 else 0.0


@helper
def l2(score: float, label: float, weight: float, options: Options) -> Pair:
    return _narrow((score - label) * weight, weight)


@helper
def l1(score: float, label: float, weight: float, options: Options) -> Pair:
    return _narrow(_sign(score - label) * weight, weight)


@helper
def huber(score: float, label: float, weight: float, options: Options) -> Pair:
    alpha = options[0]
    return _narrow(at_most(at_least(score - label, -alpha), alpha) * weight, weight)


@helper
def fair(score: float, label: float, weight: float, options: Options) -> Pair:
    error = score - label
    damping = options[0] / (abs(error) + options[0])
    return _narrow(error * damping * weight, damping * damping * weight)


@helper
def quantile(score: float, label: float, weight: float, options: Options) -> Pair:
    alpha = options[0]
    return _narrow((1.0 - alpha if score >= label else -alpha) * weight, weight)


@helper
def mape(score: float, label: float, weight: float, options: Options) -> Pair:
    return _narrow(_sign(score - label) * weight / at_least(abs(label), 1.0), weight)


@helper
def poisson(score: float, label: float, weight: float, options: Options) -> Pair:
    mean, hessian_factor = exp(score), options[0]
    return _narrow((mean - label) * weight, mean * weight * hessian_factor)


@helper
def gamma(score: float, label: float, weight: float, options: Options) -> Pair:
    ratio = label * exp(-score)
    return _narrow((1.0 - ratio) * weight, ratio * weight)


@helper
def tweedie(score: float, label: float, weight: float, options: Options) -> Pair:
    lower, upper = 1.0 - options[0], 2.0 - options[0]
    observed, expected = label * exp(lower * score), exp(upper * score)
    return _narrow((expected - observed) * weight, (upper * expected - lower * observed) * weight)


@helper
def binary(score: float, label: float, weight: float, options: Options) -> Pair:
    sigmoid, positive = np.float32(options[0]), label == options[1]
    scale = np.float32(weight) * (np.float32(options[2]) if positive else np.float32(options[3])) * sigmoid
    yes, no = logistic32(np.float32(score) * sigmoid)
    return (-no if positive else yes) * scale, yes * no * sigmoid * scale


@helper
def cross_entropy(score: float, label: float, weight: float, options: Options) -> Pair:
    yes, no = logistic32(np.float32(score))
    return _narrow(((1.0 - label) * yes - label * no) * weight, yes * no * weight)


@helper
def cross_entropy_lambda(score: float, label: float, weight: float, options: Options) -> Pair:
    odds, exposure = exp(score), weight * softplus(score)
    probability = at_least(-expm1(-exposure), 1e-150)
    slope = weight * (odds / (1.0 + odds))
    bend = (exp(-exposure) * odds * weight - probability) / (probability * probability)
    return _narrow((1.0 - label / probability) * slope, slope / (1.0 + odds) * (1.0 + label * bend))


@cache
def _loop(derivatives: Callable[..., Pair]) -> Callable[..., None]:
    def write(
        scores: np.ndarray, labels: np.ndarray, weights: Weights, options: Options, pairs: np.ndarray
    ) -> None:
        for row in range(len(scores)):
            gradient, hessian = derivatives(scores[row], labels[row], weight_at(weights, row), options)
            # Unsigned indices cannot count from the end, which would keep the loop from vectorising.
            pairs[np.uint64(2 * row)] = gradient
            pairs[np.uint64(2 * row + 1)] = hessian

    return specialised(write, derivatives)


@kernel
def _write_softmax(
    scores: np.ndarray, labels: np.ndarray, weights: Weights, start: int, stop: int, pairs: np.ndarray
) -> None:
    classes = len(scores)
    factor = np.float32(classes / (classes - 1))
    top, leader = np.empty(_SOFTMAX_BATCH), np.empty(_SOFTMAX_BATCH, np.int32)
    # The leader's odds are 1. The others are summed apart, so that 1 - p is accurate where it is tiny.
    odds, others = np.empty((classes, _SOFTMAX_BATCH), np.float32), np.empty(_SOFTMAX_BATCH, np.float32)
    for first in range(start, stop, _SOFTMAX_BATCH):
        count = min(_SOFTMAX_BATCH, stop - first)
        for row in range(count):
            top[row], leader[row], others[row] = -np.inf, 0, ZERO32
        for tree in range(classes):
            own = scores[tree, first:]
            for row in range(count):
                leads = own[row] > top[row]
                leader[row] = np.int32(tree) if leads else leader[row]
                top[row] = own[row] if leads else top[row]
        for tree in range(classes):
            own = scores[tree, first:]
            for row in range(count):
                value = decay32(np.float32(top[row] - own[row]))
                odds[tree, row] = value
                others[row] += ZERO32 if leader[row] == tree else value
        own_labels = labels[first:]
        for tree in range(classes):
            own_pairs = pairs[tree, 2 * first :]
            for row in range(count):
                total = ONE32 + others[row]
                inverse, weight = ONE32 / total, np.float32(weight_at(weights, first + row))
                yes = odds[tree, row] * inverse
                no = (others[row] if leader[row] == tree else total - odds[tree, row]) * inverse
                own_pairs[np.uint64(2 * row)] = (-no if own_labels[row] == tree else yes) * weight
                own_pairs[np.uint64(2 * row + 1)] = factor * yes * no * weight


class CpuGradients(CpuOperations, GradientOperations):
    """`GradientOperations` on the CPU."""

    def pointwise_writer(self, targets: StoredTargets, formula: str, options: Options) -> GradientWriter:
        loop = _loop(globals()[formula])

        def write(scores: np.ndarray, gradients: np.ndarray) -> None:
            scores, pairs = scores.reshape(-1), gradients.reshape(-1, 2)

            def write_span(span: slice) -> None:
                loop(
                    scores[span],
                    targets.labels[span],
                    targets.weights_in(span),
                    options,
                    pairs[span].reshape(-1),
                )

            in_spans(self.backend, targets.count, write_span)

        return write

    def softmax_writer(self, targets: StoredTargets, classes: int) -> GradientWriter:

        def write(scores: np.ndarray, gradients: np.ndarray) -> None:
            pairs = gradients.reshape(classes, 2 * targets.count)

            def write_span(span: slice) -> None:
                _write_softmax(scores, targets.labels, targets.weights, span.start, span.stop, pairs)

            in_spans(self.backend, targets.count, write_span, classes)

        return write
