"""Turning a tree's gradients into integers. Twin of quantize.cu."""

import math
from typing import TypeVar

import numpy as np

from waveboost.backends.cpu.math.hashing import hash64
from waveboost.backends.cpu.runtime.compiler import helper, kernel, share
from waveboost.backends.cpu.runtime.spinning_pool import ParallelKernel
from waveboost.backends.cpu.tree.records import Sums
from waveboost.backends.interface.records import EXPONENTS

_LEAST_EXPONENT = 37

Integer = TypeVar("Integer", int, np.int64)


@helper
def to_31_bits(value: float, factor: float) -> np.int64:
    return np.int64(np.int32(np.rint(np.float32(value * factor))))


@helper
def compacted(gradient: Integer, hessian: Integer) -> Integer:
    """gradient * 2^32 + hessian: linear, so that one addition adds both."""
    return (gradient << 32) + hessian


@helper
def expanded(word: int) -> Sums:
    hessian = (word << 32) >> 32
    return (word - hessian) >> 32, hessian


@helper
def _rounded_at_random(value: np.int64, noise: np.uint64) -> np.int64:
    return min((value + np.int64(noise & np.uint64(0x7FFF))) >> 15, np.int64(32767))


@ParallelKernel
def count_exponents(
    part: int,
    parts: int,
    control: np.ndarray,
    bits: np.ndarray,
    in_bag: np.ndarray,
    copies: np.ndarray,
) -> None:
    """Count into `copies`. Each part has four, so that equal exponents do not queue for one counter."""
    begin, end = share(len(bits), part, parts)
    own = copies[4 * part :]
    for row in range(np.uint64(begin), np.uint64(end)):
        kept = len(in_bag) == 0 or in_bag[row] != 0
        gradient, hessian = bits[row, 0] >> 23 & 255, bits[row, 1] >> 23 & 255
        own[row & 3, gradient] += kept
        own[row & 3, EXPONENTS + hessian] += kept


@helper
def _spread(counts: np.ndarray) -> tuple[int, bool]:
    """The highest biased exponent, and whether the largest value is more than about 128 times the mean."""
    top = rows = mass = 0
    for exponent in range(len(counts)):
        top, rows = exponent if counts[exponent] else top, rows + counts[exponent]
    for exponent in range(max(top - 24, 0), top + 1):
        mass += counts[exponent] << (24 - top + exponent)
    return max(top, _LEAST_EXPONENT), rows << 17 > mass


@kernel
def choose_scale(exponent_counts: np.ndarray, gradient_bits: int, scales: np.ndarray) -> None:
    gradient_top, gradients_spread = _spread(exponent_counts[:EXPONENTS])
    hessian_top, hessians_spread = _spread(exponent_counts[EXPONENTS:])
    scale, wide = scales[0], gradient_bits == 32 if gradient_bits else gradients_spread or hessians_spread
    gradient_shift, hessian_shift, dropped = 156 - gradient_top, 156 - hessian_top, 0 if wide else 15
    scale.gradient_unit = math.ldexp(1.0, dropped - gradient_shift)
    scale.hessian_unit = math.ldexp(1.0, dropped - hessian_shift)
    scale.gain_factor = math.ldexp(1.0, 2 * gradient_shift - hessian_shift - dropped)
    scale.gradient_factor = math.ldexp(1.0, gradient_shift)
    scale.hessian_factor = math.ldexp(1.0, hessian_shift)
    scale.wide, scale.finite = wide, max(gradient_top, hessian_top) < 255


@ParallelKernel
def quantize(
    part: int,
    parts: int,
    control: np.ndarray,
    values: np.ndarray,
    in_bag: np.ndarray,
    scales: np.ndarray,
    key: np.uint64,
    first_row: int,
    words: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Write each row's compacted word, and each part's gradient, hessian and rows in the bag.

    `values` are the pairs, flattened so that the compiler knows their stride and can vectorise.
    """
    begin, end = share(len(words), part, parts)
    scale = scales[0]
    gradient_factor, hessian_factor, wide = scale.gradient_factor, scale.hessian_factor, scale.wide
    own_values, own_words, own_bag = values[2 * begin :], words[begin:end], in_bag[begin:end]
    for at in range(len(own_words)):
        gradient = to_31_bits(own_values[np.uint64(2 * at)], gradient_factor)
        hessian = to_31_bits(own_values[np.uint64(2 * at + 1)], hessian_factor)
        if not wide:
            noise = hash64(key, first_row + begin + at)
            gradient = _rounded_at_random(gradient, noise)
            hessian = _rounded_at_random(hessian, noise >> np.uint64(32))
        own_words[at] = compacted(gradient, hessian)
    gradient_sum = hessian_sum = rows = 0
    for at in range(len(own_words)):
        kept = len(own_bag) == 0 or own_bag[at] != 0
        row_gradient, row_hessian = expanded(own_words[at] if kept else 0)
        gradient_sum, hessian_sum, rows = gradient_sum + row_gradient, hessian_sum + row_hessian, rows + kept
    sums[part, 0], sums[part, 1], sums[part, 2] = gradient_sum, hessian_sum, rows
