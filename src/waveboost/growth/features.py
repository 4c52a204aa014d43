"""Choosing a round's features, and laying out their bins in a histogram."""

import numpy as np

from waveboost.backends.interface.growth import Blueprint, Selection
from waveboost.utils.randomness import Purpose, hashes, stream_key


def draw_features(blueprint: Blueprint, seed: int, round_number: int) -> np.ndarray:
    """The features with the lowest hashes, ascending."""
    draws = hashes(stream_key(Purpose.TREE_FEATURES, seed, round_number), np.arange(len(blueprint.features)))
    return np.sort(np.argpartition(draws, blueprint.active_features - 1)[: blueprint.active_features])


def lay_out(blueprint: Blueprint, active: np.ndarray) -> Selection:
    features = blueprint.features
    active = active.astype(np.int32)
    starts = np.zeros(len(active) + 1, np.int32)
    np.cumsum(blueprint.feature_cells[active], out=starts[1:])
    first_cells, ordinals = np.full((2, len(features)), -1, np.int32)
    first_cells[active] = starts[:-1]
    ordinals[active] = np.arange(len(active))

    cuts = np.searchsorted(starts, np.arange(blueprint.parts + 1) * int(starts[-1]) // blueprint.parts)
    part = blueprint.rank % blueprint.parts
    own = active[cuts[part] : cuts[part + 1]]
    categorical = features["category_slot"][own] >= 0
    return Selection(active, first_cells, ordinals, own[~categorical], own[categorical], starts[cuts])
