"""A plain function as a model."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import torch

from asgm._explainers.base import Array, Model, Rows, Unit
from asgm._explainers.identity import identify


class FunctionModel(Model):
    """A function from rows, laid out as the background is, to (rows,) or (rows, outputs).

    Its output is taken as it is, in the unit that the set uses. If it `gives_probabilities`, that
    is the set's default. One column is the second class's probability, or its margin beside
    binary classifiers.
    """

    units = ("raw", "probability")
    two_columns = False
    copied = False

    def __init__(self, function: Callable[..., Any], name: str, background: Rows) -> None:
        self.function = function
        self.name = name
        self.background = background

    def predict(self, rows: Rows, output: Unit) -> Array:
        values = call(self.name, self.function, rows.copy())
        if output == "probability" and (values.min() < -1e-6 or values.max() > 1 + 1e-6):
            raise ValueError(
                f"{self.name} returned values outside [0, 1], but the set is explained in "
                "probability. Return probabilities, or use output='raw'."
            )
        return widen(values, output) if output == "probability" or self.two_columns else values

    def gives_probabilities(self) -> bool:
        """Whether, like ``predict_proba``, it gives several shares that sum to one."""
        values = call(self.name, self.function, self.background.copy())
        return values.shape[1] > 1 and values.min() >= 0 and np.allclose(values.sum(axis=1), 1)

    def fingerprint(self) -> str | None:
        predictions = call(self.name, self.function, self.background.copy())
        return identify("function", self.function, predictions, self.two_columns)


def widen(values: Array, output: Unit) -> Array:
    """Turn a binary classifier's single column into one for each class."""
    if values.shape[1] != 1:
        return values
    return np.hstack([1 - values if output == "probability" else -values, values])


def call(name: str, function: Callable[..., Any], rows: Rows) -> Array:
    """Return (rows, outputs) finite predictions, or raise an error that names the model."""
    try:
        result = function(rows)
    except (ValueError, TypeError, KeyError, IndexError, AttributeError, RuntimeError) as error:
        cause = str(error).strip().split("\n")[0]
        raise ValueError(
            f"{name} cannot predict these rows ({type(error).__name__}: {cause})."
            + (_gaps(rows) or " Pass rows like those that it was fitted on.")
        ) from error
    if isinstance(result, torch.Tensor):
        result = result.detach().cpu().double()
    try:
        values = np.asarray(result, dtype=float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must return numbers, such as scores, not labels.") from error
    if values.ndim not in (1, 2) or len(values) != len(rows) or values.size == 0:
        raise ValueError(
            f"{name} returned shape {values.shape} for {len(rows)} rows. "
            "It must return (rows,) or (rows, outputs)."
        )
    if not np.isfinite(values).all():
        raise ValueError(
            f"{name} predicted NaN or infinity."
            + (_gaps(rows) or " It must be finite for any mix of an input and a reference.")
        )
    return values.reshape(len(rows), -1)


def _gaps(rows: Rows) -> str:
    (columns,) = np.nonzero(np.asarray(pd.isna(rows)).reshape(len(rows), -1).any(axis=0))
    if len(columns) == 0:
        return ""
    names = (rows.columns[columns] if isinstance(rows, pd.DataFrame) else columns).tolist()
    return (
        f" There are missing values (NaN) in column {', '.join(map(repr, names[:5]))}: "
        "if the model cannot take them, fill them in or put an imputer in its pipeline."
    )
