"""Turning a tree's gradients into integers. Twin of quantize.cu."""

from typing import TypeVar

import numpy as np

from waveboost.backends.cpu.math.hashing import hash64
from waveboost.backends.cpu.runtime.compiler import helper, share
from waveboost.backends.cpu.runtime.spinning_pool import ParallelKernel
from waveboost.backends.cpu.tree.records import Scale, Sums
from waveboost.backends.interface.records import EXPONENTS

Integer = TypeVar("Integer", int, np.int64)


@helper
def to_31_bits(value: float, factor: float) -> np.int64:
    return np.int64(np.int32(np.rint(np.float32(value * factor))))


@helper
def remainders(gradient: float, hessian: float, scale: Scale) -> tuple[np.int64, np.int64]:
    """What `to_31_bits` rounded away, in the scale's extra bits. Only the last step rounds."""
    gradient, hessian = gradient * scale.gradient_factor, hessian * scale.hessian_factor
    factor = float(1 << scale.extra_bits)
    return to_31_bits(gradient - np.rint(gradient), factor), to_31_bits(hessian - np.rint(hessian), factor)


@helper
def make_room(sums: np.ndarray, bits: int) -> None:
    """Shift sums of 31-bit values, so that their `remainders` can be added."""
    for at in range(len(sums) if bits else 0):
        sums[at] <<= bits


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
def _sum_in_bag(words: np.ndarray, in_bag: np.ndarray) -> tuple[int, int, int]:
    gradient_sum = hessian_sum = rows = 0
    for at in range(len(words)):
        kept = len(in_bag) == 0 or in_bag[at] != 0
        gradient, hessian = expanded(words[at] if kept else 0)
        gradient_sum, hessian_sum, rows = gradient_sum + gradient, hessian_sum + hessian, rows + kept
    return gradient_sum, hessian_sum, rows


@ParallelKernel
def quantize(
    part: int,
    parts: int,
    control: np.ndarray,
    values: np.ndarray,
    in_bag: np.ndarray,
    scales: np.ndarray,
    keys: np.ndarray,
    first_row: int,
    words: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Write each row's compacted words, and each part's gradient, hessian and rows in the bag.

    `values` are the pairs, flattened so that the compiler knows their stride and can vectorise.
    """
    begin, end = share(words.shape[1], part, parts)
    scale, key = scales[0], keys[0]
    gradient_factor, hessian_factor, wide = scale.gradient_factor, scale.hessian_factor, scale.wide
    own_values, own_words, own_bag = values[2 * begin :], words[0, begin:end], in_bag[begin:end]
    for at in range(len(own_words)):
        gradient = to_31_bits(own_values[np.uint64(2 * at)], gradient_factor)
        hessian = to_31_bits(own_values[np.uint64(2 * at + 1)], hessian_factor)
        if not wide:
            noise = hash64(key, first_row + begin + at)
            gradient = _rounded_at_random(gradient, noise)
            hessian = _rounded_at_random(hessian, noise >> np.uint64(32))
        own_words[at] = compacted(gradient, hessian)
    sums[part, 0], sums[part, 1], sums[part, 2] = _sum_in_bag(own_words, own_bag)
    if scale.extra_bits:
        own_words = words[1, begin:end]
        for at in range(len(own_words)):
            own_words[at] = compacted(*remainders(own_values[2 * at], own_values[2 * at + 1], scale))
        for kind, remainder in enumerate(_sum_in_bag(own_words, own_bag)[:2]):
            sums[part, kind] = (sums[part, kind] << scale.extra_bits) + remainder
