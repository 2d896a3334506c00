"""The trees of scikit-learn and XGBoost models, read into one form."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from asgm._explainers.base import Array, Rows, Unit
from asgm._explainers.estimators import booster_of, is_booster, settings, to_numbers

FORESTS = {
    family + task
    for family in ("DecisionTree", "ExtraTree", "RandomForest", "ExtraTrees")
    for task in ("Classifier", "Regressor")
}
BOOSTING = {"GradientBoostingClassifier", "GradientBoostingRegressor"}
HISTOGRAM = {"HistGradientBoostingClassifier", "HistGradientBoostingRegressor"}
WITHOUT_LINK = {"squared_error", "absolute_error", "quantile", "huber"} | {
    f"reg:{loss}error" for loss in ("squared", "squaredlog", "absolute", "pseudohuber", "quantile")
}

# A row goes left where its value is at most the threshold or, if `levels` is not -1, where that
# row of `Tree.left_levels` holds its category. A leaf's `left` is -1.
NODE = np.dtype(
    [("threshold", "f8"), *((name, "i4") for name in ("left", "right", "gap", "column", "levels"))],
    align=True,
)


@dataclass(frozen=True)
class Tree:
    """One tree.

    Attributes:
        nodes: (nodes,) of dtype `NODE`; ``gap`` is the child that a missing value goes to.
        left_levels: (categorical splits, categories) which categories go left.
        values: For each output that it adds to, (nodes,) what each leaf adds. A split has 0 if all
            the leaves below it do, as is common in a forest, and so need not be visited.
        depth: The most splits above any leaf.
    """

    nodes: Array
    left_levels: Array
    values: dict[int, Array]
    depth: int


@dataclass(frozen=True)
class Ensemble:
    """A predictor that is a constant plus a sum of trees.

    Attributes:
        trees: The trees.
        matrix: Turns the predictor's input into the (rows, columns) numbers that the trees test.
        columns: (columns,) the input column behind each of those.
        mirrored: Whether its one output is a binary margin, which the first class has negated.
    """

    trees: list[Tree]
    matrix: Callable[[Rows], Array]
    columns: Array
    mirrored: bool


def unreadable(predictor: Any, classifies: bool, output: Unit) -> str | None:
    """Say why a predictor is not a sum of trees in this unit, or return None if it is."""
    library, kind = type(predictor).__module__.partition(".")[0], type(predictor).__name__
    if library == "sklearn" and kind in FORESTS:
        return None
    if library == "sklearn" and kind in BOOSTING | HISTOGRAM:
        if getattr(predictor, "init", None) not in (None, "zero"):
            return "it starts from another estimator"
        loss = predictor.loss
    elif library == "xgboost":
        booster = booster_of(predictor)
        learner = settings(booster)
        if learner["gradient_booster"]["name"] == "gblinear":
            return "it is not a tree model"
        several = max(int(learner["learner_model_param"][n]) for n in ("num_class", "num_target"))
        if several > 1 and any(
            t["tree_param"]["size_leaf_vector"] > "1" for t in _dump(booster)[1]
        ):
            return "its leaves hold vectors"
        loss = learner["objective"]["name"]
    else:
        return "it is not a tree model"
    if output == "probability":
        return "its trees add up to the margin (output='raw'), not to the probability"
    if not classifies and loss not in WITHOUT_LINK:
        return f"with the loss {loss!r}, its trees do not add up to its prediction"
    return None


def read(predictor: Any, classifies: bool) -> Ensemble:
    """Read a predictor that `unreadable` has passed."""
    kind = type(predictor).__name__
    if booster_of(predictor) is not None:
        return _read_xgboost(predictor, classifies)
    if kind in HISTOGRAM:
        return _read_histogram(predictor, classifies)
    trees = []
    if kind in BOOSTING:
        for (_, output), member in np.ndenumerate(predictor.estimators_):
            leaves = member.tree_.value[:, 0, 0] * predictor.learning_rate
            trees.append(_sklearn_tree(member.tree_, {output: leaves}))
    else:
        members = getattr(predictor, "estimators_", [predictor])
        for member in members:
            value = member.tree_.value.reshape(member.tree_.node_count, -1) / len(members)
            trees.append(_sklearn_tree(member.tree_, dict(enumerate(value.T))))
    mirrored = classifies and kind in BOOSTING and len(predictor.classes_) == 2
    return Ensemble(trees, _as_float32, np.arange(predictor.n_features_in_), mirrored)


def _tree(
    children: tuple[Array, Array],
    gaps_go_left: Array,
    column: Array,
    threshold: Array,
    values: dict[int, Array],
    left_levels: dict[int, Array],
) -> Tree:
    nodes = np.zeros(len(column), NODE)
    nodes["left"], nodes["right"] = children
    nodes["gap"] = np.where(gaps_go_left, *children)
    nodes["column"], nodes["threshold"], nodes["levels"] = column, threshold, -1
    nodes["levels"][list(left_levels)] = np.arange(len(left_levels))
    table = np.array(list(left_levels.values()) or np.zeros((0, 0)), dtype=bool)
    splits, level = [], np.zeros(1, int)
    while len(level := level[nodes["left"][level] >= 0]):
        splits.append((level, nodes["left"][level], nodes["right"][level]))
        level = np.concatenate(splits[-1][1:])
    leaves = np.array(list(values.values()), dtype=float)
    for parent, left, right in reversed(splits):
        leaves[:, parent] = (leaves[:, left] != 0) | (leaves[:, right] != 0)
    return Tree(nodes, table, dict(zip(values, leaves, strict=True)), len(splits))


def _as_float32(rows: Rows) -> Array:
    """Round as the trees' own libraries do, which decides the side of a threshold."""
    return np.ascontiguousarray(to_numbers(rows).astype(np.float32), dtype=float)


def _sklearn_tree(tree: Any, values: dict[int, Array]) -> Tree:
    children = (tree.children_left, tree.children_right)
    return _tree(children, tree.missing_go_to_left, tree.feature, tree.threshold, values, {})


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
            trees.append(_tree(children, *splits, {output: n["value"]}, levels))
    columns = np.arange(predictor.n_features_in_)
    if predictor.is_categorical_ is not None:  # it moves categorical columns to the front
        columns = np.argsort(~predictor.is_categorical_, kind="stable")
    mirrored = classifies and len(predictor.classes_) == 2
    return Ensemble(trees, partial(_histogram_matrix, predictor), columns, mirrored)


def _histogram_matrix(predictor: Any, rows: Rows) -> Array:
    return np.array(predictor._preprocess_X(rows, reset=False), dtype=float, order="C")


def _dump(booster: Any) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """Return a booster's description, and its trees with their DART weights."""
    outer = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]
    model = outer.get("gbtree", outer)["model"]
    weights = outer.get("weight_drop") or model.get("weight_drop") or [1.0] * len(model["trees"])
    return model, [{**t, "weight": w} for t, w in zip(model["trees"], weights, strict=True)]


def _read_xgboost(predictor: Any, classifies: bool) -> Ensemble:
    booster = booster_of(predictor)
    model, dumped = _dump(booster)
    if not is_booster(predictor) and (best := booster.attr("best_iteration")) is not None:
        dumped = dumped[: model["iteration_indptr"][int(best) + 1]]
    # The last entry of a table stands for every category that no split names.
    width = max((max(tree["categories"], default=0) for tree in dumped), default=0) + 2
    trees = []
    for tree, output in zip(dumped, model["tree_info"], strict=False):
        number = np.array(tree["split_conditions"], dtype=np.float32)
        levels = {
            node: ~np.isin(np.arange(width), tree["categories"][start : start + size])
            for node, start, size in zip(
                *(tree[f"categories_{part}"] for part in ("nodes", "segments", "sizes")),
                strict=True,
            )
        }
        children = (np.array(tree["left_children"]), np.array(tree["right_children"]))
        below = np.nextafter(number.astype(float), -np.inf)  # XGBoost tests value < number
        splits = (np.array(tree["default_left"]), np.array(tree["split_indices"]), below)
        leaves = number.astype(float) * tree["weight"]
        trees.append(_tree(children, *splits, {output: leaves}, levels))
    categories = [_categories(entry) for entry in model.get("cats", {}).get("enc", [])]
    matrix = partial(_xgboost_matrix, categories, getattr(predictor, "missing", np.nan))
    mirrored = classifies and not any(model["tree_info"])
    return Ensemble(trees, matrix, np.arange(booster.num_features()), mirrored)


def _categories(entry: dict[str, Any]) -> list[Any]:
    if "offsets" not in entry:
        return list(entry["values"])
    text = bytes(value % 256 for value in entry["values"])
    return [text[start:stop].decode(errors="replace") for start, stop in pairwise(entry["offsets"])]


def _xgboost_matrix(categories: list[list[Any]], missing: float | None, rows: Rows) -> Array:
    if isinstance(rows, pd.DataFrame):
        coded = np.array([isinstance(dtype, pd.CategoricalDtype) for dtype in rows.dtypes])
        numbers = np.empty(rows.shape, np.float32)
        numbers[:, ~coded] = rows.iloc[:, ~coded].to_numpy(np.float32, na_value=np.nan)
        for index in np.flatnonzero(coded).tolist():
            column: Any = rows.iloc[:, index].array
            levels = column.categories.tolist()
            codes = {level: i for i, level in enumerate(categories[index] if categories else ())}
            # XGBoost garbles names that are not ASCII, and then needs their fitted order.
            known = all(level in codes for level in levels)
            lookup = [codes[level] if known else i for i, level in enumerate(levels)]
            numbers[:, index] = np.array([*lookup, np.nan])[column.codes]
        rows = numbers
    matrix = _as_float32(rows)
    matrix[matrix == np.float32(missing)] = np.nan
    return matrix
