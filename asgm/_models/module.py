"""A PyTorch module as a model of a set."""

import copy
import io
import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from asgm._digest import digest
from asgm._models.base import Model, as_floats
from asgm._models.watching import ends_squashed, operations
from asgm._outputs import Unit
from asgm._rows import Array, Rows, take
from asgm._torch import full_precision, seeded

_BATCH_VALUES = 2**19


class ModuleModel(Model):
    """Works on a private copy in eval mode, so the user's module is never called or changed."""

    traceable = True

    def __init__(self, module: nn.Module, name: str, background: Rows, device: Any) -> None:
        self.name, self.units = name, ("raw", "probability")
        self.device = torch.device(device)
        with torch.inference_mode(False):
            self.fitted = _snapshot(module, name).to(self.device)
            tensors = itertools.chain(self.fitted.parameters(), self.fitted.buffers())
            double = any(tensor.dtype == torch.float64 for tensor in tensors)
            self.dtype = torch.float64 if double else torch.float32
            self.fitted.to(self.dtype)
        self._probe = take(background, np.arange(2) % len(background))
        self._find_layout()
        self.squashed = self._gives_probabilities(take(background, slice(8)))

    def __getstate__(self) -> dict[str, Any]:
        if not isinstance(self.fitted, torch.jit.ScriptModule):
            return vars(self)
        torch.jit.save(self.fitted, saved := io.BytesIO())  # Its only way to a worker.
        return vars(self) | {"fitted": saved.getvalue()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if isinstance(self.fitted, bytes):
            self.fitted = torch.jit.load(io.BytesIO(self.fitted))

    def tensor(self, rows: Rows) -> Tensor:
        """Return a copy of the rows, shaped and typed as the module takes them."""
        values = _numbers(rows, self.name)
        tensor = torch.tensor(values, dtype=self.dtype, device=self.device)
        if not tensor.sum().isfinite() and not (finite := tensor.isfinite()).all():
            row, *place = (~finite).nonzero()[0].tolist()
            column = rows.columns[place[0]] if isinstance(rows, pd.DataFrame) else tuple(place)
            raise ValueError(
                f"{self.name} cannot take NaN or infinite values, and feature {column!r} has one "
                f"({values[row][tuple(place)]}). Fill or remove them first."
            )
        if self.dtype == torch.int64 and (values.astype(float) % 1).any():
            raise ValueError(f"{self.name} takes integer codes, and these inputs have fractions.")
        return tensor.reshape(len(rows), *self._shape)

    def forward(self, tensor: Tensor, output: Unit) -> Tensor:
        """Return (rows, outputs) for a result of `tensor`."""
        with torch.jit.optimized_execution(False):  # TorchScript would fuse its operations.
            result = self.fitted(tensor.clone())
        result = getattr(result, "logits", result)
        if not isinstance(result, Tensor):
            raise TypeError(f"it returns a {type(result).__name__}, not a tensor")
        rows = len(tensor)
        if (rows > 1 and result.shape[:1] != (rows,)) or sum(n > 1 for n in result.shape[1:]) > 1:
            raise ValueError(f"it returns {tuple(result.shape)}, not ({rows}, outputs)")
        result = result.reshape(rows, -1)
        if self.squashed and output == "probability":
            return result if result.shape[1] > 1 else torch.cat([1 - result, result], 1)
        if result.shape[1] > 1:
            if output != "probability":
                return result
            return result.sigmoid() if self.multilabel else result.softmax(1)
        if output == "probability" or self.two_columns:
            result = torch.cat([-result, result], 1)
        return result.sigmoid() if output == "probability" else result

    def predict(self, rows: Rows, output: Unit) -> Array:
        tensor = self.tensor(rows)
        parts = tensor.split(max(1, _BATCH_VALUES // tensor[0].numel()))
        with torch.no_grad(), full_precision(self.device):
            return torch.cat([self.forward(part, output) for part in parts]).cpu().numpy()

    def fingerprint(self) -> str | None:
        """Digest the weights and the operations run, which also covers settings and closures."""
        ran = operations(partial(self.forward, output="raw"), self.tensor(self._probe))
        return (
            None
            if ran is None
            else digest(ran, self.fitted.state_dict(), self.squashed, self.multilabel)
        )

    def weights(self) -> list[Array]:
        return [parameter.cpu().numpy() for parameter in self.fitted.parameters()]

    def apply(
        self, method: Callable[..., Any], rows: Rows, target: Array, references: Rows, output: Unit
    ) -> Array:
        inputs = self.tensor(rows).clone()
        classes = torch.tensor(target, dtype=torch.long, device=self.device)
        with torch.enable_grad(), full_precision(self.device):
            result = method(_InUnit(self, output), inputs, classes, self.tensor(references).clone())
        values = as_floats(result)
        return values.reshape(rows.shape) if values.shape == inputs.shape else values

    def _gives_probabilities(self, rows: Rows) -> bool:
        """Small logits may lie in [0, 1] too, so that alone is not enough."""
        own = self.predict(rows, "raw")
        if not (own.min() >= 0 and own.max() <= 1 + 1e-6):
            return False
        if own.shape[1] > 1 and np.allclose(own.sum(axis=1), 1, rtol=0, atol=1e-5):
            return True
        return ends_squashed(partial(self.forward, output="raw"), self.tensor(self._probe))

    def _find_layout(self) -> None:
        """Try the background's own shape, then flat rows, one channel, and integer codes."""
        shape = self._probe.shape[1:]
        layouts = [(shape, self.dtype), ((-1,), self.dtype), ((1, *shape), self.dtype)]
        if not (_numbers(self._probe, self.name).astype(float) % 1).any():
            layouts.append((shape, torch.int64))
        errors = []
        for self._shape, self.dtype in layouts:
            tensor = self.tensor(self._probe)
            try:
                with torch.no_grad(), seeded(0, self.device):
                    first, second = (self.forward(tensor, "raw") for _ in range(2))
            except (RuntimeError, TypeError, ValueError, IndexError, AssertionError) as error:
                errors.append(error)
                continue
            if not torch.allclose(first, second, equal_nan=True):
                raise ValueError(
                    f"{self.name} gives other outputs on each call, even in eval mode. If it calls "
                    "functional dropout, pass training=self.training."
                )
            return
        raise ValueError(
            f"{self.name} does not work on inputs of shape {shape}: {errors[0]}. Give a background "
            "shaped as the module's inputs, and a module that returns (inputs, outputs)."
        ) from errors[0]


class _InUnit(nn.Module):
    """A module whose output is in the set's unit."""

    def __init__(self, model: ModuleModel, output: Unit) -> None:
        super().__init__()
        self.module = model.fitted
        self._forward = partial(model.forward, output=output)
        self.training = False

    def forward(self, inputs: Tensor) -> Tensor:
        return self._forward(inputs)


def _snapshot(module: nn.Module, name: str) -> nn.Module:
    module = getattr(module, "_orig_mod", module)  # What torch.compile wraps.
    # Tensors that are part of an autograd graph, such as kept activations, refuse a deep copy.
    held = (value for part in module.modules() for value in vars(part).values())
    memo = {id(v): v.detach().clone() for v in held if isinstance(v, Tensor) and not v.is_leaf}
    try:
        with torch.no_grad():  # Or TorchScript's copied weights would be no leaves.
            snapshot = copy.deepcopy(module, memo)
    except (TypeError, RuntimeError) as error:
        raise TypeError(
            f"{name} cannot be copied ({error}). Remove what copy.deepcopy refuses from it."
        ) from error
    for parameter in snapshot.parameters():
        parameter.grad = None
        if nn.parameter.is_lazy(parameter):
            raise ValueError(f"{name} has lazy layers with no weights yet. Train it first.")
        parameter.requires_grad_(False)
    return snapshot.eval()


def _numbers(rows: Rows, name: str) -> Array:
    if isinstance(rows, pd.DataFrame):
        wrong = [c for _, c in rows.items() if not pd.api.types.is_numeric_dtype(c)]
        if not wrong:
            return np.ascontiguousarray(rows.to_numpy(np.float64, na_value=np.nan))
        found = f"column {wrong[0].name!r} is {wrong[0].dtype}"
    elif rows.dtype.kind in "biuf":
        return np.ascontiguousarray(rows)
    else:
        found = f"the inputs are {rows.dtype}"
    raise TypeError(
        f"{name} takes numbers only, and {found}. Encode it, or pass a function that encodes the "
        "rows and calls the module."
    )
