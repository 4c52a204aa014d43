"""Telling whether a fit has diverged.

Long steps are cheap to see in the trees, but healthy fits take them too, as on rare classes. So they only
prompt a measurement: a fit has diverged if its training loss is worse than it would be with no trees.
"""

from typing import TYPE_CHECKING

import numpy as np

from waveboost.boosting.history import History, RoundRecord
from waveboost.parameters import Config
from waveboost.parameters.objectives import RANKING_OBJECTIVES, SURVIVAL_OBJECTIVES, Family
from waveboost.ranks import cluster
from waveboost.structs.losses import Link
from waveboost.structs.rows import Shard
from waveboost.training.host_losses import class_labels, total_loss

if TYPE_CHECKING:
    from waveboost.ranks.run import Run

_HIGH_RATE = 0.5
_LONG_STEP = 1.0
"""In raw scores, where it changes a mean or the odds by a factor of e."""
_HUGE_STEP, _HUGE_EXPONENTIAL_STEP = 100.0, 5.0
"""These can give a few rows more loss than all the others have, which a sample would miss."""
_GRADIENT_GROWTH = 1000
_FIRST_ROUNDS = 3
_SAMPLE_BLOCKS, _SAMPLE_SCORES = 8, 2**14
_BLOCK_SCORES = 2**20
_MARGIN = 1e-3

_Block = tuple[int, slice]
"""One of this process's training shards, and some of its rows."""


def may_have_diverged(config: Config, history: History, records: list[RoundRecord]) -> bool:
    """Whether these rounds give cause to look closer. Their trees must have been received."""
    if not records or config.boosting == "rf" or config.objective in RANKING_OBJECTIVES:
        return False  # A forest's rounds do not build on each other, and a ranking's gradients are bounded.
    if config.objective in SURVIVAL_OBJECTIVES:  # Their hessians have a floor, which bounds every step.
        return False
    if config.objective == "custom":
        return _gradient_growth(history, records[-1]) > _GRADIENT_GROWTH
    if _largest_rate(config, records) > _HIGH_RATE or config.objective == "fair":
        return True
    if config.objective_spec.link is Link.IDENTITY:  # Its hessians are constant, so no step overshoots.
        return False
    return config.linear_tree or not _longest_step(config, history, records) <= _LONG_STEP


def _largest_rate(config: Config, records: list[RoundRecord]) -> float:
    """A schedule may have lowered the parameter since, and DART the rounds' shrinkage."""
    return max([config.learning_rate, *[record.shrinkage for record in records]])


def _longest_step(config: Config, history: History, records: list[RoundRecord]) -> float:
    trees = history.trees_of(*records)
    values = (
        np.hstack([tree.values_by_output for tree in trees]) if config.has_vector_leaves else trees.values
    )
    return float(np.abs(values).max()) * _largest_rate(config, records)


def _gradient_growth(history: History, record: RoundRecord) -> float:
    """A round's gradients against those of the first rounds. A leaf's is its value times its weight."""

    def size(record: RoundRecord) -> float:
        trees = history.trees_of(record)
        return sum(float((np.abs(tree.values_by_output) @ tree.leaves["weight"]).sum()) for tree in trees)

    first = max(map(size, history.rounds[:_FIRST_ROUNDS]))
    return size(record) / first if first > 0 else 0.0


def explain_divergence(run: "Run", config: Config, records: list[RoundRecord]) -> str | None:
    """The warning for a run that `may_have_diverged` in these rounds, or None if it has not."""
    if config.objective == "custom":
        return (
            f"Training has diverged: the objective's gradients have grown over {_GRADIENT_GROWTH:,} times. "
            "Check their sign and their hessians, lower learning_rate, or limit steps with max_delta_step."
        )
    shards, outputs = run.trainer.shards[0], config.outputs
    huge = _HUGE_EXPONENTIAL_STEP if config.objective_spec.link is Link.EXPONENTIAL else _HUGE_STEP
    needs_all_rows = _longest_step(config, run.trainer.history, records) > huge
    if not (needs_all_rows or _is_worse_than_no_trees(run, config, _sample(shards, outputs))):
        return None
    if not _is_worse_than_no_trees(run, config, _blocks(shards, _BLOCK_SCORES // outputs + 1)):
        return None
    return (
        f"Training has diverged: after round {run.round_count():,}, the {config.objective} loss on the "
        f"training data is worse than with no trees at all. {_cure(config)}"
    )


def _cure(config: Config) -> str:
    lower = f"Lower learning_rate from {config.learning_rate:g}"
    if config.learning_rate > 1:
        return f"Each round overshoots. {lower} to well below 1, such as 0.1."
    if config.objective_spec.link is Link.IDENTITY:
        scale = ", or raise fair_c to the size of the errors" if config.objective == "fair" else ""
        return f"Some steps were too long. {lower}{scale}."
    limit = "lower max_delta_step" if 0 < config.max_delta_step <= 1 else "limit steps with max_delta_step=1"
    start = "" if config.boost_from_average else " Start from the mean, with boost_from_average=true."
    return f"Leaves with small hessians took steps that were too long. {lower}, or {limit}.{start}"


def _blocks(shards: list[Shard], size: int) -> list[_Block]:
    """All the rows, in parts that take little memory."""
    counts = [shard.rows.count for shard in (shards[:1] if shards[0].is_replicated else shards)]
    return [
        (at, slice(start, start + size)) for at, count in enumerate(counts) for start in range(0, count, size)
    ]


def _sample(shards: list[Shard], outputs: int) -> list[_Block]:
    """Evenly spread rows, which clear a healthy fit of any size in a millisecond or two."""
    blocks = _blocks(shards, max(_SAMPLE_SCORES // _SAMPLE_BLOCKS // outputs, 256))
    return blocks[:: len(blocks) // _SAMPLE_BLOCKS or 1]


def _is_worse_than_no_trees(run: "Run", config: Config, blocks: list[_Block]) -> bool:
    """Where `init_model` or `init_score` gave the start, which may be unbeatable, worse than zeros too."""
    shards, start = run.trainer.shards[0], run.trainer.history.rounds[0].offsets[:, None]
    factors, totals = _positive_factors(config, shards, blocks), np.zeros(3)
    for at, rows in blocks:
        targets, scores = shards[at].targets, run.training_scores(at, rows)
        labels = targets.labels[..., rows]
        weights = np.ones(scores.shape[1]) if targets.weights is None else targets.weights[rows]
        compared = [scores, np.broadcast_to(start, scores.shape)]
        if targets.start_scores is not None:
            compared.append(targets.start_scores[:, rows])
        totals[: len(compared)] += [total_loss(config, each, labels, weights, factors) for each in compared]
    loss, of_constants, of_start = map(sum, zip(*cluster.gather(totals.tolist()), strict=True))
    baseline = max(of_constants, of_start) if of_start else of_constants
    return not loss <= baseline + _MARGIN * abs(baseline)


def _positive_factors(config: Config, shards: list[Shard], blocks: list[_Block]) -> np.ndarray:
    """For each output, how much more its positive rows weigh than its negative ones."""
    if config.objective_spec.family is not Family.LOGISTIC:
        return np.ones(config.outputs)
    if not config.is_unbalance:
        return np.full(config.outputs, config.scale_pos_weight)
    counts = np.zeros((2, config.outputs))
    for at, rows in blocks:
        labels = class_labels(config, shards[at].targets.labels[..., rows])
        counts += (1 - labels).sum(axis=1), labels.sum(axis=1)
    negatives, positives = np.maximum(np.sum(cluster.gather(counts), axis=0), 1)
    return negatives / positives
