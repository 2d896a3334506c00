"""Pipelines cut where their columns first mix, so that each row is encoded only once.

Where every encoded column depends on a single feature, swapping a feature between two rows is the
same as swapping all of its encoded columns.
"""

from typing import Any

import numpy as np
import pandas as pd

from asgm._explainers.base import Array, Rows, Unit
from asgm._explainers.estimators import EstimatorModel, booster_of, steps_of

ONE_TO_ONE = {
    "Binarizer",
    "MaxAbsScaler",
    "MinMaxScaler",
    "OrdinalEncoder",
    "PowerTransformer",
    "QuantileTransformer",
    "RobustScaler",
    "StandardScaler",
}
LINEAR = ("ElasticNet", "Lasso", "Linear", "LogisticRegression", "Ridge", "SGD")


class Encoding:
    """The leading column-wise steps of an estimator, and the rest of it.

    Attributes:
        groups: (encoded columns,) the feature that each comes from.
        rest: The remaining steps, ending with the predictor.
    """

    def __init__(self, model: EstimatorModel) -> None:
        self.model = model
        self.groups = model.columns
        self.leading: list[Any] = []
        self.rest = steps_of(model.estimator)
        while len(self.rest) > 1:
            if (groups := trace(self.rest[0], self.groups)) is None:
                break
            self.groups = groups
            self.leading.append(self.rest.pop(0))

    def is_linear(self) -> bool:
        """Whether the raw output is a sum of one term for each feature."""
        kind = type(self.rest[0])
        known = kind.__module__.startswith("sklearn.") and kind.__name__.startswith(LINEAR)
        return known and len(self.rest) == 1

    def encode(self, rows: Rows) -> Rows:
        """Return (rows, encoded columns), dense."""
        encoded: Any = self.model.arrange(rows)
        encoded = encoded.copy() if self.leading else encoded
        for step in self.leading:
            encoded = step.transform(encoded)
        if isinstance(encoded, np.ndarray | pd.DataFrame):
            return encoded
        if booster_of(self.rest[0]) is None:
            return np.asarray(encoded.toarray())
        # To XGBoost, what a sparse matrix leaves out is missing, not zero.
        stored = encoded.tocoo()
        dense = np.full(stored.shape, np.nan)
        dense[stored.row, stored.col] = stored.data
        return dense

    def predict(self, encoded: Rows, output: Unit) -> Array:
        """Return (rows, outputs) for encoded rows."""
        return self.model.score(self.rest, encoded, output)


def trace(step: Any, groups: Array) -> Array | None:
    """Follow features through a transformer, or return None unless it is known to keep them apart.

    Args:
        step: A fitted transformer.
        groups: (input columns,) the feature that each comes from.

    Returns:
        The same for its output columns.
    """
    if not type(step).__module__.startswith("sklearn."):
        return None
    kind = type(step).__name__
    if kind in ONE_TO_ONE:
        return groups
    if kind == "FunctionTransformer":
        plain = isinstance(step.func, np.ufunc) and step.func.signature is None and not step.kw_args
        return groups if step.func is None or plain else None
    if kind == "OneHotEncoder" and hasattr(step, "_n_features_outs"):
        return np.repeat(groups, step._n_features_outs)
    if kind == "KBinsDiscretizer":
        return groups if step.encode == "ordinal" else np.repeat(groups, step.n_bins_)
    if kind in ("SplineTransformer", "TargetEncoder"):
        return np.repeat(groups, len(step.get_feature_names_out()) // len(groups))
    if kind == "SimpleImputer":
        kept = groups if step.keep_empty_features else groups[~pd.isna(step.statistics_)]
        flagged = groups[step.indicator_.features_] if step.add_indicator else groups[:0]
        traced = np.concatenate([kept, flagged])
        return traced if len(traced) == len(step.get_feature_names_out()) else None
    if hasattr(step, "get_support"):
        return np.asarray(groups[step.get_support()])
    if kind == "Pipeline":
        for inner in steps_of(step):
            if (following := trace(inner, groups)) is None:
                return None
            groups = following
        return groups
    if kind == "ColumnTransformer" and hasattr(step, "_transformer_to_input_indices"):
        parts = [groups[:0]]
        for name, inner, _ in step.transformers_:
            span = step.output_indices_[name]
            if span.stop > span.start:
                part = trace(inner, groups[step._transformer_to_input_indices[name]])
                if part is None or len(part) != span.stop - span.start:
                    return None
                parts.append(part)
        return np.concatenate(parts)
    return None
