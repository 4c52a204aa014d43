"""Choosing a round's features, and laying out their bins in a histogram."""

import numpy as np

from waveboost.backends.interface.growth_records import FeatureLayout, GrowthSpec
from waveboost.utils.randomness import Purpose, hashes, stream_key


def draw_features(spec: GrowthSpec, seed: int, round_number: int) -> np.ndarray:
    """The features with the lowest hashes, ascending."""
    draws = hashes(stream_key(Purpose.TREE_FEATURES, seed, round_number), np.arange(len(spec.features)))
    return np.sort(np.argpartition(draws, spec.active_features - 1)[: spec.active_features])


def lay_out(spec: GrowthSpec, active: np.ndarray) -> FeatureLayout:
    features = spec.features
    active = active.astype(np.int32)
    starts = np.zeros(len(active) + 1, np.int32)
    np.cumsum(spec.feature_cells[active], out=starts[1:])
    first_cells, ordinals = np.full((2, len(features)), -1, np.int32)
    first_cells[active] = starts[:-1]
    ordinals[active] = np.arange(len(active))

    cuts = np.searchsorted(starts, np.arange(spec.parts + 1) * int(starts[-1]) // spec.parts)
    part = spec.rank % spec.parts
    own = active[cuts[part] : cuts[part + 1]]
    categorical = features["category_slot"][own] >= 0
    return FeatureLayout(active, first_cells, ordinals, own[~categorical], own[categorical], starts[cuts])
