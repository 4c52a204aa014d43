"""Finding out why a fit has learnt nothing."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from waveboost.backends.interface.grown_trees import GrownTree
from waveboost.boosting.history import History, RoundRecord
from waveboost.parameters import Config
from waveboost.parameters.objectives import CLASS_OBJECTIVES, RANKING_OBJECTIVES, Family
from waveboost.ranks import cluster
from waveboost.structs.rows import BinLayout, Shard, Targets

if TYPE_CHECKING:
    from waveboost.ranks.run import Run

_SMALL_WEIGHT = 0.01
_SMALL_LABEL = 1e-30
"""Gradients are float32, whose smallest numbers are not far below."""


class _Labels(NamedTuple):
    """What the rows of all ranks have in common."""

    lowest: float
    highest: float
    vary_in_a_query: bool
    mean_weight: float


def has_learnt(history: History, records: list[RoundRecord]) -> bool:
    """Whether any tree of these rounds tells rows apart."""
    return any(_tells_rows_apart(tree) for record in records for tree in history.trees_of(record))


def _tells_rows_apart(tree: GrownTree) -> bool:
    return bool(np.ptp(tree.values_by_output, axis=1).any())


def explain_constant_model(run: "Run", config: Config, continues: bool) -> str | None:
    """The warning for a run that has learnt nothing, or None if the model it continues may have converged."""
    run.receive_trees()
    grown, shard = run.trainer.history.trees, run.trainer.shards[0][0]
    trees = list(grown.stacked(range(len(grown))[-config.trees_per_round :]))
    if any(map(_tells_rows_apart, trees)):
        return None
    labels = _summarize(run.trainer.shards[0])
    cause = (
        (None if shard.targets.start_scores is not None else _blame_labels(config, labels))
        or _blame_rows(config, int(trees[0].leaves["rows"].sum()), shard.total_rows)
        or _blame_features(config, shard.rows.layout)
        or _blame_hessians(config, trees, labels, continues)
        or (None if continues else _blame_rules(config, trees, labels, shard.rows.layout))
    )
    effect = "added nothing to the model" if continues else "learnt nothing, so the model is a constant"
    return cause and f"Training has {effect}. {cause}"


def _summarize(shards: list[Shard]) -> _Labels:
    own = [_summarize_shard(shard.targets) for shard in shards]
    lowest, highest, varying, weights, rows = np.array(
        [one for each in cluster.gather(own) for one in each]
    ).T
    return _Labels(lowest.min(), highest.max(), bool(varying.any()), weights.sum() / rows.sum())


def _summarize_shard(targets: Targets) -> list[float]:
    labels, weights, sizes = targets.labels, targets.weights, targets.query_sizes
    counted = (labels if weights is None else labels[..., weights > 0]).astype(float)
    varies = sizes is not None and (labels != labels[..., (sizes.cumsum() - sizes).repeat(sizes)]).any()
    weight = targets.count if weights is None else weights.sum(dtype=float)
    return [counted.min(initial=np.inf), counted.max(initial=-np.inf), float(varies), weight, targets.count]


def _blame_labels(config: Config, labels: _Labels) -> str | None:
    if config.objective in ("custom", "survival:aft"):  # They may not read the labels.
        return None
    if labels.lowest == labels.highest:
        rows = "row" if labels.mean_weight == 1 else "row with a weight above 0"
        # A class's number need not be the label that the user gave.
        shown = "" if config.objective in CLASS_OBJECTIVES else f", {labels.lowest:g}"
        return (
            f"Every {rows} has the same label{shown}, and one class or value leaves nothing to "
            "learn. Check the label column."
        )
    if config.objective in RANKING_OBJECTIVES and not labels.vary_in_a_query:
        return "No query has rows with different labels, so there is no order to learn. Check the groups."
    return None


def _blame_rows(config: Config, rows: int, total_rows: int) -> str | None:
    if rows >= 2 * max(config.min_data_in_leaf, 1):
        return None
    sampled = rows < total_rows
    return (
        f"A split needs min_data_in_leaf={config.min_data_in_leaf} rows on each side, but "
        f"{'a round samples' if sampled else 'the data has'} only {rows:,} in all. Lower min_data_in_leaf "
        f"(min_child_samples), or {'sample' if sampled else 'train on'} more rows."
    )


def _blame_features(config: Config, layout: BinLayout) -> str | None:
    if len(layout.used):
        return None
    return (
        "No feature can be split: each is constant or missing, or has too few rows with other values for "
        f"min_data_in_leaf={config.min_data_in_leaf} and min_data_in_bin={config.min_data_in_bin}. "
        "Check the features, or lower those two."
    )


def _blame_hessians(config: Config, trees: list[GrownTree], labels: _Labels, continues: bool) -> str | None:
    total, least = max(tree.leaves["weight"].sum() for tree in trees), config.min_sum_hessian_in_leaf
    if config.objective == "custom" and total <= 0:
        return (
            f"The objective's hessians are zero or negative: they sum to {total:g}. Return positive ones, "
            "such as 1 for a loss with no curvature."
        )
    has_small_weights = labels.mean_weight < _SMALL_WEIGHT
    if total >= 2 * least or (continues and not has_small_weights):  # Hessians vanish as classes separate.
        return None
    cure = f", or scale up the weights, which average {labels.mean_weight:g}" if has_small_weights else ""
    return (
        f"A split needs hessians that sum to min_sum_hessian_in_leaf={least:g} on each side, but all of them "
        f"sum to {total:g}. Lower min_sum_hessian_in_leaf (min_child_weight){cure}."
    )


def _blame_rules(config: Config, trees: list[GrownTree], labels: _Labels, layout: BinLayout) -> str:
    """The host sees no rejected split, so this names all that may have ruled them out."""
    if len(trees[0].splits) and config.objective_spec.family is Family.QUANTILE:
        return (
            f"Under objective={config.objective!r} a leaf predicts a quantile of its labels, and that is the "
            "same in every leaf, as when most labels are equal. Use another objective or quantile."
        )
    if config.objective != "custom" and 0 < labels.highest - labels.lowest < _SMALL_LABEL:
        return f"The labels differ by only {labels.highest - labels.lowest:g}. Scale them up."
    penalties = [name for name in ("min_gain_to_split", "lambda_l1") if getattr(config, name) > 0]
    constraints = ("monotone_constraints", "interaction_constraints", "feature_contri")
    rules = penalties + [name for name in constraints if getattr(config, name)]
    if not penalties:
        rules += "min_data_in_leaf", "min_sum_hessian_in_leaf"
        if any(layout.features[index].categories is not None for index in layout.used):
            rules += "min_data_per_group", "cat_smooth"
    stated = [name if name in constraints else f"{name}={getattr(config, name):g}" for name in rules]
    source = "objective's gradients" if config.objective == "custom" else "labels"
    return (
        f"No useful split is possible under {', '.join(stated)}. Relax "
        f"{'these' if len(rules) > 1 else 'it'}, or check that the {source} vary with the features."
    )
