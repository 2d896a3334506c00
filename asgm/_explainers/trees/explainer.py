"""Interventional TreeSHAP in a model's original features."""

from functools import cached_property
from importlib.util import find_spec
from itertools import product

import numpy as np

from asgm._explainers.base import References
from asgm._explainers.shapley import ShapleyExplainer
from asgm._models.base import Model
from asgm._models.trees import Ensemble
from asgm._outputs import Unit
from asgm._rows import Array, Rows
from asgm._schema import Schema


class TreeExplainer(ShapleyExplainer):
    """Exact Shapley values of a sum of trees, whose encoded columns move together by feature."""

    name = "tree"

    def __init__(self, model: Model, schema: Schema, output: Unit) -> None:
        if find_spec("numba") is None:
            raise ImportError(f"Explaining {model.name} needs Numba. Run: pip install numba")
        super().__init__(model, schema, output)

    @cached_property
    def _ensemble(self) -> Ensemble:
        return self.model.trees(self.output)

    def _values(self, rows: Rows, target: Array, references: References) -> Array:
        background = self._remember("matrix", references.pool, self._ensemble.matrix)
        inputs = self._ensemble.matrix(rows)
        return self._walk(inputs, target, background, references.for_each(len(rows)))

    def _walk(self, inputs: Array, target: Array, background: Array, references: Array) -> Array:
        from asgm._explainers.trees.walk import BLOCK, tree_shap

        ensemble = self._ensemble
        groups = self.schema.players.of_feature[ensemble.columns]
        sign = 2.0 * target[:, None] - 1 if ensemble.mirrored else 1.0
        outputs = np.zeros_like(target) if ensemble.mirrored else target
        used, slot = np.unique(references, return_inverse=True)
        block, bit = np.divmod(slot.reshape(references.shape), BLOCK)
        sets = np.zeros((block.max() + 1, len(inputs)), np.int64)
        np.bitwise_or.at(sets, (block, np.arange(len(inputs))[:, None]), 1 << bit)
        if np.bitwise_count(sets).sum() < references.size:  # a set cannot hold a reference twice
            each = [self._walk(inputs, target, background, r[:, None]) for r in references.T]
            return np.mean(each, axis=0)
        values = np.zeros((len(inputs), len(self.schema.players)))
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
