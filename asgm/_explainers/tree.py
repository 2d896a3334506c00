"""Interventional TreeSHAP in a model's original features."""

import math
from functools import cached_property
from importlib.util import find_spec
from itertools import product

import numpy as np

from asgm._explainers.base import Array, Model, Rows, Unit
from asgm._explainers.encoding import Encoding
from asgm._explainers.ensembles import Ensemble, read, unreadable
from asgm._explainers.estimators import EstimatorModel
from asgm._explainers.shapley import ShapleyExplainer


def obstacle(model: Model, output: Unit) -> str | None:
    """Say why TreeSHAP would not give this model's Shapley values, or return None if it would."""
    if not isinstance(model, EstimatorModel):
        return "it is not a tree model"
    *mixing, predictor = Encoding(model).rest
    if reason := unreadable(predictor, model.classifies, output):
        return reason
    if mixing:
        return f"its step {type(mixing[0]).__name__} may mix columns"
    if find_spec("numba") is None:
        raise ImportError(f"Explaining {model.name} needs Numba. Run: pip install numba")
    return None


class TreeExplainer(ShapleyExplainer):
    """Exact Shapley values of a sum of trees, whose encoded columns move together by feature."""

    name = "tree"
    model: EstimatorModel

    @cached_property
    def _converted(self) -> tuple[Encoding, Ensemble, Array]:
        encoding = Encoding(self.model)
        ensemble = read(encoding.rest[-1], self.model.classifies)
        return encoding, ensemble, ensemble.matrix(encoding.encode(self.background))

    def _values(self, rows: Rows, target: Array, references: Array) -> Array:
        from asgm._explainers.treeshap import BLOCK, tree_shap

        encoding, ensemble, background = self._converted
        groups = encoding.groups[ensemble.columns]
        inputs = ensemble.matrix(encoding.encode(rows))
        sign = 2.0 * target[:, None] - 1 if ensemble.mirrored else 1.0
        outputs = np.zeros_like(target) if ensemble.mirrored else target
        used, slot = np.unique(references, return_inverse=True)
        block, bit = np.divmod(slot.reshape(references.shape), BLOCK)
        sets = np.zeros((block.max() + 1, len(rows)), np.int64)
        np.bitwise_or.at(sets, (block, np.arange(len(rows))[:, None]), 1 << bit)
        if np.bitwise_count(sets).sum() < references.size:  # a set cannot hold a reference twice
            return np.mean([self._values(rows, target, r[:, None]) for r in references.T], axis=0)
        values = np.zeros((len(rows), math.prod(rows.shape[1:])))
        for output, (index, chosen) in product(np.unique(outputs), enumerate(sets)):
            (users,) = np.nonzero((outputs == output) & (chosen != 0))
            total = values[users]
            job = (inputs[users], background[used[index * BLOCK :][:BLOCK]], chosen[users], total)
            for tree in ensemble.trees:
                if (leaves := tree.values.get(output)) is not None:
                    tree_shap(tree.nodes, tree.left_levels, leaves, tree.depth, groups, *job)
            values[users] = total
        return np.asarray(sign * values / references.shape[1])

    def fingerprint(self) -> str:
        return "tree 1"
