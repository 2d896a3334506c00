"""A table's models, ready to explain."""

import warnings
from pathlib import Path

from asgm._explanation import Explanation
from asgm._modelset import ModelSet
from asgm._rectifier import Rectifier
from asgm._rows import Array
from asgm._saving import folder
from asgm._saving.folder_1 import SavedFit
from asgm.exceptions import SlowMethodWarning, UnfamiliarInputWarning


class TableFit:
    """All that explaining needs.

    Attributes:
        models: The set, in probability for a classifier.
        rectifier: None where the standard explanation is used.
        met_unfamiliar: Whether `explain` has been given rows unlike those of the rectifier's fit.
    """

    def __init__(self, saved: SavedFit, jobs: int, *, progress: bool | None) -> None:
        self.saved, self.schema = saved, saved.schema
        with warnings.catch_warnings(action="ignore", category=SlowMethodWarning):  # our own choice
            self.models = ModelSet(
                saved.members,
                saved.references,
                output="raw" if saved.schema.task == "regression" else "probability",
                n_jobs=jobs,
                seed=saved.seed,
                progress=progress,
            )
        self.rectifier: Rectifier | None = None
        self.met_unfamiliar = False

    def explain(self, X: Array) -> Explanation:
        """Explain (rows, features), encoded."""
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UnfamiliarInputWarning)
            warnings.simplefilter("ignore", SlowMethodWarning)
            result = (self.rectifier or self.models).explain(X)
        for warning in caught:  # Its own text counts rows within a chunk, and speaks of Python.
            if warning.category is UnfamiliarInputWarning:
                self.met_unfamiliar = True
            else:
                warnings.warn(warning.message, stacklevel=2)
        return result

    def save(self, path: Path) -> None:
        """Fill a folder from `manifest.create`."""
        folder.write(path, self.saved, with_rectifier=self.rectifier is not None)
        if self.rectifier is not None:
            self.rectifier.save(path / folder.RECTIFIER)

    @classmethod
    def load(cls, path: Path, jobs: int = 1) -> "TableFit":
        """Read a folder that ``asgm fit`` wrote."""
        saved, with_rectifier = folder.read(path)
        fitted = cls(saved, jobs, progress=False)
        if with_rectifier:
            fitted.rectifier = Rectifier.load(path / folder.RECTIFIER, fitted.models)
        return fitted
