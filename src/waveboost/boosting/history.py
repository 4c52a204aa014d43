"""All that a run has done: its trees, and every change that they made to the scores."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from waveboost.backends.interface.growth_records import GrownTree, Update, set_words
from waveboost.backends.interface.records import LEAF, SPLIT
from waveboost.errors import InputError

STUMP = -1
"""In place of a tree's number, in a change that only scales and shifts the scores."""


class ScoreChange(NamedTuple):
    """One update of the scores, by one tree."""

    tree: int
    output: int
    """Which of a round's rows of scores it changes."""
    update: Update


@dataclass
class RoundRecord:
    """A round whose trees are in the model, each as `value * shrinkage + offset`."""

    first_tree: int
    shrinkage: float
    offsets: np.ndarray


@dataclass
class History:
    """A run's trees, and the log of its changes to the scores.

    Replaying `changes` in order gives any set's scores with the bits that training gave them.
    """

    trees: list[GrownTree] = field(default_factory=list)
    """Those that were rolled back stay, since changes refer to them."""
    rounds: list[RoundRecord] = field(default_factory=list)
    changes: list[ScoreChange] = field(default_factory=list)
    attempts: int = 0
    """The rounds tried, which numbers the random draws."""

    @property
    def version(self) -> tuple[int, int]:
        """Changes with anything that changes the next round's gradients."""
        return self.attempts, len(self.changes)

    def add_constants(self, constants: np.ndarray) -> None:
        """Add a constant for each tree of a round to the scores."""
        shifts = enumerate(constants.tolist())
        self.changes += [ScoreChange(STUMP, output, Update(1, shift, 0)) for output, shift in shifts if shift]

    def add_multiple(self, record: RoundRecord, times: float, keep: float = 1) -> None:
        """Scale the scores by `keep`, and add a multiple of a round's trees."""
        for output, offset in enumerate(record.offsets.tolist()):
            update = Update(keep, offset * times, record.shrinkage * times)
            self.changes.append(ScoreChange(record.first_tree + output, output, update))

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Plain numbers, with records by field so that their layout in memory is free to change."""
        arrays = {
            "attempts": np.array([self.attempts]),
            "changes": np.array([(*change[:2], *change.update) for change in self.changes], float).reshape(
                -1, 5
            ),
            "rounds": np.array(
                [(record.first_tree, record.shrinkage, *record.offsets) for record in self.rounds], float
            ),
            "split_counts": np.array([len(tree.splits) for tree in self.trees], np.int64),
            "values": np.concatenate([np.zeros(0), *(tree.values for tree in self.trees)]),
            "sets": np.concatenate([np.zeros(0, np.uint32), *(tree.sets.ravel() for tree in self.trees)]),
        }
        for part, dtype in (("splits", SPLIT), ("leaves", LEAF)):
            records = np.concatenate([np.zeros(0, dtype), *(getattr(tree, part) for tree in self.trees)])
            arrays |= {f"{part}.{name}": records[name].copy() for name in dtype.names or ()}
        return arrays

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray], features: np.ndarray, outputs: int) -> "History":
        try:
            trees = _read_trees(arrays, features)
            rounds = [
                RoundRecord(int(row[0]), float(row[1]), row[2:].reshape(outputs)) for row in arrays["rounds"]
            ]
            changes = [
                ScoreChange(int(row[0]), int(row[1]), Update(*row[2:])) for row in arrays["changes"].tolist()
            ]
            _require(all(0 <= record.first_tree <= len(trees) - outputs for record in rounds))
            _require(all(STUMP <= tree < len(trees) and 0 <= output < outputs for tree, output, _ in changes))
            return cls(trees, rounds, changes, int(arrays["attempts"][0]))
        except (KeyError, IndexError, TypeError, ValueError) as error:
            raise InputError(f"The checkpoint's trees are damaged, or are for other data: {error}") from error


def _require(condition: bool | np.bool) -> None:
    if not condition:
        raise ValueError("an index is out of range")


def _read_trees(arrays: dict[str, np.ndarray], features: np.ndarray) -> list[GrownTree]:
    counts = arrays["split_counts"]
    splits, leaves = np.zeros(len(arrays["splits.left"]), SPLIT), np.zeros(len(arrays["values"]), LEAF)
    _require((counts >= 0).all() and counts.sum() == len(splits) == len(leaves) - len(counts))
    for part, records in (("splits", splits), ("leaves", leaves)):
        for name in records.dtype.names or ():
            records[name] = arrays[f"{part}.{name}"]
    words = set_words(features)
    sets, values = (
        arrays["sets"].astype(np.uint32).reshape(len(splits), words),
        arrays["values"].astype(float),
    )

    trees = []
    for number, (end, count) in enumerate(zip(np.cumsum(counts), counts, strict=True)):
        own_splits, own_leaves = slice(end - count, end), slice(end - count + number, end + number + 1)
        trees.append(GrownTree(splits[own_splits], values[own_leaves], leaves[own_leaves], sets[own_splits]))
        _check_splits(splits[own_splits], features)
    return trees


def _check_splits(splits: np.ndarray, features: np.ndarray) -> None:
    """Make sure that every path ends at a leaf, since a kernel will walk them."""
    _require((splits["feature"] >= 0).all())
    _require(
        ((splits["threshold"] >= 0) & (splits["threshold"] <= features["last_bin"][splits["feature"]])).all()
    )
    for children in (splits["left"], splits["right"]):
        onward = (children > np.arange(len(splits))) & (children < len(splits))
        _require((onward | ((children < 0) & (~children <= len(splits)))).all())
