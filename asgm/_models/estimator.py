"""An estimator of any library, alone or at the end of a pipeline."""

import copy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from asgm._models import libraries
from asgm._models.base import Model, call, widen
from asgm._models.identity import identify
from asgm._models.predictor import Predictor
from asgm._models.steps import steps_of, trace
from asgm._models.trees import Ensemble
from asgm._names import suggest
from asgm._outputs import Unit
from asgm._rows import Array, Rows, is_numeric, to_numbers


class EstimatorModel(Model):
    """Works on a copy, so that refitting the user's object changes nothing here.

    The pipeline is cut where its columns first mix: `encode` runs the steps before that.
    """

    sources: Array

    def __init__(self, estimator: Any, name: str, background: Rows) -> None:
        self.name = name
        self.fitted = _snapshot(estimator, name)
        *self._mixing, last = steps_of(self.fitted)
        self._predictor = predictor = _adapted(last)
        self.classifies, self.units = predictor.classifies, predictor.units
        if predictor.classes is not None:
            if not self.units or np.ndim(predictor.classes[0]) > 0:
                raise ValueError(
                    f"{name} does not give one score for each class of a single label. "
                    "Pass a function that returns the scores to explain."
                )
            self.classes = tuple(np.asarray(predictor.classes).tolist())
        first = _adapted(self._mixing[0]) if self._mixing else predictor
        self.names = None if first.names is None else [str(name) for name in first.names]
        self._width = first.width
        self._columns = self.sources = self._find_columns(background)
        self._leading: list[Any] = []
        while self._mixing and (sources := trace(self._mixing[0], self.sources)) is not None:
            self.sources = sources
            self._leading.append(self._mixing.pop(0))

    def predict(self, rows: Rows, output: Unit) -> Array:
        return self._score([*self._leading, *self._mixing], self._arrange(rows), output)

    def fingerprint(self) -> str | None:
        return identify("estimator", self.fitted)

    def encode(self, rows: Rows) -> Rows:
        encoded = _transform(self._leading, self._arrange(rows))
        if isinstance(encoded, np.ndarray | pd.DataFrame):
            return encoded
        return np.asarray(encoded.toarray()) if self._mixing else self._predictor.dense(encoded)

    def predict_encoded(self, encoded: Rows, output: Unit) -> Array:
        return self._score(self._mixing, encoded, output)

    def is_linear(self, output: Unit) -> bool:
        return not self._mixing and self._predictor.is_linear(output)

    def why_not_trees(self, output: Unit) -> str | None:
        if reason := self._predictor.why_not_trees(output):
            return reason
        if self._mixing:
            return f"its step {type(self._mixing[0]).__name__} may mix columns"
        return None

    def trees(self, output: Unit) -> Ensemble:
        own = self._predictor.trees(output)
        return replace(
            own,
            matrix=lambda rows: own.matrix(self.encode(rows)),
            columns=self.sources[own.columns],
        )

    def _find_columns(self, background: Rows) -> Array:
        """Return the flat feature behind each column that it takes."""
        if self.names is not None and isinstance(background, pd.DataFrame):
            position = {str(name): i for i, name in enumerate(background.columns)}
            for name in self.names:
                if name not in position:
                    raise ValueError(
                        f"{self.name} was fitted with the column {name!r}, which the background "
                        f"lacks.{suggest(name, set(position) - set(self.names))} Add or rename it."
                    )
            return np.array([position[name] for name in self.names])
        size = int(np.prod(background.shape[1:]))
        if self._width not in (None, size):
            raise ValueError(
                f"{self.name} was fitted on {self._width} features, but the background has {size}. "
                "Pass a background like the rows that it was fitted on."
            )
        return np.arange(size)

    def _arrange(self, rows: Rows) -> Rows:
        """Return (rows, columns) as the estimator was fitted: flat, and in its own order."""
        if not isinstance(rows, pd.DataFrame):
            flat = rows.reshape(len(rows), -1)
            return flat if self.names is None else pd.DataFrame(flat, columns=self.names)
        if self.names == rows.columns.tolist():
            return rows
        if self.names is not None:
            return rows.iloc[:, self._columns].set_axis(self.names, axis=1)
        return to_numbers(rows) if self._width is not None and is_numeric(rows) else rows

    def _score(self, steps: list[Any], rows: Rows, output: Unit) -> Array:
        score = partial(self._predictor.score, output=output)
        values = call(self.name, lambda rows: score(_transform(steps, rows)), rows)
        return widen(values, output) if self.classifies else values


def _adapted(step: Any) -> Predictor:
    return libraries.adapter(step)(step)


def _transform(steps: list[Any], rows: Any) -> Any:
    rows = rows.copy() if steps else rows  # a step with copy=False would write to them
    for step in steps:
        rows = step.transform(rows)
    return rows


def _snapshot(estimator: Any, name: str) -> Any:
    if not _adapted(estimator).is_fitted():
        raise ValueError(f"{name} is not fitted. Fit it before putting it in a set.")
    shared = _adapted(steps_of(estimator)[-1]).unchanging()
    try:
        return copy.deepcopy(estimator, {id(part): part for part in shared})
    except TypeError:  # it holds a lock or a handle, and then has no fingerprint either
        return estimator
