"""Compute a rectifier's input: the cheap explanation, and what else is known at little cost."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from asgm._explainers.base import Array, Rows
from asgm._modelset import ModelSet
from asgm._rectify import features
from asgm._rectify.corrector import Evidence
from asgm._rectify.settings import Settings

_CONTEXT = 32  # Predictions of more classes than this are not shown to the network.


@dataclass(frozen=True)
class Sampler:
    """The fixed `design`, run on `source`, as evidence of `models`' standard explanation."""

    models: ModelSet
    source: ModelSet
    design: Array
    settings: Settings

    @property
    def additive(self) -> bool:
        """Whether the standard explanation sums to the prediction less the base value."""
        return all(explainer.additive for explainer in self.models._set.explainers)

    @property
    def standard(self) -> Array:
        """The design of the standard explanation."""
        return self.models._runner.grid.whole(range(len(self.models)))

    def predict(self, rows: Rows) -> Array | None:
        """The set's mean prediction, which the paper's networks do without."""
        return self.models._runner.predict_mean(rows) if self.settings.kind.residual else None

    def gather(
        self, rows: Rows, target: Array, predicted: Array | None, codes: Any, seen: Array
    ) -> Evidence:
        """Explain the rows cheaply, and encode them."""
        x, code = features.encode(rows, codes)
        sampled, spread = self._explain(rows, target)
        context, shortfall = np.zeros((len(rows), 1)), None
        if predicted is not None:
            change = predicted - self.models._base(self.standard)
            context = np.take_along_axis(change, target[:, None], axis=1)
            if self.additive:
                shortfall = context[:, 0] - sampled.sum(axis=(1, 2), dtype=float)
            if 1 < change.shape[1] <= _CONTEXT:
                context = np.hstack([context, change])
        background = self.models._schema.background
        return Evidence(
            x=x,
            code=x[:, :0] if code is None else code,
            sampled=sampled,
            spread=spread,
            label=np.searchsorted(seen, target).clip(max=len(seen) - 1),
            context=context,
            varies=features.varies(rows, background) if self.additive else np.ones(x.shape, bool),
            shortfall=shortfall,
        )

    def _explain(self, rows: Rows, target: Array) -> tuple[Array, Array]:
        runner = self.source._runner
        if self.settings.network == "input-only":
            nothing = np.zeros((len(rows), 1, np.prod(rows.shape[1:])), np.float32)
            return nothing, nothing[:, 0]
        if self.settings.kind.residual or self.settings.sampling != "models":
            mean, spread = runner.run(rows, target, self.design)
            return mean[:, None], spread
        designs = [runner.grid.whole([model]) for model in runner.grid.members(self.design)]
        each = np.stack([runner.run(rows, target, design)[0] for design in designs], axis=1)
        return each, each.var(axis=1)
