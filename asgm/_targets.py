"""From the class that a user names to a column of the models' outputs."""

import numbers
from typing import Any

import numpy as np
import torch

from asgm._explainers.base import Array


def columns(target: Any, rows: int, classes: tuple[Any, ...] | None, outputs: int) -> Array:
    """Return (rows,) output columns. Labels come first; if none is a number, indices work too."""
    given = np.asarray(target.cpu() if isinstance(target, torch.Tensor) else target, dtype=object)
    if given.shape not in [(), (rows,)]:
        raise ValueError(
            f"target has shape {given.shape}. Give one class, or one for each of the {rows} inputs."
        )
    known: dict[Any, int] = {label: column for column, label in enumerate(classes or ())}
    if not any(isinstance(label, numbers.Real) for label in known):
        known |= {column: column for column in range(outputs)}
    try:
        return np.array([known[label] for label in np.broadcast_to(given, rows)], np.int64)
    except KeyError as error:
        choices = ", ".join(map(repr, classes)) if classes else f"0 to {outputs - 1}"
        if outputs == 1:
            choices = "0 alone: they have one output (for a logit, that of the second class)"
        raise ValueError(
            f"target {error.args[0]!r} is not among the models' outputs. Choose from {choices}."
        ) from None
