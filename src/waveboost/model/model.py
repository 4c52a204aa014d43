"""A trained model: plain host data that never changes."""

import weakref
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from numbers import Integral, Real
from typing import Any, Self

import numpy as np

from waveboost.errors import InputError, InputKeyError
from waveboost.model.objective_line import objective_text
from waveboost.model.stacked import StackedTrees
from waveboost.model.statistics import Statistic
from waveboost.model.tree import CATEGORICAL, Tree
from waveboost.parameters import Config, recorded
from waveboost.structs.rows import BinLayout
from waveboost.structs.schema import Schema


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """The trees, with all that is needed to predict with them and to save them."""

    trees: Sequence[Tree]
    """Round by round, and within a round output by output."""
    trees_per_round: int
    objective: str
    """The `objective=` value of the model file; empty for a custom objective."""
    average_output: bool
    """Whether the rounds are averaged, as in a random forest."""
    schema: Schema
    feature_infos: tuple[str, ...]
    """Each feature's range or categories, in the model file's words."""
    parameters: dict[str, Any]
    classes: tuple[str | int | float, ...] | None = None
    """The names of the classes, where the labels were not their numbers."""

    @cached_property
    def cache(self) -> dict[Any, Any]:
        """What prediction derives from the trees. It dies with the model, and no copy takes it along."""
        return {}

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @property
    def round_count(self) -> int:
        return len(self.trees) // self.trees_per_round

    @property
    def feature_count(self) -> int:
        return len(self.feature_infos)

    @property
    def is_linear(self) -> bool:
        return not isinstance(self.trees, StackedTrees) and any(tree.linear for tree in self.trees)

    @cached_property
    def statistics(self) -> list[Statistic]:
        """The target statistics that the trees split on, in the order of their first use."""
        if isinstance(self.trees, StackedTrees):
            return []
        return list(dict.fromkeys(shared.statistic for tree in self.trees for shared in tree.statistic_sets))

    def with_bit_sets(self) -> Self:
        """The same model in LightGBM's terms, which can take far more room."""
        return self.with_trees(tree.with_bit_sets() for tree in self.trees) if self.statistics else self

    def with_trees(self, trees: Iterable[Tree]) -> Self:
        return replace(self, trees=tuple(trees))

    def check_outputs(self, config: Config) -> None:
        """Refuse to be continued by a run with another number of them."""
        if config.outputs != self.trees_per_round:
            raise InputError(
                f"init_model has {self.trees_per_round} outputs a row, but num_class, alpha and the columns "
                f"of the label give {config.outputs}."
            )

    def extended(self, config: Config, layout: BinLayout, trees: Iterable[Tree]) -> "Model":
        """This model, followed by the trees of a run that started from its scores."""
        self.check_outputs(config)
        if len(layout.features) != self.feature_count:
            raise InputError(
                f"init_model has {self.feature_count} features, but the data has {len(layout.features)}."
            )
        if self.trees and self.average_output != (config.boosting == "rf"):
            raise InputError("boosting='rf' averages trees: use it for init_model and this run, or neither.")
        return replace(new_model(config, self.schema, layout, (*self.trees, *trees)), classes=self.classes)

    def rounds(self, start_iteration: int = 0, num_iteration: int = -1) -> Self:
        """The model of `num_iteration` rounds from a start, or of all the rest if that is not positive."""
        count = self.round_count
        start = min(max(_whole("start_iteration", start_iteration), 0), count)
        stop = min(start + num_iteration, count) if _whole("num_iteration", num_iteration) > 0 else count
        if stop - start == count:
            return self
        # Only the latest is kept: programs repeat `best_iteration`, or else walk through every round.
        span, part = self.cache.get("rounds", (None, None))
        if span != (start, stop):
            part = self.with_trees(self.trees[start * self.trees_per_round : stop * self.trees_per_round])
            part.cache["whole"] = weakref.ref(self), slice(start, stop)
            self.cache["rounds"] = (start, stop), part
        return part

    def shuffled(self, start_iteration: int = 0, end_iteration: int = -1) -> Self:
        """The same rounds, with those of a range in another order."""
        order = np.arange(len(self.trees)).reshape(-1, self.trees_per_round)
        stop = end_iteration if _whole("end_iteration", end_iteration) > 0 else None
        np.random.default_rng(0).shuffle(order[max(_whole("start_iteration", start_iteration), 0) : stop])
        return self.with_trees(self.trees[number] for number in order.ravel().tolist())

    def leaf_output(self, tree_id: int, leaf_id: int) -> float:
        return float(self._tree_with_leaf(tree_id, leaf_id).leaf_value[leaf_id])

    def with_leaf_output(self, tree_id: int, leaf_id: int, value: float) -> Self:
        tree = self._tree_with_leaf(tree_id, leaf_id)
        if not (isinstance(value, Real) and np.isfinite(value)):
            raise InputError(f"A leaf's value must be a finite number, not {value!r}.")
        values = tree.leaf_value.copy()
        values[leaf_id] = value
        changed = replace(tree, leaf_value=values)
        if (linear := tree.linear) and not linear.counts[leaf_id]:  # It predicts its intercept for every row.
            intercepts = linear.intercepts.copy()
            intercepts[leaf_id] = value
            changed = replace(changed, payload=replace(linear, intercepts=intercepts))
        return self.with_trees((*self.trees[:tree_id], changed, *self.trees[tree_id + 1 :]))

    def _tree_with_leaf(self, tree_id: int, leaf_id: int) -> Tree:
        if not 0 <= _whole("tree_id", tree_id) < len(self.trees):
            raise InputError(f"tree_id={tree_id} is not among the model's {len(self.trees)} trees.")
        tree = self.trees[tree_id]
        if not 0 <= _whole("leaf_id", leaf_id) < tree.num_leaves:
            raise InputError(f"leaf_id={leaf_id} is not among the {tree.num_leaves} leaves of that tree.")
        return tree

    def bounds(self) -> tuple[float, float]:
        """The sums of every tree's lowest leaf and of its highest. A leaf with a slope has neither."""
        if any(tree.linear and tree.linear.slopes.any() for tree in self.trees):
            return -np.inf, np.inf
        lower = sum(tree.leaf_value.min() for tree in self.trees)
        upper = sum(tree.leaf_value.max() for tree in self.trees)
        return float(lower), float(upper)

    def importances(self, importance_type: str = "split") -> np.ndarray:
        """How often each feature splits, or how much its splits gain."""
        if importance_type not in ("split", "gain"):
            raise InputKeyError(f"importance_type must be 'split' or 'gain', not {importance_type!r}.")
        gains = self.joined("split_gain")
        features = self.joined("split_feature")[gains > 0]
        if importance_type == "split":
            return np.bincount(features, minlength=self.feature_count).astype(np.int32)
        return np.bincount(features, gains[gains > 0], self.feature_count).astype(np.float64)

    def whole_importances(self, importance_type: str) -> dict[int, int]:
        """By feature, rounded down and without the zeros, as files list them."""
        sizes = np.nan_to_num(self.importances(importance_type)).tolist()
        return {feature: int(size) for feature, size in enumerate(sizes) if size >= 1}

    def split_values(self, feature: int | str) -> np.ndarray:
        """The thresholds of a numeric feature's splits, but for those that only set apart missing values."""
        names = list(self.schema.names)
        if feature not in (names if isinstance(feature, str) else range(len(names))):
            raise InputError(f"The model has no feature {feature!r}.")
        chosen = self.joined("split_feature") == (
            names.index(feature) if isinstance(feature, str) else feature
        )
        if (self.joined("decision_type")[chosen] & CATEGORICAL).any():
            raise InputError(f"Feature {feature!r} is categorical, so its splits have no values to count.")
        thresholds = self.joined("threshold")[chosen]
        return thresholds[np.isfinite(thresholds)]

    def joined(self, field: str) -> np.ndarray:
        """One array of every tree, end to end."""
        if isinstance(self.trees, StackedTrees):
            return self.trees.line(field).values
        return np.concatenate([getattr(tree, field) for tree in self.trees] or [np.empty(0, np.int32)])

    def lengths(self, field: str) -> np.ndarray:
        """Of that array in each tree."""
        if isinstance(self.trees, StackedTrees):
            return self.trees.line(field).counts.astype(np.int64)
        return np.array([len(getattr(tree, field)) for tree in self.trees], np.int64)


def new_model(config: Config, schema: Schema, layout: BinLayout, trees: Sequence[Tree] = ()) -> Model:
    return Model(
        trees=trees,
        trees_per_round=config.outputs,
        objective="" if config.objective == "custom" else objective_text(config),
        average_output=config.boosting == "rf",
        schema=schema,
        feature_infos=tuple(feature.summary for feature in layout.features),
        parameters=recorded(config),
    )


def _whole(name: str, value: int) -> int:
    if not isinstance(value, (int, Integral)):
        raise InputError(f"{name} must be an integer, not {value!r}.")
    return value
