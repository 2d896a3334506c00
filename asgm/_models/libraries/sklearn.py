"""scikit-learn's predictors: which are linear, and the trees of those that have any."""

from functools import partial
from typing import Any

import numpy as np

from asgm._models.predictor import Predictor
from asgm._models.trees import Ensemble, Tree, as_float32, make_tree
from asgm._outputs import Unit
from asgm._rows import Array, Rows

FORESTS = {
    family + task
    for family in ("DecisionTree", "ExtraTree", "RandomForest", "ExtraTrees")
    for task in ("Classifier", "Regressor")
}
BOOSTING = {"GradientBoostingClassifier", "GradientBoostingRegressor"}
HISTOGRAM = {"HistGradientBoostingClassifier", "HistGradientBoostingRegressor"}
WITHOUT_LINK = {"squared_error", "absolute_error", "quantile", "huber"}
LINEAR = ("ElasticNet", "Lasso", "Linear", "LogisticRegression", "Ridge", "SGD")


class Sklearn(Predictor):
    @staticmethod
    def content(value: Any) -> Any:
        return (
            sorted(vars(value).items()) if _kind(value) and hasattr(value, "get_params") else None
        )

    def unchanging(self) -> list[Any]:
        members = getattr(self.fitted, "estimators_", [])
        return [member.tree_ for member in members if hasattr(member, "tree_")]

    def is_linear(self, output: Unit) -> bool:
        return output == "raw" and _kind(self.fitted).startswith(LINEAR)

    def why_not_trees(self, output: Unit) -> str | None:
        kind = _kind(self.fitted)
        if kind in FORESTS:
            return None
        if kind not in BOOSTING | HISTOGRAM:
            return super().why_not_trees(output)
        if getattr(self.fitted, "init", None) not in (None, "zero"):
            return "it starts from another estimator"
        loss = self.fitted.loss
        return self._why_not_margin(output, loss, has_link=loss not in WITHOUT_LINK)

    def trees(self, output: Unit) -> Ensemble:
        predictor, classifies, kind = self.fitted, self.classifies, _kind(self.fitted)
        if kind in HISTOGRAM:
            return _read_histogram(predictor, classifies)
        trees = []
        if kind in BOOSTING:
            for (_, column), member in np.ndenumerate(predictor.estimators_):
                leaves = member.tree_.value[:, 0, 0] * predictor.learning_rate
                trees.append(_sklearn_tree(member.tree_, {column: leaves}))
        else:
            members = getattr(predictor, "estimators_", [predictor])
            for member in members:
                value = member.tree_.value.reshape(member.tree_.node_count, -1) / len(members)
                trees.append(_sklearn_tree(member.tree_, dict(enumerate(value.T))))
        mirrored = classifies and kind in BOOSTING and len(predictor.classes_) == 2
        return Ensemble(trees, as_float32, np.arange(predictor.n_features_in_), mirrored)


ADAPTER = Sklearn


def _kind(value: Any) -> str:
    """The name of its class; empty for a user's subclass, which may predict in another way."""
    return type(value).__name__ if type(value).__module__.startswith("sklearn.") else ""


def _sklearn_tree(tree: Any, values: dict[int, Array]) -> Tree:
    children = (tree.children_left, tree.children_right)
    return make_tree(children, tree.missing_go_to_left, tree.feature, tree.threshold, values, {})


def _read_histogram(predictor: Any, classifies: bool) -> Ensemble:
    trees = []
    for iteration in predictor._predictors:
        for output, member in enumerate(iteration):
            n = member.nodes
            bits = member.raw_left_cat_bitsets[:, :, None] >> np.arange(32) & 1
            split = np.flatnonzero(n["is_categorical"] & ~n["is_leaf"].astype(bool)).tolist()
            levels = {node: bits[n["bitset_idx"][node]].ravel() for node in split}
            children = (np.where(n["is_leaf"], -1, n["left"].astype(int)), n["right"])
            splits = (n["missing_go_to_left"], n["feature_idx"], n["num_threshold"])
            trees.append(make_tree(children, *splits, {output: n["value"]}, levels))
    columns = np.arange(predictor.n_features_in_)
    if predictor.is_categorical_ is not None:  # it moves categorical columns to the front
        columns = np.argsort(~predictor.is_categorical_, kind="stable")
    mirrored = classifies and len(predictor.classes_) == 2
    return Ensemble(trees, partial(_histogram_matrix, predictor), columns, mirrored)


def _histogram_matrix(predictor: Any, rows: Rows) -> Array:
    return np.array(predictor._preprocess_X(rows, reset=False), dtype=float, order="C")
