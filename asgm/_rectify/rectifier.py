"""The rectifier, as users meet it."""

import json
import os
import warnings
from dataclasses import asdict, replace
from functools import partial
from typing import Any, Self

import numpy as np

from asgm._explainers.base import Array, Rows, blocks, take
from asgm._explanation import Explanation
from asgm._modelset import ModelSet, check_seed
from asgm._rectify import calibration, fitting, saving
from asgm._rectify.fitted import Fitted
from asgm._rectify.inputs import Sampler
from asgm._rectify.report import Report
from asgm._rectify.settings import Settings
from asgm._store import Arrays

_BLOCK_ROWS = 3000


class NotFittedError(ValueError, AttributeError):
    """A rectifier was used before `fit`."""


class Rectifier:
    """Predicts a set's standard explanation, and its variance, from a cheap estimate.

    Args:
        models: The set. Its device, workers and cache apply here too.
        budget: The work for each input, in models, as in `ModelSet.explain`.
        sampling: "stratified", or "models" for the paper's few whole models.
        network: "auto" is the default network, in the form that the rows' shape suggests; "image",
            "sequence" and "table" choose that form. "linear", "conv-deconv" and "pca" are the
            paper's. "input-only" is a baseline: the default network, shown no explanation.
        label_budget: None labels the inputs of `fit` with the standard explanation. A number
            labels most of them with stratified estimates: that budget for the mean, and about as
            much for the variance.
        seed: Decides the sampled cells and the training. The default is the set's seed.
        sampled: Another set, on the same background, to take the cheap estimate from.
        dropout: The network's dropout rate.
        steps: The most training steps. The default grows with the number of inputs.
    """

    def __init__(
        self,
        models: ModelSet,
        budget: float = 1,
        *,
        sampling: str = "stratified",
        network: str = "auto",
        label_budget: float | None = None,
        seed: int | None = None,
        sampled: ModelSet | None = None,
        dropout: float = 0.0,
        steps: int | None = None,
    ) -> None:
        source = models if sampled is None else sampled
        _check_sets(models, source)
        seed = models._seed if seed is None else check_seed(seed)
        design = source._runner.grid.draw(budget, sampling, seed)
        models._runner.grid.cells(label_budget, "label_budget")
        settings = Settings(budget, sampling, network, label_budget, seed, dropout, steps)
        self._sampler = Sampler(models, source, design, settings)
        self._state: Fitted | None = None

    def __repr__(self) -> str:
        settings = self._sampler.settings
        return (
            f"Rectifier(budget={settings.budget}, sampling={settings.sampling!r}, "
            f"network={settings.network!r}, {'fitted' if self._state else 'not fitted'})"
        )

    @property
    def members(self) -> list[int]:
        """The positions, in their set, of the models that the cheap estimate explains."""
        return self._sampler.source._runner.grid.members(self._sampler.design).tolist()

    @property
    def report_(self) -> Report:
        """Evidence from the inputs that `fit` held out. It prints well."""
        return self._fitted.report

    def fit(self, X: Any, *, target: Any = None) -> Self:
        """Label the inputs, train on most of them, and calibrate and judge on the rest.

        Args:
            X: Inputs like those to be explained; some hundreds at least, for a good result.
            target: As in `ModelSet.explain`. Fit for the kind of target that you will explain.
        """
        sampler = self._sampler
        models, source, settings = sampler.models, sampler.source, sampler.settings
        rows = models._schema.conform(X)
        columns = None if target is None else models._columns(rows, target)

        def compute() -> Arrays:
            content, arrays = fitting.fit(sampler, rows, columns).pack()
            return arrays | {"content": np.frombuffer(json.dumps(content).encode(), np.uint8)}

        inputs = source._runner.key(range(len(source)), sampler.design)
        job = (fitting.VERSION, settings.kind.version, asdict(settings), inputs, rows, columns)
        key = None
        if source is models or inputs is not None:
            key = models._runner.key(range(len(models)), "rectifier", job)
        arrays = models._runner.store.fetch(key, compute)
        content = json.loads(arrays["content"].tobytes())
        self._state = Fitted.unpack(content, arrays, settings, models._device)
        if not self.report_.helps:
            warnings.warn(
                "The network did not beat its input on held-out data, so explain() returns that "
                "input. Fit on more inputs, or use it as it is.",
                stacklevel=2,
            )
        return self

    def sample(self, X: Any, *, target: Any = None) -> Explanation:
        """Return the cheap estimate that `explain` starts from."""
        models, source = self._sampler.models, self._sampler.source
        rows = models._schema.conform(X)
        columns = models._columns(rows, target)
        estimate = source._estimate(X, rows, columns, self._sampler.design)
        return replace(estimate, target=models._labels(columns))

    def explain(self, X: Any, *, target: Any = None) -> Explanation:
        """Estimate the standard explanation, with the models' variance and with intervals.

        With the default network and a SHAP method, an input's values sum to the set's mean
        prediction less the base value, and a feature that equals every reference gets zero.
        If `report_.helps` is false, the values and base values are those of `sample`.

        Args:
            X: (inputs, \\*features).
            target: As in `ModelSet.explain`.
        """
        fitted, sampler = self._fitted, self._sampler
        models = sampler.models
        rows = models._schema.conform(X)
        predicted = sampler.predict(rows)
        columns = models._columns(rows, target, predicted)
        asked = self._as_fitted(columns)
        learned = np.isin(asked, fitted.seen)
        if target is not None and fitted.default_targets and models._set.n_outputs > 2:
            learned &= columns == models._columns(rows, None, predicted)
        if not learned.all():
            warnings.warn(
                f"{np.sum(~learned)} of the targets are unlike those that the rectifier was fitted "
                "for. The network leaves their values alone, and their variance and intervals are "
                "unreliable. Pass such targets to fit().",
                stacklevel=2,
            )
        values, variance, size = self._apply(rows, asked, predicted, learned)
        values[asked != columns] *= -1
        result = models._explanation(
            X, rows, columns, sampler.standard, values, variance if len(models) > 1 else None
        )
        if not fitted.report.helps:
            result = replace(result, base_values=sampler.source._base(sampler.design)[columns])
        return replace(
            result, _half_width=partial(_half_width, fitted.scores, size.reshape(rows.shape))
        )

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write a folder of safetensors and JSON. The models and the background are not in it."""
        sampler = self._sampler
        content, arrays = self._fitted.pack()
        sets = _named(sampler.models, sampler.source)
        content |= {"settings": asdict(sampler.settings)}
        content |= {"sets": {name: saving.identity(each) for name, each in sets.items()}}
        arrays |= {f"predictions.{name}": saving.predictions(each) for name, each in sets.items()}
        saving.write(folder, content, arrays | {"design": sampler.design})

    @classmethod
    def load(
        cls, folder: str | os.PathLike[str], models: ModelSet, *, sampled: ModelSet | None = None
    ) -> Self:
        """Read a saved rectifier, given the same set (and `sampled` set) that it was fitted to."""
        source = models if sampled is None else sampled
        _check_sets(models, source)
        content, arrays = saving.read(folder)
        sets = _named(models, source)
        if sets.keys() != content["sets"].keys():
            need = "with" if "sampled" in content["sets"] else "without"
            raise ValueError(f"The rectifier was saved {need} sampled=. Load it {need} that too.")
        for name, each in sets.items():
            saving.check(each, content["sets"][name], arrays[f"predictions.{name}"])
        rectifier = cls(models, sampled=sampled, **content["settings"])
        rectifier._sampler = sampler = replace(rectifier._sampler, design=arrays["design"])
        rectifier._state = Fitted.unpack(content, arrays, sampler.settings, models._device)
        return rectifier

    @property
    def _fitted(self) -> Fitted:
        if self._state is None:
            raise NotFittedError("The rectifier is not fitted yet. Call fit(X) first.")
        return self._state

    def _as_fitted(self, columns: Array) -> Array:
        """Of two classes whose outputs mirror each other, one's explanation serves for both."""
        models, seen = self._sampler.models, self._fitted.seen
        if not (self._sampler.additive and models._set.n_outputs == 2 and len(seen) == 1):
            return columns
        first, second = models._at_references.T
        if models.output == "probability":
            mirrored = np.allclose(first + second, 1)
        else:  # One margin, given as two columns.
            mirrored = bool(first.any()) and np.array_equal(first, -second)
        return np.full_like(columns, seen[0]) if mirrored else columns

    def _apply(
        self, rows: Rows, columns: Array, predicted: Array | None, learned: Array
    ) -> list[Array]:
        """Return the values, the variance and the error's size, working through blocks of rows."""
        fitted, sampler = self._fitted, self._sampler
        exact = sampler.source is sampler.models and sampler.design.size == sampler.standard.size
        results: list[Array] = []
        for block in blocks(len(rows), _BLOCK_ROWS):
            own = None if predicted is None else predicted[block]
            evidence = sampler.gather(
                take(rows, block), columns[block], own, fitted.codes, fitted.seen
            )
            correction, variance, size = fitted.corrector.predict(evidence, learned[block])
            if exact and not fitted.report.helps:
                variance = evidence.spread * (len(sampler.models) / max(1, len(sampler.models) - 1))
            values = evidence.cheap + correction if fitted.report.helps else evidence.cheap
            if sampler.settings.kind.residual:  # It is exact for a feature that does not vary.
                size *= evidence.varies
            parts = values, variance, size
            results = results or [np.empty((len(rows), p.shape[1]), p.dtype) for p in parts]
            for result, part in zip(results, parts, strict=True):
                result[block] = part
        return results


def _half_width(scores: Array, size: Array, level: float) -> Array:
    factor = calibration.factor(scores, level)
    if np.isinf(factor):
        raise ValueError(
            f"level={level} needs more than the {len(scores)} held-out values that the rectifier "
            "was calibrated on. Lower it, or fit on more inputs."
        )
    return factor * size


def _named(models: ModelSet, source: ModelSet) -> dict[str, ModelSet]:
    return {"models": models} | ({} if source is models else {"sampled": source})


def _check_sets(models: Any, source: Any) -> None:
    for name, each in _named(models, source).items():
        if not isinstance(each, ModelSet):
            raise TypeError(
                f"{name} must be a ModelSet, not {type(each).__name__}. "
                "Make one with asgm.ModelSet(fitted, background)."
            )
    if source is models:
        return
    ours, theirs = (saving.identity(each) for each in (models, source))
    unlike = [
        key for key in ("output", "columns or shape", "background") if ours[key] != theirs[key]
    ]
    labels = {each.classes for each in (models, source)} - {None}
    if models._set.n_outputs != source._set.n_outputs or len(labels) > 1:
        unlike.append("classes")
    if unlike:
        raise ValueError(
            f"The sampled set differs from the models' in its {unlike[0]}. Use the same."
        )
