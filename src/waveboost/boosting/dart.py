"""DART: which earlier rounds a round leaves out, and what becomes of them."""

import numpy as np

from waveboost.parameters import Config
from waveboost.utils.randomness import Purpose, stream_key, uniforms


def draw_drops(config: Config, weights: list[float], round_number: int) -> list[int]:
    """`weights` are the earlier rounds' shrinkages as they now stand."""
    draws = uniforms(stream_key(Purpose.DART, config.drop_seed, round_number), np.arange(len(weights) + 1))
    if not weights or draws[0] < config.skip_drop:
        return []
    rounds: list[int] = np.flatnonzero(draws[1:] < _chances(config, np.array(weights))).tolist()
    return rounds[: config.max_drop] if config.max_drop > 0 else rounds


def factors(config: Config, drops: int) -> tuple[float, float]:
    """The new trees' shrinkage, and the factor on the dropped trees once the new ones are in."""
    rate = config.learning_rate
    total = drops + (rate if config.xgboost_dart_mode and drops else 1)
    return rate / total, drops / total


def _chances(config: Config, weights: np.ndarray) -> np.ndarray:
    limit = config.max_drop if config.max_drop > 0 else np.inf
    if config.uniform_drop:
        return np.full(len(weights), min(config.drop_rate, limit / len(weights)))
    total = np.cumsum(weights)[-1]  # In order, unlike a sum, whose order depends on the processor.
    per_weight = len(weights) / total
    return np.asarray(min(config.drop_rate, limit * per_weight / total) * weights * per_weight)
