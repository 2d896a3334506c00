"""A set of models, explained together."""

import numbers
import os
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from asgm import _targets
from asgm._explainers.base import Array, Rows, Unit
from asgm._explainers.choose import prepare
from asgm._explainers.schema import Schema
from asgm._explanation import Explanation
from asgm._runner import Runner
from asgm._store import Store


class ModelSet:
    """Models of one task, explained in one unit, for one target, against one background.

    Args:
        fitted: A list of PyTorch modules, scikit-learn estimators or Pipelines, XGBoost models and
            functions from rows to predictions, in any mix. None is changed. Modules and estimators
            are copied, so make a new set after training one further, or changing a function.
        background: (references, \\*features), as an array, tensor or DataFrame. All of it is used.
        output: "raw" (a module's output, a margin, a regression value) or "probability". The
            default is the models' own unit if they share one, and otherwise probability.
        method: "auto", "deep", "tree", "exact", "permutation", or a function
            ``method(model, X, target, references)`` that returns (inputs, \\*features).
        device: Where modules, and a rectifier's network, run.
        n_jobs: The number of worker processes, as in joblib, whose ``parallel_config`` applies.
        cache: A folder in which results are kept by content. By default nothing is kept.
        seed: Decides which cells a budget buys, and the permutations.
        progress: Whether to show a progress bar. By default, only in a terminal.
    """

    def __init__(
        self,
        fitted: Sequence[Any],
        background: Any,
        *,
        output: Unit | None = None,
        method: str | Callable[..., Any] = "auto",
        device: Any = "cpu",
        n_jobs: int | None = None,
        cache: str | os.PathLike[str] | None = None,
        seed: int = 0,
        progress: bool | None = None,
    ) -> None:
        if n_jobs is not None and (not isinstance(n_jobs, numbers.Integral) or n_jobs == 0):
            raise ValueError(f"n_jobs must be a number of workers, or -1 for all, not {n_jobs!r}.")
        self._seed = check_seed(seed)
        self._device = device or "cpu"
        self._schema = Schema(background)
        self._set = prepare(
            fitted, self._schema, output=output, method=method, device=device, seed=self._seed
        )
        self._runner = Runner(self._set.explainers, Store(cache), n_jobs, progress)

    def __len__(self) -> int:
        return len(self._set.explainers)

    def __repr__(self) -> str:
        methods = ", ".join(f"{self.methods.count(m)} {m}" for m in dict.fromkeys(self.methods))
        return (
            f"ModelSet({len(self)} models ({methods}), {self._runner.grid.references} references, "
            f"output {self.output!r})"
        )

    @property
    def methods(self) -> list[str]:
        """The method that explains each model."""
        return [explainer.name for explainer in self._set.explainers]

    @property
    def output(self) -> str:
        """The unit of predictions and explanations."""
        return self._set.output

    @property
    def classes(self) -> tuple[Any, ...] | None:
        """The labels of the output columns, if any model knows them."""
        return self._set.classes

    def predict(self, X: Any) -> Array:
        """Return the models' mean prediction, (inputs, outputs)."""
        return self._runner.predict_mean(self._schema.conform(X))

    def predict_each(self, X: Any) -> Array:
        """Return every model's prediction, (models, inputs, outputs)."""
        rows = self._schema.conform(X)
        return np.stack([self._runner.predict(rows, model) for model in range(len(self))])

    def explain(
        self,
        X: Any,
        *,
        budget: float | None = None,
        sampling: str = "stratified",
        target: Any = None,
    ) -> Explanation:
        """Return the standard explanation or, given a budget, an unbiased estimate of it.

        Args:
            X: (inputs, \\*features). A DataFrame's columns are matched by name.
            budget: The work to spend, in models: 1 buys as many (model, reference) pairs as there
                are references. It is rounded to whole pairs. By default, all pairs are computed.
            sampling: "stratified" spreads the pairs over all models and references. "models"
                spends them on whole models, drawn by the seed.
            target: One class, or one for each input. The default is the second class of two, and
                otherwise the class that the set predicts.

        Returns:
            Its `variance` is known when two or more models were explained in full.
        """
        design = self._runner.grid.draw(budget, sampling, self._seed)
        rows = self._schema.conform(X)
        return self._estimate(X, rows, self._columns(rows, target), design)

    def explain_each(self, X: Any, *, target: Any = None) -> Array:
        """Return every model's own explanation of one target, (models, inputs, \\*features)."""
        rows = self._schema.conform(X)
        columns = self._columns(rows, target)
        designs = [self._runner.grid.whole([model]) for model in range(len(self))]
        each = [self._runner.run(rows, columns, design)[0] for design in designs]
        return np.stack(each).reshape(len(self), *rows.shape)

    @cached_property
    def _at_references(self) -> Array:
        """Each cell's prediction at its reference, (models x references, outputs)."""
        return np.concatenate(self.predict_each(self._schema.background))

    def _columns(self, rows: Rows, target: Any, predicted: Array | None = None) -> Array:
        outputs = self._set.n_outputs
        if target is not None:
            return _targets.columns(target, len(rows), self.classes, outputs)
        if outputs > 1 and not self._set.classifies:
            raise ValueError(f"The models predict {outputs} values. Choose one with target=.")
        if outputs <= 2:
            return np.full(len(rows), outputs - 1)
        return (self._runner.predict_mean(rows) if predicted is None else predicted).argmax(axis=1)

    def _labels(self, columns: Array) -> Array:
        return columns if self.classes is None else np.array(self.classes)[columns]

    def _estimate(self, X: Any, rows: Rows, columns: Array, design: Array) -> Explanation:
        mean, spread = self._runner.run(rows, columns, design)
        used = len(self._runner.grid.members(design))
        known = used > 1 and self._runner.grid.is_whole(design)
        spread *= used / max(1, used - 1)
        return self._explanation(X, rows, columns, design, mean, spread if known else None)

    def _base(self, design: Array) -> Array:
        """The mean prediction at the references of a design's cells, (outputs,)."""
        return self._at_references[design[0]].mean(axis=0, dtype=float)

    def _explanation(
        self, X: Any, rows: Rows, columns: Array, design: Array, values: Array, variance: Any
    ) -> Explanation:
        if isinstance(X, pd.DataFrame) and isinstance(rows, pd.DataFrame):
            rows = rows.set_axis(X.index)
        return Explanation(
            values=values.reshape(rows.shape),
            base_values=self._base(design)[columns],
            variance=None if variance is None else variance.reshape(rows.shape),
            target=self._labels(columns),
            output=self.output,
            feature_names=self._schema.feature_names and list(self._schema.feature_names),
            data=rows,
        )


def check_seed(seed: Any) -> int:
    """Return the seed as an int."""
    if not isinstance(seed, numbers.Integral) or seed < 0:
        raise ValueError(f"seed must be a whole number, 0 or more, not {seed!r}.")
    return int(seed)
