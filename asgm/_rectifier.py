"""The rectifier, as users meet it."""

import json
import os
import warnings
from dataclasses import asdict, replace
from functools import partial
from typing import Any, Self

import numpy as np

from asgm._engine.engine import Engine
from asgm._engine.moments import unbiased
from asgm._explanation import Explanation
from asgm._modelset import ModelSet, check_seed, engine_of
from asgm._rectify import calibration, fitting
from asgm._rectify.inputs import Sampler
from asgm._rectify.learned import Learned
from asgm._rectify.report import Report
from asgm._rectify.settings import Settings
from asgm._rows import Array, Arrays, Rows, blocks, take
from asgm._saving import rectifier as saving
from asgm._saving import sets
from asgm._saving.rectifier_1 import pack_learned, unpack_learned
from asgm.exceptions import NoGainWarning, UnfamiliarInputWarning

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

    Examples:
        >>> import asgm, numpy as np
        >>> X = np.random.default_rng(0).normal(size=(400, 3))
        >>> fitted = [lambda x, w=w: w * x[:, 0] * x[:, 1] + x[:, 2] for w in (1, 2, 3, 4)]
        >>> models = asgm.ModelSet(fitted, X[:8])
        >>> rectifier = asgm.Rectifier(models, budget=1).fit(X[8:300])
        >>> rectifier.report_.helps
        True
        >>> low, high = rectifier.explain(X[300:]).interval(0.9)
        >>> low.shape
        (100, 3)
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
        engine, source = _engines(models, sampled)
        seed = engine.seed if seed is None else check_seed(seed)
        design = source.grid.draw(budget, sampling, seed)
        engine.grid.cells(label_budget, "label_budget")
        settings = Settings(budget, sampling, network, label_budget, seed, dropout, steps)
        self._sampler = Sampler(engine, source, design, settings)
        self._state: Learned | None = None

    def __repr__(self) -> str:
        settings = self._sampler.settings
        return (
            f"Rectifier(budget={settings.budget}, sampling={settings.sampling!r}, "
            f"network={settings.network!r}, {'fitted' if self._state else 'not fitted'})"
        )

    @property
    def members(self) -> list[int]:
        """The positions, in their set, of the models that the cheap estimate explains."""
        return self._sampler.design.models.tolist()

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
        engine, source, settings = sampler.engine, sampler.source, sampler.settings
        rows = engine.schema.conform(X)
        columns = None if target is None else engine.columns(rows, target)

        def compute() -> Arrays:
            content, arrays = pack_learned(fitting.fit(sampler, rows, columns))
            return arrays | {"content": np.frombuffer(json.dumps(content).encode(), np.uint8)}

        inputs = source.key(sampler.design.content())
        job = (fitting.VERSION, settings.kind.version, asdict(settings), inputs, rows, columns)
        key = None if inputs is None else engine.key("rectifier", job)
        arrays = engine.store.fetch(key, compute)
        content = json.loads(arrays["content"].tobytes())
        self._state = unpack_learned(content, arrays, settings)
        self._state.corrector.to(engine.device)
        if not self.report_.helps:
            warnings.warn(
                "The network did not beat its input on held-out data, so explain() returns that "
                "input. Fit on more inputs, or use it as it is.",
                NoGainWarning,
                stacklevel=2,
            )
        return self

    def sample(self, X: Any, *, target: Any = None) -> Explanation:
        """Return the cheap estimate that `explain` starts from."""
        engine, source = self._sampler.engine, self._sampler.source
        rows = engine.schema.conform(X)
        columns = engine.columns(rows, target)
        estimate = source.estimate(X, rows, columns, self._sampler.design)
        return replace(estimate, target=engine.outputs.labels(columns))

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
        engine = sampler.engine
        rows = engine.schema.conform(X)
        predicted = sampler.predict(rows)
        columns = engine.columns(rows, target, predicted)
        asked = self._as_fitted(columns)
        learned = np.isin(asked, fitted.seen)
        if target is not None and fitted.default_targets and engine.outputs.count > 2:
            learned &= columns == engine.columns(rows, None, predicted)
        if not learned.all():
            warnings.warn(
                f"{np.sum(~learned)} of the targets are unlike those that the rectifier was fitted "
                "for. The network leaves their values alone, and their variance and intervals are "
                "unreliable. Pass such targets to fit().",
                UnfamiliarInputWarning,
                stacklevel=2,
            )
        values, variance, size = self._apply(rows, asked, predicted, learned)
        values[asked != columns] *= -1
        if fitted.report.helps:
            base = engine.base(engine.grid.whole())
        else:
            base = sampler.source.base(sampler.design)
        known = variance if len(engine) > 1 else None
        result = engine.explanation(X, rows, columns, base, values, known)
        return replace(
            result,
            _half_width=partial(_half_width, fitted.scores, size.reshape(result.values.shape)),
        )

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write a folder of safetensors and JSON. The models and the background are not in it."""
        sampler, learned = self._sampler, self._fitted
        models = sets.record(sampler.engine)
        sampled = None if sampler.source is sampler.engine else sets.record(sampler.source)
        saved = sets.SavedRectifier(
            sampler.settings, learned, sampler.design.cells, models, sampled
        )
        saving.write(folder, saved)

    @classmethod
    def load(
        cls, folder: str | os.PathLike[str], models: ModelSet, *, sampled: ModelSet | None = None
    ) -> Self:
        """Read a saved rectifier, given the same set (and `sampled` set) that it was fitted to."""
        engine, source = _engines(models, sampled)
        saved = saving.read(folder)
        if (source is engine) != (saved.sampled is None):
            need = "without" if saved.sampled is None else "with"
            raise ValueError(f"The rectifier was saved {need} sampled=. Load it {need} that too.")
        # The network has learnt the errors of the methods that it was fitted with, so those stay.
        engine = engine.with_methods(saved.models.methods)
        sets.check(engine, saved.models)
        if saved.sampled is None:
            source = engine
        else:
            source = source.with_methods(saved.sampled.methods)
            sets.check(source, saved.sampled)
        rectifier = cls.__new__(cls)
        rectifier._sampler = Sampler(
            engine, source, source.grid.listed(saved.cells), saved.settings
        )
        rectifier._state = saved.learned
        saved.learned.corrector.to(engine.device)
        return rectifier

    @property
    def _fitted(self) -> Learned:
        if self._state is None:
            raise NotFittedError("The rectifier is not fitted yet. Call fit(X) first.")
        return self._state

    def _as_fitted(self, columns: Array) -> Array:
        """Of two classes whose outputs mirror each other, one's explanation serves for both."""
        engine, seen = self._sampler.engine, self._fitted.seen
        if not (engine.additive and engine.outputs.count == 2 and len(seen) == 1):
            return columns
        first, second = engine.at_references.T
        if engine.outputs.unit == "probability":
            mirrored = np.allclose(first + second, 1)
        else:  # One margin, given as two columns.
            mirrored = bool(first.any()) and np.array_equal(first, -second)
        return np.full_like(columns, seen[0]) if mirrored else columns

    def _apply(
        self, rows: Rows, columns: Array, predicted: Array | None, learned: Array
    ) -> list[Array]:
        """Return the values, the variance and the error's size, working through blocks of rows."""
        fitted, sampler = self._fitted, self._sampler
        engine = sampler.engine
        exact = sampler.source is engine and sampler.design.size == engine.grid.whole().size
        results: list[Array] = []
        for block in blocks(len(rows), _BLOCK_ROWS):
            own = None if predicted is None else predicted[block]
            evidence = sampler.gather(
                take(rows, block), columns[block], own, fitted.codes, fitted.seen
            )
            correction, variance, size = fitted.corrector.predict(evidence, learned[block])
            if exact and not fitted.report.helps:
                variance = unbiased(evidence.variance, len(engine))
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


def _engines(models: ModelSet, sampled: ModelSet | None) -> tuple[Engine, Engine]:
    """Return the engine of the set, and the one that the cheap estimate comes from."""
    engine = engine_of(models)
    source = engine if sampled is None else engine_of(sampled, "sampled")
    if source is not engine and (unlike := sets.difference(engine, source)):
        raise ValueError(f"The sampled set differs from the models' in its {unlike}. Use the same.")
    return engine, source
