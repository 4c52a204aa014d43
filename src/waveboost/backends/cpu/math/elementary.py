"""Exponentials and logarithms that give the same bits everywhere. Twin of elementary.cuh.

They use only exactly rounded operations, in a fixed order, and no branches, so loops over them vectorise.
"""

from typing import TypeVar

import numpy as np

from waveboost.backends.cpu.runtime.compiler import helper

Real = TypeVar("Real", float, np.float32)

LOG2_E = 1.4426950408889634
# The high parts have so few bits that their products with an exponent are exact.
_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
_LN2_HIGH32, _LN2_LOW32 = np.float32(0.693359375), np.float32(-2.12194440e-4)
# Adding these rounds to a whole number, which is then the sum's lowest bits.
_ROUNDER, _ROUNDER32 = 1.5 * 2.0**52, np.float32(1.5 * 2.0**23)
_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD
_SMALLEST_NORMAL = 2.0**-1022

ZERO32, ONE32 = np.float32(0), np.float32(1)


@helper
def at_least(value: Real, bound: Real) -> Real:
    """Unlike `max`, this keeps a NaN on every device."""
    return bound if value < bound else value


@helper
def at_most(value: Real, bound: Real) -> Real:
    return bound if value > bound else value


@helper
def ordered(value: float) -> np.int64:
    """An int64 that sorts as the number does, with -0 equal to 0."""
    bits = np.float64(value + 0.0).view(np.int64)
    return bits ^ ((bits >> 63) & 0x7FFFFFFFFFFFFFFF)


@helper
def from_ordered(key: np.int64) -> float:
    return np.int64(key ^ ((key >> 63) & 0x7FFFFFFFFFFFFFFF)).view(np.float64)


@helper
def _exp_parts(x: float) -> tuple[float, float]:
    """A power of two and an excess, with exp(x) = power * (1 + excess). It saturates near 1e+-308."""
    x = at_most(at_least(x, -708.0), 709.0)
    rounded = x * LOG2_E + _ROUNDER
    exponent = rounded - _ROUNDER
    rest = (x - exponent * _LN2_HIGH) - exponent * _LN2_LOW
    square = rest * rest
    # Taylor's series, in two halves that can be computed side by side.
    even = 1 / 40320 + square * (1 / 3628800 + square * (1 / 479001600))
    odd = 1 / 362880 + square * (1 / 39916800 + square * (1 / 6227020800))
    even = 1 / 2 + square * (1 / 24 + square * (1 / 720 + square * even))
    odd = 1 / 6 + square * (1 / 120 + square * (1 / 5040 + square * odd))
    power = np.int64((np.float64(rounded).view(np.int64) + 1023) << 52).view(np.float64)
    return power, rest + square * (even + rest * odd)


@helper
def exp(x: float) -> float:
    power, excess = _exp_parts(x)
    return power * (1.0 + excess)


@helper
def expm1(x: float) -> float:
    power, excess = _exp_parts(x)
    return power * excess + (power - 1.0)


@helper
def log(x: float) -> float:
    """Minus infinity for anything below the smallest normal number, negative numbers included."""
    bits = np.float64(x).view(np.int64)
    whole = (bits - _SQRT_HALF_BITS) >> 52
    mantissa = np.int64(bits - (whole << 52)).view(np.float64)
    exponent = float(np.int32(whole))
    # log(mantissa) = 2 atanh(ratio)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    square = ratio * ratio
    fourth = square * square
    even = 2 / 3 + fourth * (2 / 7 + fourth * (2 / 11 + fourth * (2 / 15 + fourth * (2 / 19))))
    odd = 2 / 5 + fourth * (2 / 9 + fourth * (2 / 13 + fourth * (2 / 17 + fourth * (2 / 21))))
    series = 2.0 * ratio + ratio * square * (even + square * odd)
    result = exponent * _LN2_HIGH + (series + exponent * _LN2_LOW)
    return -np.inf if x < _SMALLEST_NORMAL else result if x < np.inf else x


@helper
def log1p(x: float) -> float:
    rounded = 1.0 + x
    return log(rounded) + (x - (rounded - 1.0)) / rounded


@helper
def softplus(x: float) -> float:
    return at_least(x, 0.0) + log1p(exp(-abs(x)))


@helper
def decay32(x: np.float32) -> np.float32:
    """exp(-x) in float32, for x >= 0. It stops falling at 1e-26, well clear of the slow subnormals."""
    x = -at_most(x, np.float32(60))
    rounded = x * np.float32(LOG2_E) + _ROUNDER32
    exponent = rounded - _ROUNDER32
    rest = (x - exponent * _LN2_HIGH32) - exponent * _LN2_LOW32
    series = np.float32(1 / 120) + rest * np.float32(1 / 720)
    series = np.float32(1 / 2) + rest * (np.float32(1 / 6) + rest * (np.float32(1 / 24) + rest * series))
    power = np.int32((np.float32(rounded).view(np.int32) + 127) << 23).view(np.float32)
    return power * (ONE32 + (rest + rest * rest * series))


@helper
def logistic32(x: np.float32) -> tuple[np.float32, np.float32]:
    """The logistic function of x and of -x in float32, each accurate where it is tiny."""
    odds = decay32(abs(x))
    larger = ONE32 / (ONE32 + odds)
    smaller = odds * larger
    return (smaller if x < ZERO32 else larger), (larger if x < ZERO32 else smaller)
