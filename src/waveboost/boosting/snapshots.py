"""A run's `History` as plain arrays, whole or as what is new since an earlier snapshot.

Records are stored by field, so that their layout in memory is free to change. Every array only grows: a
snapshot and those that follow it, concatenated array by array, are a whole snapshot again.
"""

from collections.abc import Sequence
from dataclasses import fields
from itertools import pairwise
from typing import TypeAlias

import numpy as np

from waveboost.backends.interface.grown_trees import BinSets, GrownTrees
from waveboost.backends.interface.growth_records import Update, joined, set_words
from waveboost.backends.interface.records import LEAF, SPLIT
from waveboost.boosting.history import STUMP, History, RoundRecord, ScoreChange
from waveboost.errors import InputError
from waveboost.parameters import Config
from waveboost.structs.payloads import PAYLOAD_KINDS, LeafPayload

Snapshot: TypeAlias = dict[str, np.ndarray]
"""Arrays of one dimension, by name."""

_CHANGE = np.dtype([("tree", "i4"), ("output", "i4"), *((name, "f8") for name in (*Update._fields, "ratio"))])
"""Of `factor` and `ratio`, one is 0. A round's many drops share their ratios, so they compress to little."""
_ROUND = np.dtype([("number", np.int32), ("first_tree", np.int32), ("shrinkage", float)])
_TOTALS = np.dtype([(name, np.int64) for name in ("trees", "changes", "rounds", "attempts")])
"""The history's sizes at each snapshot."""


def take_snapshot(history: History, since: Snapshot | None = None) -> Snapshot:
    known = np.zeros(1, _TOTALS) if since is None else _records(since, "totals", _TOTALS)
    new_trees = range(known["trees"][-1], len(history.trees))
    trees, changes = history.trees.stacked(new_trees), history.changes[known["changes"][-1] :]
    numbers = range(len(history.rounds)) if since is None else _new_rounds(history.rounds, changes)
    rounds = {number: history.rounds[number] for number in numbers}
    totals = len(history.trees), len(history.changes), len(history.rounds), history.attempts
    return {
        **_fields("totals", np.array([totals], _TOTALS)),
        **_fields("changes", np.array(list(map(_change_row, changes)), _CHANGE)),
        **_fields(
            "rounds", np.array([(at, one.first_tree, one.shrinkage) for at, one in rounds.items()], _ROUND)
        ),
        "offsets": joined((record.offsets for record in rounds.values()), float),
        "bias_counts": np.array([len(record.position_biases) for record in rounds.values()], np.int64),
        "biases": joined((record.position_biases for record in rounds.values()), float),
        **_fields("splits", trees.splits),
        **_fields("leaves", trees.leaves),
        "values": trees.values,
        "split_counts": np.array(trees.split_counts, np.int64),
        "word_counts": np.array(trees.word_counts, np.int64),
        "set_places": trees.sets.places,
        "set_words": trees.sets.words,
        **_payload_arrays(trees.payloads, new_trees.start),
    }


def _payload_arrays(payloads: list[LeafPayload | None], first_number: int) -> Snapshot:
    """For each kind in use: the numbers of its trees, and each of its arrays with every tree's length."""
    arrays = {}
    for kind in {payload.name for payload in payloads if payload}:
        own = {at: payload for at, payload in enumerate(payloads) if payload and payload.name == kind}
        arrays[f"{kind}.trees"] = first_number + np.array(list(own), np.int64)
        for field in fields(PAYLOAD_KINDS[kind]):
            parts = [getattr(payload, field.name) for payload in own.values()]
            arrays[f"{kind}.{field.name}"] = np.concatenate(parts)
            arrays[f"{kind}.{field.name}.lengths"] = np.array(list(map(len, parts)), np.int64)
    return arrays


def _read_payloads(snapshot: Snapshot) -> dict[int, LeafPayload]:
    """By the number of the tree."""
    payloads = {}
    for name, kind in PAYLOAD_KINDS.items():
        if f"{name}.trees" in snapshot:
            keys = [f"{name}.{field.name}" for field in fields(kind)]
            parts = [_parts(snapshot[key].copy(), snapshot[f"{key}.lengths"]) for key in keys]
            for number, *arrays in zip(snapshot[f"{name}.trees"].tolist(), *parts, strict=True):
                payloads[number] = kind(*arrays)
    return payloads


def _change_row(change: ScoreChange) -> tuple[float, ...]:
    keep, offset, factor = change.update
    return change.tree, change.output, keep, offset, 0 if change.ratio else factor, change.ratio


def _new_rounds(rounds: list[RoundRecord], changes: list[ScoreChange]) -> range:
    """The last ones, which these changes add. How DART has rescaled the others follows from its changes."""
    added = {change.tree for change in changes if not change.ratio}
    first = len(rounds)
    while first and rounds[first - 1].first_tree in added:
        first -= 1
    return range(first, len(rounds))


def join_snapshots(snapshots: Sequence[Snapshot]) -> Snapshot:
    names = dict.fromkeys(name for snapshot in snapshots for name in snapshot)
    return {name: np.concatenate([each[name] for each in snapshots if name in each]) for name in names}


def from_format_1(arrays: dict[str, np.ndarray]) -> Snapshot:
    """Its rounds and changes were rows of numbers, and every split had a whole bit set."""
    arrays, counts = dict(arrays), arrays["split_counts"]
    rounds, changes, words = np.atleast_2d(arrays.pop("rounds")), arrays.pop("changes"), arrays.pop("sets")
    rounds = rounds if rounds.size else np.zeros((0, 3))
    width = len(words) // max(counts.sum(), 1)
    sets = [BinSets.from_table(table) for table in _parts(words, counts * width)]
    totals = len(counts), len(changes), len(rounds), arrays.pop("attempts")[0]
    return {
        **arrays,
        **_fields("totals", np.array([totals], _TOTALS)),
        **_fields("changes", np.array([(*row, 0) for row in changes.tolist()], _CHANGE)),
        **_fields("rounds", np.array([(at, *row[:2]) for at, row in enumerate(rounds.tolist())], _ROUND)),
        "offsets": rounds[:, 2:].ravel(),
        "word_counts": np.array([len(each.words) for each in sets], np.int64),
        "set_places": joined((each.places for each in sets), np.int32),
        "set_words": joined((each.words for each in sets), np.uint32),
    }


def restore_history(snapshot: Snapshot, features: np.ndarray, config: Config, table_width: int) -> History:
    """From a whole snapshot. `table_width` counts all the features."""
    outputs, tree_count = config.outputs, config.trees_per_round
    try:
        totals, trees = (
            _records(snapshot, "totals", _TOTALS)[-1],
            _read_trees(snapshot, features, table_width, outputs // tree_count),
        )
        changes = _read_changes(snapshot)
        rounds = _read_rounds(snapshot, totals["rounds"], config, changes)
        _require(len(trees) == totals["trees"] and len(changes) == totals["changes"])
        _require(all(0 <= record.first_tree <= len(trees) - tree_count for record in rounds))
        _require(all(STUMP <= tree < len(trees) and 0 <= output < outputs for tree, output, *_ in changes))
        history = History(rounds=rounds, changes=changes, attempts=int(totals["attempts"]))
        history.trees.add(trees)
        return history
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise InputError(f"The checkpoint's trees are damaged, or are for other data: {error}") from error


def _fields(name: str, records: np.ndarray) -> Snapshot:
    return {f"{name}.{field}": records[field].copy() for field in records.dtype.names or ()}


def _records(snapshot: Snapshot, name: str, dtype: np.dtype[np.void]) -> np.ndarray:
    columns = {field: snapshot[f"{name}.{field}"] for field in dtype.names or ()}
    records = np.zeros(max(map(len, columns.values())), dtype)
    for field, column in columns.items():
        records[field] = column
    return records


def _require(condition: bool | np.bool) -> None:
    if not condition:
        raise ValueError("an index is out of range")


def _counted(array: np.ndarray, counts: np.ndarray) -> np.ndarray:
    _require((counts >= 0).all() and counts.sum() == len(array))
    return array


def _parts(array: np.ndarray, counts: np.ndarray) -> list[np.ndarray]:
    array = _counted(array, counts)
    return [array[start:stop] for start, stop in pairwise([0, *counts.cumsum().tolist()])]


def _read_changes(snapshot: Snapshot) -> list[ScoreChange]:
    changes = []
    factors: dict[int, float] = {}
    for tree, output, keep, offset, factor, ratio in _records(snapshot, "changes", _CHANGE).tolist():
        factors[tree] = factors[tree] * ratio if ratio else factor
        changes.append(ScoreChange(tree, output, Update(keep, offset, factors[tree]), ratio))
    return changes


def _read_rounds(
    snapshot: Snapshot, count: int, config: Config, changes: list[ScoreChange]
) -> list[RoundRecord]:
    """After a rollback, a later round takes the number of an earlier one."""
    rows = _records(snapshot, "rounds", _ROUND).tolist()
    offsets = snapshot["offsets"].astype(float).reshape(len(rows), config.outputs)
    bias_counts = snapshot.get("bias_counts", np.zeros(len(rows), np.int64))  # Earlier releases had none.
    biases = _parts(snapshot.get("biases", np.empty(0)).astype(float), bias_counts)
    rescaled = {change.tree: change.update.factor for change in changes if change.ratio}
    latest = {
        number: RoundRecord(first_tree, config.trees_per_round, rescaled.get(first_tree, shrinkage), *own)
        for (number, first_tree, shrinkage), *own in zip(rows, offsets, biases, strict=True)
    }
    return [latest[number] for number in range(count)]


def _read_trees(snapshot: Snapshot, features: np.ndarray, table_width: int, outputs: int) -> GrownTrees:
    """`outputs` are those of one tree."""
    counts, word_counts, width = snapshot["split_counts"], snapshot["word_counts"], set_words(features)
    _require(len(counts) == len(word_counts))
    trees = GrownTrees(
        counts.tolist(),
        _counted(_records(snapshot, "splits", SPLIT), counts),
        _counted(snapshot["values"].astype(float), counts + 1),
        _counted(_records(snapshot, "leaves", LEAF), counts + 1),
        word_counts.tolist(),
        BinSets(
            _counted(snapshot["set_places"].astype(np.int32), word_counts),
            _counted(snapshot["set_words"].astype(np.uint32), word_counts),
        ),
        list(map(_read_payloads(snapshot).get, range(len(counts)))),
    )
    for splits, values, _, (places, _), payload in trees:
        _check_splits(splits, features)
        _require(((places >= 0) & (places < len(splits) * width)).all())
        _require(payload.fits(len(values), table_width, outputs) if payload else outputs == 1)
    return trees.without_stale_sets(features["category_slot"] >= 0, width)


def _check_splits(splits: np.ndarray, features: np.ndarray) -> None:
    """Make sure that every path ends at a leaf, since a kernel will walk them."""
    _require((splits["feature"] >= 0).all())
    _require(
        ((splits["threshold"] >= 0) & (splits["threshold"] <= features["last_bin"][splits["feature"]])).all()
    )
    for children in (splits["left"], splits["right"]):
        onward = (children > np.arange(len(splits))) & (children < len(splits))
        _require((onward | ((children < 0) & (~children <= len(splits)))).all())
