"""What every model adapter and every explainer provides."""

from abc import ABC, abstractmethod
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Rows: TypeAlias = Array | pd.DataFrame
Unit: TypeAlias = Literal["raw", "probability"]


class Model(ABC):
    """A user's fitted model behind one interface.

    Attributes:
        name: How messages refer to it, such as ``"model 3 (RandomForestClassifier)"``.
        units: The units that it can give, its own first.
        classes: Its class labels, where it knows them.
        copied: Whether it is a private copy, which the user cannot change.
    """

    name: str
    units: tuple[Unit, ...]
    classes: tuple[Any, ...] | None = None
    copied: bool = True

    @abstractmethod
    def predict(self, rows: Rows, output: Unit) -> Array:
        """Return (rows, outputs): one column per class, so two for a binary classifier."""

    @abstractmethod
    def fingerprint(self) -> str | None:
        """Digest all that decides the predictions, or return None where that cannot be done."""


class Explainer(ABC):
    """Attributions of one model, in one unit, against rows of one background.

    Attributes:
        name: The method, as ``ModelSet.methods`` shows it.
        additive: Whether attributions sum to the prediction minus the references' mean.
        fixed: Whether its fingerprint, and its model's, stay as they are.
    """

    name: str
    additive: bool = True

    def __init__(self, model: Model, background: Rows, output: Unit) -> None:
        self.model = model
        self.background = background
        self.output = output
        self.fixed = model.copied

    def predict(self, rows: Rows) -> Array:
        """Return the model's (rows, outputs) in this unit."""
        return self.model.predict(rows, self.output)

    @abstractmethod
    def attribute(self, rows: Rows, target: Array, references: Array) -> Array:
        """Return (rows, *features), the mean over the references of one-reference attributions.

        Args:
            rows: The inputs, laid out as the background is.
            target: (rows,) the column of ``Model.predict`` to explain.
            references: (k,) indices into the background.
        """

    def attribute_paired(self, rows: Rows, target: Array, references: Array) -> Array:
        """As `attribute`, but each row has its own references: they are (rows, k)."""
        total = np.zeros((len(rows), *rows.shape[1:]))
        for reference in np.unique(references):
            (users,) = np.nonzero((references == reference).any(axis=1))
            total[users] += self.attribute(take(rows, users), target[users], reference[None])
        return total / references.shape[1]

    @abstractmethod
    def fingerprint(self) -> str | None:
        """Name the algorithm, its version and its settings; None keeps results out of the cache."""


def take(rows: Rows, index: Array | slice) -> Rows:
    """Select rows by position."""
    return rows.iloc[index] if isinstance(rows, pd.DataFrame) else rows[index]


def blocks(length: int, size: int) -> list[slice]:
    """Cut `length` positions into slices of `size`; the last may be shorter."""
    return [slice(start, start + size) for start in range(0, length, size)]
