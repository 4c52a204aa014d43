"""Random numbers as hashes, so that neither order nor sharding changes them. Twin of hashing.cuh."""

import numpy as np

from waveboost.backends.cpu.runtime.compiler import helper


@helper
def hash64(key: int | np.uint64, value: int | np.uint64) -> np.uint64:
    """64 random bits for `value` in the stream `key`, by SplitMix64. A result may serve as a key."""
    bits = np.uint64(key) + (np.uint64(value) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@helper
def uniform(key: int | np.uint64, value: int | np.uint64) -> float:
    """A number in [0, 1)."""
    return float(np.int64(hash64(key, value) >> np.uint64(11))) * 2.0**-53
