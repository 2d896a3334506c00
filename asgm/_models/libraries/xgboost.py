"""XGBoost's estimators and boosters."""

import json
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import xgboost
from scipy.special import expit, softmax

from asgm._models.predictor import Predictor
from asgm._models.trees import Ensemble, as_float32, make_tree
from asgm._outputs import Unit
from asgm._rows import Array, Rows

WITHOUT_LINK = {
    f"reg:{loss}error" for loss in ("squared", "squaredlog", "absolute", "pseudohuber", "quantile")
}


class Xgboost(Predictor):
    @staticmethod
    def is_model(value: Any) -> bool:
        return isinstance(value, xgboost.Booster | xgboost.XGBModel)

    @staticmethod
    def content(value: Any) -> Any:
        if isinstance(value, xgboost.Booster):
            learner = json.loads(value.save_raw("json"))["learner"]
            learner["attributes"].pop("scikit_learn", None)
            return json.dumps(learner, sort_keys=True)
        ours = type(value).__module__.startswith("xgboost.")
        if ours and isinstance(value, xgboost.XGBModel) and value.__sklearn_is_fitted__():
            return value.get_booster(), value.missing
        return None

    @property
    def _bare(self) -> bool:
        return isinstance(self.fitted, xgboost.Booster)

    @property
    def _booster(self) -> Any:
        return self.fitted if self._bare else self.fitted.get_booster()

    @cached_property
    def _settings(self) -> dict[str, Any]:
        return dict(json.loads(self._booster.save_config())["learner"])

    @property
    def _objective(self) -> str:
        return str(self._settings["objective"]["name"])

    @property
    def _has_trees(self) -> bool:
        return bool(self._settings["gradient_booster"]["name"] != "gblinear")

    def is_fitted(self) -> bool:
        try:
            self._booster.num_features()
        except ValueError:
            return False
        return True

    @cached_property
    def classifies(self) -> bool:
        if self._bare:
            return self._objective.startswith(("binary:", "multi:"))
        return super().classifies

    @property
    def units(self) -> tuple[Unit, ...]:
        if self.classifies and self._objective != "binary:hinge":
            return ("raw", "probability")
        return ("raw",)

    @property
    def names(self) -> Any:
        return self._booster.feature_names

    @property
    def width(self) -> int:
        return int(self._booster.num_features())

    def score(self, rows: Rows, output: Unit) -> Any:
        margin = self.classifies
        if not self._bare:
            values = self.fitted.predict(rows, output_margin=margin)
        elif self._has_trees:
            values = self.fitted.inplace_predict(rows, predict_type="margin" if margin else "value")
        else:
            values = self.fitted.predict(xgboost.DMatrix(rows), output_margin=margin)
        values = np.asarray(values, dtype=float)
        if output == "raw":
            return values
        return expit(values) if values.ndim == 1 else softmax(values, axis=1)

    def dense(self, sparse: Any) -> Array:
        stored = sparse.tocoo()  # What it leaves out is missing, not zero.
        dense = np.full(stored.shape, np.nan)
        dense[stored.row, stored.col] = stored.data
        return dense

    def why_not_trees(self, output: Unit) -> str | None:
        if not self._has_trees:
            return super().why_not_trees(output)
        sizes = self._settings["learner_model_param"]
        if max(int(sizes["num_class"]), int(sizes["num_target"])) > 1 and any(
            tree["tree_param"]["size_leaf_vector"] > "1" for tree in _dump(self._booster)[1]
        ):
            return "its leaves hold vectors"
        loss = self._objective
        return self._why_not_margin(output, loss, has_link=loss not in WITHOUT_LINK)

    def trees(self, output: Unit) -> Ensemble:
        booster = self._booster
        model, dumped = _dump(booster)
        if not self._bare and (best := booster.attr("best_iteration")) is not None:
            dumped = dumped[: model["iteration_indptr"][int(best) + 1]]
        # The last entry of a table stands for every category that no split names.
        width = max((max(tree["categories"], default=0) for tree in dumped), default=0) + 2
        trees = []
        for tree, column in zip(dumped, model["tree_info"], strict=False):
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
            trees.append(make_tree(children, *splits, {column: leaves}, levels))
        categories = [_categories(entry) for entry in model.get("cats", {}).get("enc", [])]
        matrix = partial(_xgboost_matrix, categories, getattr(self.fitted, "missing", np.nan))
        mirrored = self.classifies and not any(model["tree_info"])
        return Ensemble(trees, matrix, np.arange(booster.num_features()), mirrored)


ADAPTER = Xgboost


def _dump(booster: Any) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """Return a booster's description, and its trees with their DART weights."""
    outer = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]
    model = outer.get("gbtree", outer)["model"]
    weights = outer.get("weight_drop") or model.get("weight_drop") or [1.0] * len(model["trees"])
    return model, [{**t, "weight": w} for t, w in zip(model["trees"], weights, strict=True)]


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
    matrix = as_float32(rows)
    matrix[matrix == np.float32(missing)] = np.nan
    return matrix
