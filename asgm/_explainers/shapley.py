"""What the tree, exact and permutation explainers share."""

from abc import abstractmethod
from functools import cached_property

import numpy as np

from asgm._explainers.base import Array, Explainer, Rows


class ShapleyExplainer(Explainer):
    """Interventional Shapley values, checked against the model's own predictions."""

    @abstractmethod
    def _values(self, rows: Rows, target: Array, references: Array) -> Array:
        """Return (rows, flat features), the mean over each row's (rows, k) references."""

    @cached_property
    def _background_predictions(self) -> Array:
        return self.model.predict(self.background, self.output)

    def attribute(self, rows: Rows, target: Array, references: Array) -> Array:
        shared = np.broadcast_to(references, (len(rows), len(references)))
        return self.attribute_paired(rows, target, shared)

    def attribute_paired(self, rows: Rows, target: Array, references: Array) -> Array:
        predictions = self.model.predict(rows, self.output)
        end = predictions[np.arange(len(rows)), target]
        start = self._background_predictions[references, target[:, None]]
        values = self._values(rows, target, references)
        gap = np.abs(values.sum(axis=1) - (end - start.mean(axis=1)))
        # Models may compute in float32, so their rounding grows with the size of a prediction.
        size = np.abs(predictions).max(axis=1) + np.abs(self._background_predictions).max()
        if self.output == "probability" or getattr(self.model, "classifies", False):
            size = size + 1  # a margin near zero is still a sum of larger terms
        if not (gap <= 2e-5 * (size + np.abs(values).sum(axis=1))).all():
            raise ValueError(
                f"The {self.name} attributions of {self.model.name} miss its prediction by "
                f"{gap.max():.3g}. A model must be deterministic and treat each row on its own. "
                "If this one does, pass its predict method as a plain function."
            )
        return values.reshape(rows.shape)
