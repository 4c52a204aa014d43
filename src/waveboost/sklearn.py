"""The scikit-learn estimators."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import type_of_target

from waveboost.backends.cuda.runtime.context import current_gpu_of
from waveboost.callback import Callback
from waveboost.compat.borrowed_names import lookup_for
from waveboost.engine import train as train
from waveboost.errors import InputError
from waveboost.estimators.base import LGBMModel, Part, arguments_of
from waveboost.estimators.inputs import as_input_errors, checked_indicators, class_counts
from waveboost.estimators.scores import cox_score, quantiles_score
from waveboost.model.objective_line import objective_parameters
from waveboost.parameters.choices import OBJECTIVES
from waveboost.parameters.objectives import MULTICLASS_OBJECTIVES
from waveboost.ranks import cluster
from waveboost.structs.schema import composed
from waveboost.tables.arrays import library_of, to_device_of, to_host
from waveboost.utils import log

__all__ = ["LGBMClassifier", "LGBMModel", "LGBMRanker", "LGBMRegressor"]


class LGBMRegressor(RegressorMixin, LGBMModel):
    """Predicts a number for each column of `y`, or each quantile. See `LGBMModel` for the arguments."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(  # type: ignore[override]
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        init_score: Any = None,
        eval_set: Any = None,
        eval_names: list[str] | None = None,
        eval_sample_weight: Any = None,
        eval_init_score: Any = None,
        eval_metric: Any = None,
        feature_name: Any = "auto",
        categorical_feature: Any = "auto",
        callbacks: Iterable[Callback] | None = None,
        init_model: Any = None,
        *,
        eval_X: Any = None,
        eval_y: Any = None,
        early_stopping_rounds: int | None = None,
        verbose: bool | int | None = None,
        label_lower_bound: Any = None,
        label_upper_bound: Any = None,
        eval_label_lower_bound: Any = None,
        eval_label_upper_bound: Any = None,
    ) -> Self:
        """See `LGBMModel.fit`."""
        return self._fit(**arguments_of(locals()))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R², or for several quantiles and `survival:cox` the share of a constant's loss that it saves."""
        fitted = objective_parameters(self.booster_._model.objective)
        if "alpha" not in fitted and fitted["objective"] != "survival:cox":
            return super().score(X, y, sample_weight)
        weights = None if sample_weight is None else to_host(sample_weight)
        rows = to_host(y), to_host(self.predict(X)), weights
        with as_input_errors():
            if "alpha" in fitted:
                return quantiles_score(*rows, [float(alpha) for alpha in str(fitted["alpha"]).split(",")])
            return cox_score(*rows)


class LGBMClassifier(ClassifierMixin, LGBMModel):
    """Predicts classes, whose labels may be any numbers or text. See `LGBMModel` for the arguments.

    Several columns of 0 and 1 in `y` say which classes a row has, and those are numbered by their columns.
    """

    _indicator_type: str | None = None
    """The type of `y`, if it had several columns."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def fit(  # type: ignore[override]
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        init_score: Any = None,
        eval_set: Any = None,
        eval_names: list[str] | None = None,
        eval_sample_weight: Any = None,
        eval_class_weight: Any = None,
        eval_init_score: Any = None,
        eval_metric: Any = None,
        feature_name: Any = "auto",
        categorical_feature: Any = "auto",
        callbacks: Iterable[Callback] | None = None,
        init_model: Any = None,
        *,
        eval_X: Any = None,
        eval_y: Any = None,
        early_stopping_rounds: int | None = None,
        verbose: bool | int | None = None,
    ) -> Self:
        """See `LGBMModel.fit`."""
        return self._fit(**arguments_of(locals()))

    def _learn_labels(self, y: np.ndarray, start_classes: np.ndarray | None) -> None:
        columns, dtype = max(cluster.gather((y.shape[1] if y.ndim == 2 else 1, y.dtype.str)))
        self._indicator_type = None if columns == 1 else dtype if y.dtype.kind in "biuf" else "i8"
        if self._indicator_type:
            self._classes = np.arange(columns)
        else:
            self._learn_classes(y, start_classes)

    def _learn_classes(self, y: np.ndarray, start_classes: np.ndarray | None) -> None:
        if y.dtype.kind == "f" and not np.isfinite(y).all():
            raise InputError(f"The labels y hold NaN or infinity, first in row {np.argmin(np.isfinite(y))}.")
        classes, _ = class_counts(y)
        if classes.dtype.kind == "O" and len(classes) and not isinstance(classes[0], str):
            classes = np.array(classes.tolist())
        with as_input_errors():
            # Repeated, because scikit-learn warns of labels that are mostly distinct.
            kind = type_of_target(np.repeat(classes, 3), "y")
        if kind not in ("binary", "multiclass"):
            raise InputError(
                f"Unknown label type: {kind}. A classifier needs classes; LGBMRegressor fits numbers."
            )
        if start_classes is not None:
            if strays := [label for label in classes.tolist() if label not in start_classes.tolist()]:
                raise InputError(f"The labels y hold {strays[0]!r}, which is not a class of init_model.")
            classes = start_classes  # Its trees know them by number, so one that is absent keeps its place.
        self._classes = classes

    def _labels_and_weights(self, part: Part) -> tuple[Any, Any]:
        if self._indicator_type or part.y.ndim == 2:
            return super()._labels_and_weights(part._replace(y=checked_indicators(part.y)))
        return self._class_numbers(part.y), super()._labels_and_weights(part)[1]

    def _class_numbers(self, y: np.ndarray) -> np.ndarray:
        classes = self._classes
        are_numbers = y.dtype.kind in "iu" and classes.tolist() == list(range(len(classes)))
        if are_numbers and y.min(initial=0) >= 0 and y.max(initial=0) < len(classes):
            return y  # As most labels are, and looking millions of them up takes a tenth of a GPU's fit.
        return np.searchsorted(classes, y if np.isin(y, classes).all() else self._respelt(y))

    def _respelt(self, y: np.ndarray) -> np.ndarray:
        """Labels in the Unicode form that their classes have."""
        classes = {composed(label): label for label in self._classes.tolist()}
        labels = list(map(composed, y.tolist()))
        known = [label in classes for label in labels]
        if not all(known):
            row = int(np.argmin(known))
            raise InputError(
                f"Row {row} of a validation set has the label {y[row]}, which no training row has."
            )
        return np.array([classes[label] for label in labels], self._classes.dtype)

    def _task_params(self, given: dict[str, Any]) -> dict[str, Any]:
        objective = OBJECTIVES.names.get(str(given.get("objective")).lower())
        if self._indicator_type:
            return {"objective": "binary", "num_target": len(self._classes)}
        if len(self._classes) <= 2 and objective not in MULTICLASS_OBJECTIVES:
            return {"objective": "binary"}
        count = max(2, len(self._classes))
        if str(given.get("num_class", count)) != str(count):
            log.warn_user(f"num_class={given['num_class']} is overridden: the labels have {count} classes.")
        return {"objective": "multiclass", "num_class": count}

    def _metric_name(self, name: str, params: dict[str, Any]) -> str:
        """Either kind's name serves for log loss and error, whatever the number of classes."""
        kind = name.removeprefix("binary_").removeprefix("multi_")
        if kind not in ("logloss", "error"):
            return name
        return f"multi_{kind}" if str(params.get("num_class", 1)) != "1" else f"binary_{kind}"

    def predict(
        self,
        X: Any,
        raw_score: bool = False,
        start_iteration: int = 0,
        num_iteration: int | None = None,
        pred_leaf: bool = False,
        pred_contrib: bool = False,
        validate_features: bool = False,
        **kwargs: Any,
    ) -> Any:
        """The most likely class, or else what `raw_score`, `pred_leaf` or `pred_contrib` asks for."""
        result = super().predict(
            X, raw_score, start_iteration, num_iteration, pred_leaf, pred_contrib, validate_features, **kwargs
        )
        if raw_score or pred_leaf or pred_contrib or self._gives_raw_scores():
            return result
        with current_gpu_of(result):
            if self._indicator_type:
                return to_device_of(result, np.array([0, 1], self._indicator_type))[(result > 0.5) * 1]
            chosen = result.argmax(1) if result.ndim == 2 else (result > 0.5) * 1
            if self._classes.dtype.kind not in "biuf":  # A GPU array cannot hold text.
                return self._classes[to_host(chosen)]
            return to_device_of(chosen, self._classes)[chosen]

    def predict_proba(
        self,
        X: Any,
        raw_score: bool = False,
        start_iteration: int = 0,
        num_iteration: int | None = None,
        pred_leaf: bool = False,
        pred_contrib: bool = False,
        validate_features: bool = False,
        **kwargs: Any,
    ) -> Any:
        """The probability of each of `classes_`, or else what the flags ask for."""
        result = super().predict(
            X, raw_score, start_iteration, num_iteration, pred_leaf, pred_contrib, validate_features, **kwargs
        )
        if raw_score or pred_leaf or pred_contrib or self._gives_raw_scores() or result.ndim == 2:
            return result
        with current_gpu_of(result):
            return library_of(result).stack([1 - result, result], 1)

    def _gives_raw_scores(self) -> bool:
        is_custom = not self.booster_._model.objective
        if is_custom:
            log.warn_user("A custom objective gives no probabilities or classes, so these are raw scores.")
        return is_custom

    def decision_function(
        self,
        X: Any,
        *,
        start_iteration: int = 0,
        num_iteration: int | None = None,
        validate_features: bool = False,
        **kwargs: Any,
    ) -> Any:
        """The raw scores."""
        return super().predict(
            X, True, start_iteration, num_iteration, validate_features=validate_features, **kwargs
        )

    @property
    def classes_(self) -> np.ndarray:
        """The sorted labels, in the order of the columns of `predict_proba`."""
        self._check_fitted()
        return self._classes

    @property
    def n_classes_(self) -> int:
        """The length of `classes_`."""
        return len(self.classes_)


class LGBMRanker(LGBMModel):
    """Orders the rows of each query. See `LGBMModel` for the arguments."""

    def fit(  # type: ignore[override]
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        init_score: Any = None,
        group: Any = None,
        eval_set: Any = None,
        eval_names: list[str] | None = None,
        eval_sample_weight: Any = None,
        eval_init_score: Any = None,
        eval_group: Any = None,
        eval_metric: Any = None,
        eval_at: Sequence[int] = (1, 2, 3, 4, 5),
        feature_name: Any = "auto",
        categorical_feature: Any = "auto",
        callbacks: Iterable[Callback] | None = None,
        init_model: Any = None,
        *,
        eval_X: Any = None,
        eval_y: Any = None,
        early_stopping_rounds: int | None = None,
        verbose: bool | int | None = None,
        position: Any = None,
    ) -> Self:
        """`group` holds the row count of each query, and `eval_at` the positions that metrics look at.

        `position` holds the place at which each row was shown, whose bias is learnt and left out of the
        model. See `LGBMModel.fit` for the rest.
        """
        return self._fit(**arguments_of(locals()))

    def _dataset(self, part: Part, **options: Any) -> Any:
        if part.group is None:
            name = "eval_group, for every validation set" if "reference" in options else "group"
            raise InputError(f"Ranking needs {name}: the number of rows in each query.")
        return super()._dataset(part, **options)

    def _task_params(self, given: dict[str, Any]) -> dict[str, Any]:
        return {"objective": "lambdarank"}


if not TYPE_CHECKING:
    __getattr__ = lookup_for(__name__)
