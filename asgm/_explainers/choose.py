"""Give each model the best method that it allows."""

from collections.abc import Callable
from typing import Any

from asgm._explainers.base import Explainer
from asgm._explainers.coalitions import ExactExplainer, PermutationExplainer
from asgm._explainers.custom import CallableExplainer
from asgm._explainers.trees.explainer import TreeExplainer
from asgm._models.base import Model
from asgm._names import choose_from
from asgm._outputs import Unit
from asgm._schema import Schema

METHODS = ("auto", "deep", "tree", "exact", "permutation")
FEW_PLAYERS = 8


def choose(
    model: Model, schema: Schema, unit: Unit, method: str | Callable[..., Any], seed: int
) -> Explainer:
    """Return the explainer that `method` names, or say why it does not suit the model."""
    if callable(method):
        return CallableExplainer(model, schema, unit, method)
    if not isinstance(method, str) or method not in METHODS:
        raise ValueError(f"Unknown method {method!r}.{choose_from(method, METHODS)}")
    if method in ("auto", "deep") and model.traceable:
        from asgm._explainers.deep import DeepExplainer

        return DeepExplainer(model, schema, unit)
    if method == "deep":
        raise ValueError(f"method='deep' needs a PyTorch module, unlike {model.name}. Use 'auto'.")
    if method in ("auto", "tree"):
        reason = model.why_not_trees(unit)
        if reason is None:
            return TreeExplainer(model, schema, unit)
        if method == "tree":
            raise ValueError(
                f"method='tree' is not right for {model.name}: {reason}. Use method='auto'."
            )
    if method == "exact" or (method == "auto" and len(schema.players) <= FEW_PLAYERS):
        return ExactExplainer(model, schema, unit)
    return PermutationExplainer(model, schema, unit, seed)
