"""From parameters and bins to the rules and sizes of growth."""

import numpy as np

from waveboost.backends import Backend
from waveboost.backends.interface.growth_records import GrowthSpec, set_words
from waveboost.backends.interface.records import CANDIDATE, FEATURE, MAX_JOBS, RULES, record
from waveboost.collectives.base import Collective
from waveboost.errors import InputError
from waveboost.growth.forced import read_forced_splits
from waveboost.parameters import Config
from waveboost.parameters.objectives import Family
from waveboost.structs.rows import BinLayout, Missing, Shard
from waveboost.utils.randomness import Purpose, stream_key

SMALL_DATA_ROWS = 100_000
"""Below this, 31-bit gradients cost little and track LightGBM more closely, so `auto` takes them."""
WIDE_DATA_CELLS = 65_536
"""From this many cells a histogram, the ranks divide the split search."""
_BATCH_ROWS = 16_000_000
"""Trees of a round share their waves until they have this many rows between them, which fills a GPU."""
_MAX_CELLS = 2**31 - 2**16
_MAX_ROWS = 2**33
"""A node's position among the rows must fit beside its gain in a 64-bit key."""
_CELL_BYTES = 16
_LEAST_SLOTS = 4
_FREE_SHARE = 4
"""Histograms, and a batch's rows, each take at most one part in this many of the free memory."""


def feature_table(layout: BinLayout) -> np.ndarray:
    """The stored features, with no constraints."""
    stored = [layout.features[index] for index in layout.used]
    bins = layout.bin_counts[layout.used]
    categorical = np.array([feature.categories is not None for feature in stored], bool)
    missing = np.where(categorical, Missing.NONE, np.array([feature.missing for feature in stored], int))
    short = bins > 256

    table = np.zeros(len(stored), FEATURE)
    table["gain_factor"] = 1
    table["column"] = np.where(short, np.cumsum(short), np.cumsum(~short)) - 1
    table["bins"] = bins
    table["zero_bin"] = [feature.zero_bin for feature in stored]
    table["last_bin"] = bins - 1 - (missing == Missing.NAN)
    table["missing_bin"] = np.select(
        [missing == Missing.NAN, missing == Missing.ZERO], [bins - 1, table["zero_bin"]], -1
    )
    table["category_slot"] = np.where(categorical, np.cumsum(categorical) - 1, -1)
    return table


def make_growth_spec(
    config: Config, shard: Shard, features: np.ndarray, backend: Backend, collective: Collective
) -> GrowthSpec:
    if shard.total_rows > _MAX_ROWS:
        raise InputError(f"The ranks hold {shard.total_rows:,} rows, over the limit of {_MAX_ROWS:,}.")
    layout, growth = shard.rows.layout, backend.growth
    features = _constrained(features, config, layout)
    interactions = _interactions(config, layout)
    penalties = _monotone_penalties(config.monotone_penalty)
    forced_splits = read_forced_splits(config, layout)
    collective.agree({"the forced splits": forced_splits.tolist()})
    always_active = len(np.unique(forced_splits["feature"]))
    active = always_active + _share_of(len(features) - always_active, config.feature_fraction)
    row_ranks = collective.over(shard).size
    held = -(-active * row_ranks // collective.size)
    # Sparse features are many, and most have few bins. A GPU still needs pairs of cells.
    alignment = growth.cell_alignment if shard.rows.sparse is None else min(growth.cell_alignment, 2)
    feature_cells = -(-features["bins"] // alignment) * alignment
    cells = int(np.sort(feature_cells)[len(features) - held :].sum(dtype=np.int64))
    if cells > _MAX_CELLS:
        raise InputError(
            f"The features have {cells:,} bins in all, over the limit of {_MAX_CELLS:,}. Lower max_bin."
        )

    max_depth = min(config.max_depth, config.num_leaves) if config.max_depth > 0 else config.num_leaves
    max_splits = max(1, min(config.num_leaves, shard.total_rows, 2 ** min(max_depth, 20)) - 1)
    all_fit = max_splits >= 2 ** min(max_depth, 20) - 1
    node_capacity = 1 + 2 * max_splits * (1 if all_fit else 3)
    pool_bytes, most_trees = _agree_on_memory(config, shard, backend, collective)

    # Nodes at the depth limit need no histogram, and a wave's nodes seldom outlive two waves.
    wanted_slots = max_splits + 1 if all_fit else 3 * max_splits + 1
    slot_bytes = _CELL_BYTES * cells + CANDIDATE.itemsize * len(features)  # With a new node's candidates.
    affordable = pool_bytes // max(slot_bytes, 1)
    most_trees = min(most_trees, affordable // wanted_slots)
    if config.objective_spec.family is Family.QUANTILE:  # Its leaves are renewed one tree at a time.
        most_trees = 1
    batch = _largest_divisor(config.trees_per_round, min(most_trees, growth.max_batch))
    slots = max(_LEAST_SLOTS, min(wanted_slots, affordable))
    max_jobs = min(MAX_JOBS, max_splits, slots // (2 if slots >= wanted_slots else 3))

    rules = _rules(config, shard, features)
    rules["max_splits"], rules["max_depth"] = max_splits, max_depth
    rules["slots"], rules["max_jobs"] = slots, max_jobs
    rules["interaction_words"], rules["penalty_depths"] = interactions.shape[1], len(penalties)
    rules["set_words"] = set_words(features)
    rules["least_lost_hessian"] = _least_lost_hessian(config, shard, collective)
    return GrowthSpec(
        rules=rules,
        features=features,
        interactions=interactions,
        penalties=penalties,
        forced_splits=forced_splits,
        batch=batch,
        active_features=active,
        held_features=held,
        node_features=_share_of(active, config.feature_fraction_bynode),
        feature_cells=feature_cells,
        cells=cells,
        node_capacity=node_capacity,
        rank=collective.rank,
        rank_count=collective.size,
        row_ranks=row_ranks,
        parts=collective.size if shard.is_replicated or _divides_search(cells, max_splits, collective) else 1,
    )


def _divides_search(cells: int, max_splits: int, collective: Collective) -> bool:
    """It takes a second exchange in each wave, which costs little unless the host must queue it."""
    return cells * (max_splits if collective.is_recordable else 1) >= WIDE_DATA_CELLS


def _rules(config: Config, shard: Shard, features: np.ndarray) -> np.ndarray:
    max_step = 0.0 if config.has_vector_leaves else config.max_delta_step  # A sketch's steps are no output's.
    shaped = config.lambda_l1 > 0 or max_step > 0 or config.path_smooth > 0
    automatic_bits = 32 if shard.total_rows < SMALL_DATA_ROWS else 0
    return record(
        RULES,
        l1=config.lambda_l1,
        l2=config.lambda_l2,
        min_gain=config.min_gain_to_split,
        min_hessian=config.min_sum_hessian_in_leaf,
        max_step=max_step,
        smoothing=config.path_smooth,
        category_l2=config.cat_l2,
        category_smoothing=config.cat_smooth,
        rounding_key=stream_key(Purpose.ROUNDING, config.seed),
        node_features_key=stream_key(Purpose.NODE_FEATURES, config.feature_fraction_seed),
        extra_trees_key=stream_key(Purpose.EXTRA_TREES, config.extra_seed),
        first_row=shard.first_row,
        min_rows=config.min_data_in_leaf,
        min_group_rows=config.min_data_per_group,
        max_one_hot_bins=config.max_cat_to_onehot,
        max_categories=config.max_cat_threshold,
        gradient_bits=automatic_bits if config.gradient_bits == "auto" else config.gradient_bits,
        plain=not shaped and not features["monotone"].any(),
        extra_trees=config.extra_trees,
        loose_bounds=config.monotone_constraints_method != "basic" and features["monotone"].any(),
    )


def _least_lost_hessian(config: Config, shard: Shard, collective: Collective) -> float:
    """Without weights, hessians that sum to less than 1 are those of rows that are already classified."""
    (is_weighted,) = collective.reduce_host(np.array([shard.targets.weights is not None], np.int64), "max")
    return max(config.min_sum_hessian_in_leaf, 0.0 if is_weighted else 1.0)


def _share_of(count: int, fraction: float) -> int:
    return max(min(count, 1), int(count * fraction + 0.5))


def _largest_divisor(number: int, limit: int) -> int:
    return max(divisor for divisor in range(1, max(limit, 1) + 1) if number % divisor == 0)


def row_workspace_bytes(
    config: Config, layout: BinLayout, rows: int, is_sparse: bool, backend: Backend
) -> int:
    stored = 0 if is_sparse else int(np.count_nonzero(layout.bin_counts[layout.used] <= 256))
    active = min(stored, _share_of(len(layout.used), config.feature_fraction))
    return backend.growth.row_bytes(rows, active)


def _stated_pool_bytes(config: Config) -> int:
    return int(min(config.histogram_pool_size, 2**40) * 2**20)


def _histogram_sizes(config: Config, layout: BinLayout, rows: int) -> tuple[int, int]:
    """The bytes of one histogram, and the most leaves."""
    one = int(_CELL_BYTES * layout.bin_counts[layout.used].sum(dtype=np.int64) * config.feature_fraction)
    return one, min(config.num_leaves, rows, 2 ** min(config.max_depth if config.max_depth > 0 else 20, 20))


def least_histogram_bytes(config: Config, layout: BinLayout, rows: int) -> int:
    """The least memory for histograms. A pool of no stated size shrinks to fit."""
    one, leaves = _histogram_sizes(config, layout, rows)
    return max(_LEAST_SLOTS * one, min(_stated_pool_bytes(config), leaves * one))


def busiest_bytes(config: Config, layout: BinLayout, rows: int, backend: Backend) -> int:
    """The memory that every wave uses: histograms, and each row's node, gradients and place in a list."""
    one, leaves = _histogram_sizes(config, layout, rows)
    histograms = min(3 * leaves * one, backend.free_bytes() // _FREE_SHARE)
    least = least_histogram_bytes(config, layout, rows)
    return max(histograms, least) + backend.growth.row_bytes(rows, 0)


def _agree_on_memory(
    config: Config, shard: Shard, backend: Backend, collective: Collective
) -> tuple[int, int]:
    """The bytes that every rank can give to histograms, and the most trees that all can grow at once."""
    rows, free = shard.rows, backend.free_bytes()
    if config.histogram_pool_size > 0:
        pool_bytes = _stated_pool_bytes(config)
    else:
        bin_bytes = rows.byte_columns.nbytes + rows.short_columns.nbytes
        for_rows = row_workspace_bytes(config, rows.layout, rows.count, rows.sparse is not None, backend)
        spare = free if backend.can_page else free - for_rows
        pool_bytes = min(max(2**30, 4 * bin_bytes), spare // _FREE_SHARE)
    count = max(rows.count, 1)
    tree_bytes = backend.growth.row_bytes(count, 0)
    trees = min(_BATCH_ROWS // count, free // _FREE_SHARE // tree_bytes)
    least_bytes, least_trees = -collective.reduce_host(-np.array([pool_bytes, trees]), "max")
    return int(least_bytes), int(least_trees)


def _by_feature(config: Config, name: str, layout: BinLayout) -> np.ndarray:
    values = getattr(config, name)
    if len(values) != len(layout.features):
        raise InputError(
            f"{name} has {len(values)} values, but the data has {len(layout.features)} features."
        )
    return np.array(values)[layout.used]


def _constrained(features: np.ndarray, config: Config, layout: BinLayout) -> np.ndarray:
    features = features.copy()
    if config.feature_contri:
        features["gain_factor"] = np.maximum(_by_feature(config, "feature_contri", layout), 0)
    if config.monotone_constraints:
        features["monotone"] = _by_feature(config, "monotone_constraints", layout)
        unordered = layout.used[(features["monotone"] != 0) & (features["category_slot"] >= 0)]
        if len(unordered):
            raise InputError(
                f"monotone_constraints cannot order feature {unordered[0]}, which is categorical."
            )
    return features


def _interactions(config: Config, layout: BinLayout) -> np.ndarray:
    groups, count = config.interaction_constraints, len(layout.features)
    words = np.zeros((count, -(-len(groups) // 64)), np.uint64)
    for number, group in enumerate(groups):
        if max(group, default=0) >= count:
            raise InputError(
                f"interaction_constraints names feature {max(group)}, but the data has {count} features."
            )
        words[list(group), number // 64] |= np.uint64(1 << number % 64)
    return words[layout.used]


def _monotone_penalties(penalty: float) -> np.ndarray:
    """LightGBM's schedule, down to the depth where it rounds to 1."""
    if penalty <= 0:
        return np.zeros(0)
    depths = np.arange(min(int(penalty), 2**17) + 32.0)
    lost = penalty * 2**-depths if penalty <= 1 else 2 ** np.minimum(penalty - 1 - depths, 0)
    # Through float32, so that a last-bit difference between platforms' powers is lost.
    return np.maximum(1 - lost, 1e-15).astype(np.float32).astype(np.float64)
