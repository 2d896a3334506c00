"""The last step of an estimator, which turns columns into scores."""

from typing import Any

import numpy as np

from asgm._models.sums import Form, Sum
from asgm._outputs import Unit
from asgm._rows import Array, Rows


class Predictor:
    """Serves anything with scikit-learn's interface. A library overrides what it does otherwise.

    A classifier's raw output is its margin, and a regressor's is its prediction. An outlier
    detector's is its score.
    """

    def __init__(self, fitted: Any) -> None:
        self.fitted = fitted

    @staticmethod
    def is_model(value: Any) -> bool:
        """Whether an object of this library predicts."""
        return hasattr(value, "fit") and hasattr(value, "predict")

    @staticmethod
    def content(value: Any) -> Any:
        """All that decides what an object of this library does; None to read it like any other."""
        return None

    def is_fitted(self) -> bool:
        """False only where it is known not to be."""
        if not hasattr(self.fitted, "__sklearn_tags__"):
            return True
        from sklearn.utils.validation import check_is_fitted

        try:
            check_is_fitted(self.fitted)
        except ValueError:
            return False
        return True

    def ready_copies(self) -> dict[int, Any]:
        """What `copy.deepcopy` is to use for some parts, by their `id`."""
        return {}

    @staticmethod
    def spell(name: str) -> str:
        """A column's name, as the library records it."""
        return name

    @property
    def classifies(self) -> bool:
        return hasattr(self.fitted, "classes_")

    @property
    def classes(self) -> Any:
        """The labels of its output columns, or None."""
        return getattr(self.fitted, "classes_", None)

    @property
    def units(self) -> tuple[Unit, ...]:
        """The units that it can give, its own first."""
        if not self.classifies:
            return ("raw",)
        shape = getattr(self.fitted, "decision_function_shape", "")
        pairwise = shape == "ovo" and len(self.classes) > 2
        units: tuple[Unit, ...] = ()
        if hasattr(self.fitted, "decision_function") and not pairwise:
            units += ("raw",)
        if hasattr(self.fitted, "predict_proba"):
            units += ("probability",)
        return units

    @property
    def names(self) -> Any:
        """The names of the columns that it was fitted on, or None."""
        return getattr(self.fitted, "feature_names_in_", None)

    @property
    def width(self) -> int | None:
        """The number of columns that it was fitted on."""
        return getattr(self.fitted, "n_features_in_", None)

    def score(self, rows: Rows, output: Unit) -> Any:
        """Return (rows,) or (rows, outputs)."""
        if not self.classifies:
            detects = hasattr(self.fitted, "offset_") and hasattr(self.fitted, "decision_function")
            return self.fitted.decision_function(rows) if detects else self.fitted.predict(rows)
        if output == "raw":
            return self.fitted.decision_function(rows)
        return self.fitted.predict_proba(rows)

    def dense(self, sparse: Any) -> Array:
        """Return the array that means the same to it as a sparse matrix does."""
        return np.asarray(sparse.toarray())

    @property
    def form(self) -> Form:
        """As in `Model`, and so are the next two."""
        return None

    def obstacle(self, output: Unit) -> str | None:
        """By default, only the margin of a classifier or of a log link is a sum."""
        if output == "probability":
            return "it adds up to its margin (output='raw'), not to the probability"
        if output == "raw" and "log" in self.units:
            return "it adds up to the logarithm of its prediction (output='log')"
        return None

    def as_sum(self, output: Unit) -> Sum:
        raise NotImplementedError
