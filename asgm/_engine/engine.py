"""The one object through which a set's models are run."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from asgm._engine.designs import Cells, Design, Whole
from asgm._engine.grid import Grid
from asgm._engine.moments import Moments
from asgm._engine.runner import Runner
from asgm._engine.store import Store
from asgm._explainers.base import Explainer
from asgm._explainers.choose import choose
from asgm._explanation import Explanation
from asgm._outputs import Outputs
from asgm._rows import Array, Rows


class Engine:
    """What `ModelSet` and `Rectifier` call. Its `rows` have been through ``schema.conform``.

    Attributes:
        models: The adapted models.
        methods: The name of each one's explainer.
        additive: Whether the standard explanation sums to the prediction less the base value.
    """

    def __init__(
        self,
        explainers: Sequence[Explainer],
        outputs: Outputs,
        *,
        seed: int,
        device: Any,
        store: Store,
        n_jobs: int | None,
        progress: bool | None,
    ) -> None:
        self.schema, self.outputs = explainers[0].schema, outputs
        self.seed, self.device, self.store = seed, device, store
        self.models = [explainer.model for explainer in explainers]
        self.methods = [explainer.name for explainer in explainers]
        self.additive = all(explainer.additive for explainer in explainers)
        background = self.schema.background
        self.grid = Grid(len(explainers), len(background), background)
        self._explainers = explainers
        self._options: dict[str, Any] = {"seed": seed, "device": device, "store": store}
        self._options |= {"n_jobs": n_jobs, "progress": progress}
        self._runner = Runner(explainers, store, n_jobs, progress)

    def __len__(self) -> int:
        return len(self.models)

    def with_methods(self, methods: Sequence[str]) -> "Engine":
        """Return the set with the slower methods that an earlier release chose for its models."""
        explainers = [
            choose(own.model, self.schema, own.output, method, self.seed, len(self))
            if method != own.name and own.compiled and method in ("exact", "permutation")
            else own
            for own, method in zip(self._explainers, methods, strict=False)
        ]
        if len(methods) != len(self) or explainers == list(self._explainers):
            return self
        return Engine(explainers, self.outputs, **self._options)

    def key(self, *parts: Any) -> str | None:
        """The cache key of something computed from the whole set; None if it cannot be kept."""
        return self._runner.key(range(len(self)), *parts)

    def predict(self, rows: Rows) -> Array:
        """Return the models' mean (rows, outputs)."""
        return self._runner.predict_mean(rows)

    def predict_each(self, rows: Rows) -> Array:
        """Return (models, rows, outputs)."""
        return np.stack([explainer.predict(rows) for explainer in self._explainers])

    @cached_property
    def at_references(self) -> Array:
        """The predictions on the background, (models, references, outputs)."""
        return np.stack([e.predict_pool(self.schema.background) for e in self._explainers])

    @cached_property
    def _bases(self) -> Array:
        return self.at_references.mean(axis=1, dtype=float)

    def base(self, design: Design) -> Array:
        """The mean prediction at the references of a design's cells, (outputs,)."""
        if isinstance(design, Cells):
            by_cell = self.at_references.reshape(-1, self.outputs.count)
            return by_cell[design.cells[0]].mean(axis=0, dtype=float)
        return self._bases[design.models].mean(axis=0)

    def columns(self, rows: Rows, target: Any, predicted: Array | None = None) -> Array:
        """Return the (rows,) output columns to explain. `predicted` saves predicting again."""
        count = self.outputs.count
        if target is not None:
            return self.outputs.columns(target, len(rows))
        if count > 1 and not self.outputs.classifies:
            raise ValueError(f"The models predict {count} values. Choose one with target=.")
        if count <= 2:
            return np.full(len(rows), count - 1)
        return (self.predict(rows) if predicted is None else predicted).argmax(axis=1)

    def run(self, rows: Rows, columns: Array, design: Design) -> Moments:
        """Compute a design's cells."""
        return self._runner.run(rows, columns, design)

    def run_each(self, rows: Rows, columns: Array, models: Any) -> Array:
        """Explain some models against every reference, as (models, rows, players)."""
        return np.stack([self.run(rows, columns, self.grid.whole([m])).mean for m in models])

    def estimate(self, X: Any, rows: Rows, columns: Array, design: Design) -> Explanation:
        """Run a design, and return what a user is given."""
        moments, used = self.run(rows, columns, design), len(design.models)
        known = used > 1 and isinstance(design, Whole)
        variance = moments.into_unbiased_variance(used) if known else None
        return self.explanation(X, rows, columns, self.base(design), moments.mean, variance)

    def explanation(
        self, X: Any, rows: Rows, columns: Array, base: Array, values: Array, variance: Any
    ) -> Explanation:
        """Give (rows, players) values their shape, names and index. `base` is (outputs,)."""
        if isinstance(X, pd.DataFrame) and isinstance(rows, pd.DataFrame):
            rows = rows.set_axis(X.index)
        players = self.schema.players
        return Explanation(
            values=values.reshape(-1, *players.shape),
            base_values=base[columns],
            variance=None if variance is None else variance.reshape(-1, *players.shape),
            target=self.outputs.labels(columns),
            output=self.outputs.unit,
            feature_names=players.names and list(players.names),
            data=rows,
        )
