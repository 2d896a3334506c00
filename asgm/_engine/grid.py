"""Draw designs on the grid of models x references."""

import math
import numbers
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from asgm._engine.balance import balanced, distances
from asgm._engine.designs import Cells, Twins, Whole
from asgm._rows import Array, Rows

SAMPLINGS = ("stratified", "models")


@dataclass(frozen=True, eq=False)
class Grid:
    """The grid's size, and the designs that can be drawn on it.

    Attributes:
        background: The references, if the shared design is to be balanced by their distances.
    """

    models: int
    references: int
    background: Rows | None = None

    @cached_property
    def _apart(self) -> Array | None:
        return None if self.background is None else distances(self.background)

    def whole(self, models: Any = None) -> Whole:
        """Every reference, for the given models or else for all."""
        chosen = range(self.models) if models is None else map(int, models)
        return Whole(tuple(chosen), self.references)

    def listed(self, cells: Array) -> Whole | Cells:
        """The design of some (1, cells) that serve every input."""
        design = Cells(cells, self.references)
        whole = self.whole(design.models)
        return whole if whole.size == design.size else design

    def draw(self, budget: Any, sampling: str, seed: int) -> Whole | Cells:
        """The design that serves every input, for a budget in whole models' worth of cells."""
        if sampling not in SAMPLINGS:
            raise ValueError(f"Unknown sampling {sampling!r}. Choose 'stratified' or 'models'.")
        cells = self.cells(budget)
        rng = np.random.default_rng(seed)
        if cells == self.models * self.references:
            return self.whole()
        if sampling == "stratified":
            return self.listed(self.stratified(cells, rng).cells)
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
            other = " or 'auto'" if name == "budget" else ""
            raise TypeError(f"{name} must be a number of models{other}, not {budget!r}.")
        if not 0 < float(budget) <= self.models:
            raise ValueError(
                f"{name}={budget} does not fit a set of {self.models} models. "
                f"Choose a {name} above 0 and at most {self.models}."
            )
        return max(1, round(float(budget) * self.references))

    def stratified(self, cells: int, rng: np.random.Generator, inputs: int = 1) -> Cells:
        """Latin designs: each model, and each reference, is used equally often to within one.

        The cells walk along the grid's diagonals. As rows and columns are shuffled first, every
        cell is equally likely, so the estimate is unbiased whatever the sizes.
        """
        step = np.arange(cells)
        diagonal = step // math.lcm(self.models, self.references)
        models = _shuffles(self.models, inputs, rng)[:, (step + diagonal) % self.models]
        references = _shuffles(self.references, inputs, rng)
        if inputs == 1 and min(cells, self.references) > self.models and self._apart is not None:
            references = balanced(references[0], self._apart, self.models, cells)[None]
        chosen = models * self.references + references[:, step % self.references]
        return Cells(np.sort(chosen), self.references)

    def twins(self, cells: int, rng: np.random.Generator, inputs: int) -> Twins:
        """Two designs, each on a few references that all models share; about `cells` together."""
        each = int(np.clip(round(cells / (2 * self.models)), 1, self.references))
        starts = np.arange(self.models)[:, None] * self.references
        first, second = (
            (starts + _shuffles(self.references, inputs, rng)[:, None, :each]).reshape(inputs, -1)
            for _ in range(2)
        )
        return Twins(Cells(first, self.references), Cells(second, self.references))


def _shuffles(length: int, count: int, rng: np.random.Generator) -> Array:
    return rng.permuted(np.tile(np.arange(length), (count, 1)), axis=1)
