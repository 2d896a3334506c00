"""Any other attribution method, supplied as a function."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from asgm._explainers.base import Array, Explainer, Model, Rows, Unit, blocks, take
from asgm._explainers.identity import identify
from asgm._explainers.module import ModuleModel
from asgm._torch import full_precision

BATCH_VALUES = 2**18


class CallableExplainer(Explainer):
    """Calls ``method(model, X, target, references)``, which returns (rows, *features).

    For a PyTorch module, `model` is a module that gives the set's unit, and the rest are tensors.
    For any other model it is a function from rows to (rows, outputs) in the set's unit, with the
    fitted model as its attribute ``fitted``, and the rest are laid out as the background is.

    A method that ignores its references should say so with the attribute
    ``uses_references = False``: it is then called once for each row, whatever the references.
    """

    additive = False

    def __init__(
        self, model: Model, background: Rows, output: Unit, method: Callable[..., Any]
    ) -> None:
        super().__init__(model, background, output)
        self.method = method
        self.fixed = False
        function = method.func if isinstance(method, partial) else method
        self.name = getattr(function, "__name__", type(function).__name__)
        self.uses_references = bool(getattr(function, "uses_references", True))

    def attribute(self, rows: Rows, target: Array, references: Array) -> Array:
        chosen = take(self.background, references)
        size = max(1, BATCH_VALUES // int(np.prod(rows.shape[1:])))
        parts = blocks(len(rows), size)
        return np.concatenate([self._call(take(rows, s), target[s], chosen) for s in parts])

    def attribute_paired(self, rows: Rows, target: Array, references: Array) -> Array:
        if not self.uses_references:
            return self.attribute(rows, target, references[0])
        result = np.empty(rows.shape)
        choices, choice = np.unique(references, axis=0, return_inverse=True)
        for index, chosen in enumerate(choices):
            (users,) = np.nonzero(choice.ravel() == index)
            result[users] = self.attribute(take(rows, users), target[users], chosen)
        return result

    def _call(self, rows: Rows, target: Array, references: Rows) -> Array:
        model = self.model
        shapes = {rows.shape}
        if isinstance(model, ModuleModel):
            inputs = model.tensor(rows).clone()
            shapes.add(tuple(inputs.shape))
            classes = torch.tensor(target, dtype=torch.long, device=inputs.device)
            with torch.enable_grad(), full_precision(model.device):
                result = self.method(
                    _InUnit(model, self.output), inputs, classes, model.tensor(references).clone()
                )
        else:
            predict: Any = partial(model.predict, output=self.output)
            predict.fitted = getattr(model, "estimator", getattr(model, "function", None))
            result = self.method(predict, rows.copy(), target.copy(), references.copy())
        if isinstance(result, torch.Tensor):
            result = result.detach().cpu().double()
        values = np.asarray(result, dtype=float)
        if values.shape not in shapes:
            raise ValueError(
                f"The method {self.name} returned shape {values.shape} for {model.name}. "
                f"It must return one value for each input feature: shape {rows.shape}."
            )
        if not np.isfinite(values).all():
            raise ValueError(
                f"The method {self.name} returned NaN or infinity for {model.name}. "
                "It must return finite values."
            )
        return values.reshape(rows.shape)

    def fingerprint(self) -> str | None:
        return identify("callable 1", self.method)


class _InUnit(torch.nn.Module):
    """A module whose output is in the set's unit."""

    def __init__(self, model: ModuleModel, output: Unit) -> None:
        super().__init__()
        self.module = model.module
        self._forward = partial(model.forward, output=output)
        self.training = False

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return self._forward(inputs)
