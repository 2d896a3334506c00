"""The mean and spread of the models' attributions, accumulated one model at a time."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from asgm._explainers.base import Array, Explainer, Rows, take


@dataclass
class Moments:
    """Weighted moments over models, each model weighted by its number of cells.

    Attributes:
        weight: (inputs, 1) the cells so far.
        mean: (inputs, features).
        twin: The mean under a second design; None where there is only one.
        spread: The sum of weight x deviation x the twin's deviation; None while it is zero.
    """

    weight: Array
    mean: Array
    twin: Array | None = None
    spread: Array | None = None

    def absorb(self, other: "Moments") -> "Moments":
        """Merge by Chan's update, which never subtracts two large sums. Both are used up."""
        dtype = np.result_type(self.mean, other.mean)
        total = self.weight + other.weight
        share = (other.weight / np.maximum(total, 1)).astype(dtype)
        gap = np.subtract(other.mean, self.mean, dtype=dtype)
        step = gap * share
        if self.twin is not None and other.twin is not None:
            gap = np.subtract(other.twin, self.twin, dtype=dtype)
            self.twin = self.twin + gap * share
        gap *= step
        gap *= self.weight.astype(dtype)
        for spread in (self.spread, other.spread):
            if spread is not None:
                gap += spread
        step += self.mean
        return Moments(total, step, self.twin, gap)

    def arrays(self) -> dict[str, Array]:
        """Return the mean, and the spread about it for each unit of weight."""
        spread = np.zeros_like(self.mean) if self.spread is None else self.spread
        return {"mean": self.mean, "spread": spread / self.weight.astype(spread.dtype)}


def compute(
    explainers: Sequence[Explainer], models: Array, rows: Rows, target: Array, *designs: Array
) -> Moments:
    """Run some models' cells of a design, and of its twin if there is one."""
    total = None
    for model in models:
        results = [_attribute(explainers[model], model, rows, target, d) for d in designs]
        part = Moments(results[0][0], *(values for _, values in results))
        total = part if total is None else total.absorb(part)
    assert total is not None
    return total


def _attribute(
    explainer: Explainer, model: int, rows: Rows, target: Array, design: Array
) -> tuple[Array, Array]:
    owners, references = np.divmod(design, len(explainer.background))
    mine = owners == model
    counts = mine.sum(axis=1)
    if len(design) == 1 and counts[0]:
        values = explainer.attribute(rows, target, references[mine])
        return np.full((len(rows), 1), counts[0]), values.reshape(len(rows), -1)
    values = np.zeros((len(rows), np.prod(rows.shape[1:])), np.float32)
    for count in np.unique(counts[counts > 0]):
        (users,) = np.nonzero(counts == count)
        own = references[users][mine[users]].reshape(len(users), count)
        part = explainer.attribute_paired(take(rows, users), target[users], own)
        values = values.astype(part.dtype, copy=False)
        values[users] = part.reshape(len(users), -1)
    return counts[:, None], values
