"""Many trees as one array for each field. Fits and large files give this form, and it predicts as it is."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import accumulate, chain, pairwise
from typing import Any, NamedTuple

import numpy as np

from waveboost.model.tree import CATEGORICAL, MISSING_SHIFT, Tree
from waveboost.structs.rows import Missing

FIELD_TYPES: dict[str, type] = {
    **dict.fromkeys(("Tree", "num_leaves", "num_cat", "split_feature"), np.int32),
    **dict.fromkeys(("split_gain", "threshold"), np.float64),
    **{"decision_type": np.int8, "left_child": np.int32, "right_child": np.int32},
    **{"leaf_value": np.float64, "leaf_weight": np.float64, "leaf_count": np.int64},
    **{"internal_value": np.float64, "internal_weight": np.float64, "internal_count": np.int64},
    **{"cat_boundaries": np.int32, "cat_threshold": np.uint32, "is_linear": np.int8, "shrinkage": np.float64},
}
"""The lines of a tree with constant leaves, in the order in which LightGBM and waveboost write them."""
_SPLIT_LINES = [key for key in FIELD_TYPES if key.startswith(("split", "thr", "dec", "left", "right", "int"))]
_LEAF_LINES = ("leaf_value", "leaf_weight", "leaf_count")
_ARRAYS = (*_SPLIT_LINES, *_LEAF_LINES, "cat_boundaries", "cat_threshold")


class Line(NamedTuple):
    """The numbers on one line of every tree."""

    values: np.ndarray
    counts: np.ndarray


class StackedTrees(Sequence[Tree]):
    """Trees with constant leaves. Each `Tree` is made only when one is asked for."""

    def __init__(self, lines: Mapping[str, Line]) -> None:
        """`lines` has each array of a `Tree`, and its shrinkage."""
        self._lines = lines

    def line(self, key: str) -> Line:
        return self._lines[key]

    def __len__(self) -> int:
        return len(self._lines["shrinkage"].values)

    def __getitem__(self, index: Any) -> Any:
        return self._trees[index]

    def __iter__(self) -> Iterator[Tree]:
        return iter(self._trees)

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, (self._trees,)

    def every(self, step: int) -> "StackedTrees":
        """`self[::step]`, without making any tree."""
        is_kept = np.arange(len(self)) % step == 0
        lines = ((key, self.line(key)) for key in (*_ARRAYS, "shrinkage"))
        return StackedTrees(
            {key: Line(values[is_kept.repeat(counts)], counts[is_kept]) for key, (values, counts) in lines}
        )

    @cached_property
    def _trees(self) -> tuple[Tree, ...]:
        def parts(key: str) -> list[np.ndarray]:
            values, counts = self._lines[key]
            return [values[start:stop] for start, stop in pairwise([0, *counts.cumsum().tolist()])]

        shrinkages = self._lines["shrinkage"].values.tolist()
        return tuple(
            Tree(**dict(zip(_ARRAYS, arrays, strict=True)), shrinkage=shrinkage)
            for shrinkage, *arrays in zip(shrinkages, *map(parts, _ARRAYS), strict=True)
        )


class _JoinedTrees(StackedTrees):
    """A run's model is built again whenever it has grown, so its parts keep the trees that they have made."""

    def __init__(self, parts: Sequence[StackedTrees]) -> None:
        self._parts, self._starts = parts, [0, *accumulate(map(len, parts))]

    def line(self, key: str) -> Line:
        return Line(*map(np.concatenate, zip(*[part.line(key) for part in self._parts], strict=True)))

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, index: Any) -> Any:
        """One tree is made with those of its own part alone."""
        if isinstance(index, slice):
            return self._trees[index]
        number = range(len(self))[index]
        part = bisect_right(self._starts, number) - 1
        return self._parts[part][number - self._starts[part]]

    @cached_property
    def _trees(self) -> tuple[Tree, ...]:
        return tuple(chain.from_iterable(self._parts))


def joined_trees(parts: Sequence[Sequence[Tree]]) -> Sequence[Tree]:
    """End to end, and stacked if all of them are."""
    stacked = [part for part in parts if isinstance(part, StackedTrees)]
    return _JoinedTrees(stacked) if 0 < len(stacked) == len(parts) else tuple(chain.from_iterable(parts))


def checked_trees(lines: dict[str, Line], feature_count: int) -> StackedTrees:
    """Raises `ValueError` on any doubt. Reading tree by tree may then accept them, or name the fault."""
    if not all((lines[key].counts == 1).all() for key in ("Tree", "num_leaves", "num_cat", "shrinkage")):
        raise ValueError("A tree lacks a line.")
    leaves, sets = lines["num_leaves"].values.astype(np.int64), lines["num_cat"].values.astype(np.int64)
    lines = lines | {key: _zero_where_empty(lines[key], leaves == 1) for key in ("leaf_weight", "leaf_count")}
    lines["cat_boundaries"] = _zero_where_empty(lines["cat_boundaries"], sets == 0)
    counts = dict.fromkeys(_SPLIT_LINES, leaves - 1) | dict.fromkeys(_LEAF_LINES, leaves)
    values = {key: line.values for key, line in lines.items()}
    is_sound = (
        np.array_equal(values["Tree"], np.arange(len(leaves)))
        and all(np.array_equal(lines[key].counts, wanted) for key, wanted in counts.items())
        and not values["is_linear"].any()
        and np.array_equal(lines["cat_boundaries"].counts, sets + 1)
        and _lie_within(values["split_feature"], feature_count)
        and _lie_within(values["decision_type"], max(Missing) + 1 << MISSING_SHIFT)
        and _lie_within(values["leaf_count"], 2**62)
        and _lie_within(values["internal_count"], 2**62)
        and np.isfinite(values["leaf_value"]).all()
        and not np.isnan(values["threshold"]).any()
        and _sets_are_sound(lines, leaves, sets)
        and _shapes_are_sound(values["left_child"], values["right_child"], leaves)
    )
    if not is_sound:
        raise ValueError("The trees may be damaged.")
    return StackedTrees(lines)


def _zero_where_empty(line: Line, is_optional: np.ndarray) -> Line:
    empty = is_optional & (line.counts == 0)
    if not empty.any():
        return line
    return Line(np.insert(line.values, line.counts.cumsum()[empty], 0), line.counts + empty)


def _lie_within(values: np.ndarray, limit: int) -> bool:
    return bool(values.min(initial=0) >= 0 and values.max(initial=0) < limit)


def _sets_are_sound(lines: Mapping[str, Line], leaves: np.ndarray, sets: np.ndarray) -> bool:
    boundaries, lasts = lines["cat_boundaries"].values, (sets + 1).cumsum() - 1
    [splits] = (lines["decision_type"].values & CATEGORICAL).nonzero()
    named, limits = (
        lines["threshold"].values[splits],
        sets[(leaves - 1).cumsum().searchsorted(splits, "right")],
    )
    return bool(
        ((sets >= 0) & (sets < leaves)).all()
        and not boundaries[lasts - sets].any()
        and np.isin(np.flatnonzero(boundaries[1:] < boundaries[:-1]), lasts).all()
        and np.array_equal(boundaries[lasts], lines["cat_threshold"].counts)
        and ((named >= 0) & (named < limits) & (named == np.floor(named))).all()
    )


def _shapes_are_sound(left: np.ndarray, right: np.ndarray, leaves: np.ndarray) -> bool:
    """Every node but the root is named once. Splits that come after their parents can form no cycle."""
    splits = leaves - 1
    numbers = np.arange(len(left), dtype=np.int32) - (splits.cumsum() - splits).astype(np.int32).repeat(
        splits
    )
    # A tree's nodes lie from its last leaf to its last split, around its root.
    roots = (leaves + splits).cumsum() - splits
    limits, origins = splits.astype(np.int32).repeat(splits), roots.repeat(splits)
    is_named = np.zeros((leaves + splits).sum(), bool)
    for children in (left, right):
        if not np.where(children < 0, ~children <= limits, (children > numbers) & (children < limits)).all():
            return False
        is_named[origins + children] = True
    return np.count_nonzero(is_named) == 2 * len(left)
