"""Which cells of the models x references grid to compute.

A *design* is an integer array (1, cells), which serves every input, or (inputs, cells). The cell
of model m and reference r is numbered ``m * references + r``. An estimate is the cells' mean.
"""

import math
import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np

from asgm._balance import balanced
from asgm._explainers.base import Array

SAMPLINGS = ("stratified", "models")


@dataclass(frozen=True, eq=False)
class Grid:
    """The grid's size, and the designs that can be drawn on it.

    Attributes:
        apart: The distances between the references, if the shared design is to be balanced by them.
    """

    models: int
    references: int
    apart: Array | None = None

    def whole(self, models: Any) -> Array:
        """Every reference, for the given models."""
        starts = np.asarray(models)[:, None] * self.references
        return (starts + np.arange(self.references)).reshape(1, -1)

    def draw(self, budget: Any, sampling: str, seed: int) -> Array:
        """The design that serves every input, for a budget in whole models' worth of cells."""
        if sampling not in SAMPLINGS:
            raise ValueError(f"Unknown sampling {sampling!r}. Choose 'stratified' or 'models'.")
        cells = self.cells(budget)
        rng = np.random.default_rng(seed)
        if cells == self.models * self.references:
            return self.whole(range(self.models))
        if sampling == "stratified":
            return self.stratified(cells, rng)
        if budget != int(budget):
            raise ValueError(
                f"sampling='models' needs a whole number of models, not budget={budget}. "
                "For a fraction, use sampling='stratified'."
            )
        return self.whole(np.sort(rng.permutation(self.models)[: int(budget)]))

    def cells(self, budget: Any, name: str = "budget") -> int:
        """Count the cells that a budget buys, to the nearest one; None buys all."""
        if budget is None:
            return self.models * self.references
        if isinstance(budget, bool) or not isinstance(budget, numbers.Real):
            raise TypeError(f"{name} must be a number of models, not {budget!r}.")
        if not 0 < float(budget) <= self.models:
            raise ValueError(
                f"{name}={budget} does not fit a set of {self.models} models. "
                f"Choose a {name} above 0 and at most {self.models}."
            )
        return max(1, round(float(budget) * self.references))

    def stratified(self, cells: int, rng: np.random.Generator, inputs: int = 1) -> Array:
        """Latin designs: each model, and each reference, is used equally often to within one.

        The cells walk along the grid's diagonals. As rows and columns are shuffled first, every
        cell is equally likely, so the estimate is unbiased whatever the sizes.
        """
        step = np.arange(cells)
        diagonal = step // math.lcm(self.models, self.references)
        models = _shuffles(self.models, inputs, rng)[:, (step + diagonal) % self.models]
        references = _shuffles(self.references, inputs, rng)
        if inputs == 1 and self.apart is not None and min(cells, self.references) > self.models:
            references = balanced(references[0], self.apart, self.models, cells)[None]
        return np.sort(models * self.references + references[:, step % self.references])

    def twins(self, cells: int, rng: np.random.Generator, inputs: int) -> tuple[Array, Array]:
        """Two designs, each on a few references that all models share; about `cells` together.

        The references are drawn independently, so a model's two estimates err independently, and
        their covariance across the models is an unbiased estimate of the models' variance.
        """
        each = int(np.clip(round(cells / (2 * self.models)), 1, self.references))
        starts = np.arange(self.models)[:, None] * self.references
        first, second = (
            (starts + _shuffles(self.references, inputs, rng)[:, None, :each]).reshape(inputs, -1)
            for _ in range(2)
        )
        return first, second

    def members(self, design: Array) -> Array:
        """The models that a design uses."""
        return np.unique(design // self.references)

    def is_whole(self, design: Array) -> bool:
        """Whether each model that the design uses meets every reference."""
        return design.shape == (1, len(self.members(design)) * self.references)


def _shuffles(length: int, count: int, rng: np.random.Generator) -> Array:
    return rng.permuted(np.tile(np.arange(length), (count, 1)), axis=1)
