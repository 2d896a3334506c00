"""An estimator of any library, alone or at the end of a pipeline."""

import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from asgm._models.base import Model, call, widen
from asgm._models.chain import After, Chain, adapted
from asgm._models.identity import identify
from asgm._models.predictor import Predictor
from asgm._models.steps import steps_of
from asgm._models.sums import Sum
from asgm._names import suggest
from asgm._outputs import Unit
from asgm._rows import Array, Rows, is_numeric, to_numbers


class EstimatorModel(Model):
    """Works on a copy, so that refitting the user's object changes nothing here."""

    sources: Array

    def __init__(self, estimator: Any, name: str, background: Rows) -> None:
        self.name = name
        self.fitted = _snapshot(estimator, name)
        first = adapted(steps_of(self.fitted)[0])
        self.names = None if first.names is None else [str(name) for name in first.names]
        self._columns = self._find_columns(first, background)
        self._arrange = _Arrange(
            None if self.names is None else tuple(self.names),
            tuple(self._columns.tolist()),
            positional=first.width is not None,
        )
        self._chain = Chain(self.fitted, len(self._columns))
        self.sources = self._columns[self._chain.sources]
        predictor = self._chain.predictor
        self.classifies, self.units, self.form = (
            predictor.classifies,
            predictor.units,
            predictor.form,
        )
        if predictor.classes is not None:
            if not self.units or np.ndim(predictor.classes[0]) > 0:
                raise ValueError(
                    f"{name} does not give one score for each class of a single label. "
                    "Pass a function that returns the scores to explain."
                )
            self.classes = tuple(np.asarray(predictor.classes).tolist())

    def predict(self, rows: Rows, output: Unit) -> Array:
        return self._score(self._chain.score, self._arrange(rows), output)

    def fingerprint(self) -> str | None:
        return identify("estimator", self.fitted)

    def encode(self, rows: Rows) -> Rows:
        return self._chain.encode(self._arrange(rows))

    def predict_encoded(self, encoded: Rows, output: Unit) -> Array:
        return self._score(self._chain.score_encoded, encoded, output)

    def obstacle(self, output: Unit) -> str | None:
        return self._chain.obstacle(output)

    def as_sum(self, output: Unit) -> Sum:
        own = self._chain.as_sum(output)
        matrix = After(self._arrange, own.matrix)
        return replace(own, matrix=matrix, columns=self._columns[own.columns])

    def _find_columns(self, first: Predictor, background: Rows) -> Array:
        """Return the flat feature behind each column that it takes."""
        if self.names is not None and isinstance(background, pd.DataFrame):
            position = {first.spell(str(name)): i for i, name in enumerate(background.columns)}
            for name in self.names:
                if name not in position:
                    raise ValueError(
                        f"{self.name} was fitted with the column {name!r}, which the background "
                        f"lacks.{suggest(name, set(position) - set(self.names))} Add or rename it."
                    )
            return np.array([position[name] for name in self.names])
        size = int(np.prod(background.shape[1:]))
        if first.width not in (None, size):
            raise ValueError(
                f"{self.name} was fitted on {first.width} features, but the background has {size}. "
                "Pass a background like the rows that it was fitted on."
            )
        return np.arange(size)

    def _score(self, score: Any, rows: Rows, output: Unit) -> Array:
        values = call(self.name, partial(score, output=output), rows)
        return widen(values, output) if self.classifies else values


@dataclass(frozen=True)
class _Arrange:
    """Gives (rows, columns) as an estimator was fitted: flat, and in its own order.

    Attributes:
        positional: Whether it takes numbers by position where it knows no names.
    """

    names: tuple[str, ...] | None
    columns: tuple[int, ...]
    positional: bool

    def __call__(self, rows: Rows) -> Rows:
        if not isinstance(rows, pd.DataFrame):
            flat = rows.reshape(len(rows), -1)
            return flat if self.names is None else pd.DataFrame(flat, columns=list(self.names))
        if self.names is None:
            return to_numbers(rows) if self.positional and is_numeric(rows) else rows
        if list(self.names) == rows.columns.tolist():
            return rows
        return rows.iloc[:, list(self.columns)].set_axis(list(self.names), axis=1)


def _snapshot(estimator: Any, name: str) -> Any:
    if not adapted(estimator).is_fitted():
        raise ValueError(f"{name} is not fitted. Fit it before putting it in a set.")
    try:
        return copy.deepcopy(estimator, adapted(steps_of(estimator)[-1]).ready_copies())
    except TypeError:  # it holds a lock or a handle, and then has no fingerprint either
        return estimator
