"""scikit-learn estimators and pipelines, and XGBoost models, behind one interface."""

import copy
import json
import sys
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from asgm._explainers.base import Array, Model, Rows, Unit
from asgm._explainers.functions import call, widen
from asgm._explainers.identity import identify
from asgm._explainers.schema import suggest


class EstimatorModel(Model):
    """A fitted estimator, pipeline or XGBoost ``Booster``.

    A classifier's raw output is its margin, and a regressor's is its prediction.

    Attributes:
        estimator: A private copy, so that refitting the user's object changes nothing here.
        classifies: Whether it is a classifier.
        columns: For each column that it takes, the position of that feature in a flat row.
    """

    def __init__(self, estimator: Any, name: str, background: Rows) -> None:
        _check_fitted(estimator, name)
        self.estimator = _snapshot(estimator)
        self.name = name
        self.background = background
        self.classifies, self.units = _describe(estimator)
        if self.classifies and not is_booster(estimator):
            if not self.units or np.ndim(estimator.classes_[0]) > 0:
                raise ValueError(
                    f"{name} does not give one score for each class of a single label. "
                    "Pass a function that returns the scores to explain."
                )
            self.classes = tuple(np.asarray(estimator.classes_).tolist())
        self.names = _feature_names(estimator)
        self.columns = self._find_columns()

    def _find_columns(self) -> Array:
        if self.names is not None and isinstance(self.background, pd.DataFrame):
            position = {str(name): i for i, name in enumerate(self.background.columns)}
            for name in self.names:
                if name not in position:
                    raise ValueError(
                        f"{self.name} was fitted with the column {name!r}, which the background "
                        f"lacks.{suggest(name, set(position) - set(self.names))} Add or rename it."
                    )
            return np.array([position[name] for name in self.names])
        size = int(np.prod(self.background.shape[1:]))
        if is_booster(self.estimator):
            expected = self.estimator.num_features()
        else:
            expected = getattr(self.estimator, "n_features_in_", size)
        if expected != size:
            raise ValueError(
                f"{self.name} was fitted on {expected} features, but the background has {size}. "
                "Pass a background like the rows that it was fitted on."
            )
        return np.arange(size)

    def arrange(self, rows: Rows) -> Rows:
        """Return (rows, columns) as the estimator was fitted: flat, and in its own order."""
        if not isinstance(rows, pd.DataFrame):
            flat = rows.reshape(len(rows), -1)
            return flat if self.names is None else pd.DataFrame(flat, columns=self.names)
        if self.names == rows.columns.tolist():
            return rows
        if self.names is not None:
            return rows.iloc[:, self.columns].set_axis(self.names, axis=1)
        positional = is_booster(self.estimator) or hasattr(self.estimator, "n_features_in_")
        return to_numbers(rows) if positional and is_numeric(rows) else rows

    def predict(self, rows: Rows, output: Unit) -> Array:
        return self.score(steps_of(self.estimator), self.arrange(rows), output)

    def score(self, steps: list[Any], rows: Rows, output: Unit) -> Array:
        """Return (rows, outputs) from all the steps of this estimator, or from its last ones."""
        values = call(self.name, partial(_score, steps, self.classifies, output), rows)
        return widen(values, output) if self.classifies else values

    def fingerprint(self) -> str | None:
        return identify("estimator", self.estimator)


def is_booster(model: Any) -> bool:
    """Whether this is an XGBoost ``Booster``, without importing XGBoost."""
    return "xgboost" in sys.modules and isinstance(model, sys.modules["xgboost"].Booster)


def booster_of(model: Any) -> Any:
    """Return the ``Booster`` of an XGBoost model of either kind, and None for any other model."""
    if "xgboost" in sys.modules and isinstance(model, sys.modules["xgboost"].XGBModel):
        return model.get_booster()
    return model if is_booster(model) else None


def settings(booster: Any) -> dict[str, Any]:
    """Return a booster's configuration."""
    return dict(json.loads(booster.save_config())["learner"])


def steps_of(estimator: Any) -> list[Any]:
    """Flatten pipelines and searches into their transformers and, last, their predictor."""
    if not type(estimator).__module__.startswith("sklearn."):
        return [estimator]
    if hasattr(estimator, "best_estimator_"):
        return steps_of(estimator.best_estimator_)
    if type(estimator).__name__ != "Pipeline":
        return [estimator]
    active = [step for _, step in estimator.steps if step not in (None, "passthrough")]
    return [inner for step in active for inner in steps_of(step)]


def is_numeric(rows: Rows) -> bool:
    """Whether every column holds numbers."""
    dtypes = set(rows.dtypes) if isinstance(rows, pd.DataFrame) else {rows.dtype}
    return all(dtype.kind in "biuf" for dtype in dtypes)


def to_numbers(rows: Rows) -> Array:
    """Return numeric rows as an array, with NaN for what is missing."""
    if not isinstance(rows, pd.DataFrame):
        return rows
    array = rows.to_numpy()
    return rows.to_numpy(float, na_value=np.nan) if array.dtype == object else array


def _check_fitted(estimator: Any, name: str) -> None:
    try:
        if is_booster(estimator):
            estimator.num_features()
        elif hasattr(estimator, "__sklearn_tags__"):
            from sklearn.utils.validation import check_is_fitted

            check_is_fitted(estimator)
    except ValueError as error:
        raise ValueError(f"{name} is not fitted. Fit it before putting it in a set.") from error


def _snapshot(estimator: Any) -> Any:
    # A forest's trees are large, and refitting replaces them, so they are shared.
    members = getattr(steps_of(estimator)[-1], "estimators_", [])
    trees = [member.tree_ for member in members if hasattr(member, "tree_")]
    try:
        return copy.deepcopy(estimator, {id(tree): tree for tree in trees})
    except TypeError:  # it holds a lock or a handle, and then has no fingerprint either
        return estimator


def _describe(estimator: Any) -> tuple[bool, tuple[Unit, ...]]:
    last = steps_of(estimator)[-1]
    classifies = hasattr(estimator, "classes_")
    if (booster := booster_of(last)) is not None:
        goal = settings(booster)["objective"]["name"]
        if classifies or (is_booster(last) and goal.startswith(("binary:", "multi:"))):
            return True, ("raw",) if goal == "binary:hinge" else ("raw", "probability")
    if not classifies:
        return False, ("raw",)
    pairwise = getattr(last, "decision_function_shape", "") == "ovo" and len(last.classes_) > 2
    units: tuple[Unit, ...] = ()
    if hasattr(estimator, "decision_function") and not pairwise:
        units += ("raw",)
    if hasattr(estimator, "predict_proba"):
        units += ("probability",)
    return True, units


def _feature_names(estimator: Any) -> list[str] | None:
    first = steps_of(estimator)[0]
    names = getattr(first, "feature_names" if is_booster(first) else "feature_names_in_", None)
    return None if names is None else [str(name) for name in names]


def _score(steps: list[Any], classifies: bool, output: Unit, rows: Any) -> Any:
    *transformers, last = steps
    rows = rows.copy() if transformers else rows  # a step with copy=False would write to them
    for step in transformers:
        rows = step.transform(rows)
    if booster_of(last) is None:
        if not classifies:
            return last.predict(rows)
        return last.decision_function(rows) if output == "raw" else last.predict_proba(rows)
    if not is_booster(last):
        values = last.predict(rows, output_margin=classifies)
    elif settings(last)["gradient_booster"]["name"] == "gblinear":
        values = last.predict(sys.modules["xgboost"].DMatrix(rows), output_margin=classifies)
    else:
        values = last.inplace_predict(rows, predict_type="margin" if classifies else "value")
    values = np.asarray(values, dtype=float)
    if output == "raw":
        return values
    from scipy.special import expit, softmax

    return expit(values) if values.ndim == 1 else softmax(values, axis=1)
