"""What every explainer is given, and what it provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from asgm._models.base import Model
from asgm._outputs import Unit
from asgm._rows import Array, Rows
from asgm._schema import Schema

_Value = TypeVar("_Value")


@dataclass(frozen=True, eq=False)
class References:
    """The rows that some inputs are compared with.

    Attributes:
        pool: Rows laid out as the inputs are. It need not be the set's background.
        picks: Positions in the pool: (1, k) for all inputs alike, or (inputs, k).
    """

    pool: Rows
    picks: Array

    @property
    def shared(self) -> bool:
        return len(self.picks) == 1

    def for_each(self, inputs: int) -> Array:
        """Return the picks as (inputs, k)."""
        return np.broadcast_to(self.picks, (inputs, self.picks.shape[1]))


class Explainer(ABC):
    """Attributions of one model, in one unit, to the players of one schema.

    Attributes:
        name: The method, as ``ModelSet.methods`` shows it.
        additive: Whether attributions sum to the prediction minus the references' mean.
        fixed: Whether its fingerprint, and its model's, stay as they are.
    """

    name: str
    additive: bool = True

    def __init__(self, model: Model, schema: Schema, output: Unit) -> None:
        self.model = model
        self.schema = schema
        self.output = output
        self.fixed = model.copied
        self._remembered: dict[str, tuple[Rows, Any]] = {}

    def predict(self, rows: Rows) -> Array:
        """Return the model's (rows, outputs) in this unit."""
        result = self._predict(rows)
        if not np.isfinite(result).all():
            raise ValueError(
                f"{self.model.name} predicts NaN or infinity. Check its weights and inputs."
            )
        return result

    def _predict(self, rows: Rows) -> Array:
        return self.model.predict(rows, self.output)

    def predict_pool(self, pool: Rows) -> Array:
        """As `predict`, for rows that are likely to be asked about again."""
        return self._remember("predictions", pool, self.predict)

    @abstractmethod
    def attribute(self, rows: Rows, target: Array, references: References) -> Array:
        """Return (rows, players), the mean over the references of one-reference attributions.

        Args:
            rows: The inputs, laid out as the schema says.
            target: (rows,) the column of ``Model.predict`` to explain.
        """

    @abstractmethod
    def fingerprint(self) -> str | None:
        """Name the algorithm, its version and its settings; None keeps results out of the cache."""

    def _remember(self, what: str, pool: Rows, compute: Callable[[Rows], _Value]) -> _Value:
        """Return ``compute(pool)``, which is kept until another pool is asked about."""
        known = self._remembered.get(what)
        if known is None or known[0] is not pool:
            known = self._remembered[what] = pool, compute(pool)
        return known[1]
