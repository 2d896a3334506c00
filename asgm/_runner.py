"""Compute a design's cells in blocks of inputs, which are cached, and spread over workers."""

import math
import threading
import warnings
import weakref
from collections.abc import Sequence
from contextlib import closing
from functools import cached_property, reduce
from typing import Any

import numpy as np
from tqdm import tqdm

from asgm import _moments
from asgm._balance import distances
from asgm._digest import digest
from asgm._explainers.base import Array, Explainer, Rows, blocks, take
from asgm._sampling import Grid
from asgm._store import Arrays, Store
from asgm._workers import Workers

_BLOCK_ROWS = 300
_FEW_CELLS = 4  # With so few for each model, a call's fixed cost counts, and blocks are larger.
_BLOCK_VALUES = 2**21
_locks: weakref.WeakKeyDictionary[Explainer, Any] = weakref.WeakKeyDictionary()


class Runner:
    """Holds only one block's running moments besides the result, however many models there are."""

    def __init__(
        self, explainers: Sequence[Explainer], store: Store, n_jobs: int | None, progress: Any
    ) -> None:
        self.explainers = explainers
        self.store = store
        background = explainers[0].background
        self.grid = Grid(len(explainers), len(background), distances(background))
        self._workers = Workers(n_jobs)
        self._silent = None if progress is None else not progress
        self._block = max(1, _BLOCK_VALUES // math.prod(background.shape[1:]))

    def key(self, models: Any, *parts: Any) -> str | None:
        """The cache key of something computed from these models; None if it cannot be kept."""
        if self.store.folder is None:
            return None
        prints = [
            self._fingerprints[m] if self.explainers[m].fixed else self._fingerprint(m)
            for m in models
        ]
        return None if None in prints else digest(prints, parts)

    def predict(self, rows: Rows, model: int) -> Array:
        """Return one model's (rows, outputs)."""
        explainer = self.explainers[model]
        result = explainer.predict(rows)
        if not np.isfinite(result).all():
            raise ValueError(
                f"{explainer.model.name} predicts NaN or infinity. Check its weights and inputs."
            )
        return result

    def predict_mean(self, rows: Rows) -> Array:
        """Return the set's mean (rows, outputs)."""
        models = range(self.grid.models)

        def mean(block: Rows) -> Array:
            def compute() -> Arrays:
                total: Any = sum(self.predict(block, model).astype(float) for model in models)
                return {"mean": total / len(models)}

            return self.store.fetch(self.key(models, "predictions", block), compute)["mean"]

        return np.concatenate([mean(take(rows, s)) for s in blocks(len(rows), self._block)])

    def run(self, rows: Rows, target: Array, *designs: Array) -> tuple[Array, Array]:
        """Return the cells' mean, and the models' spread about it, each (rows, features).

        The spread is the variance (ddof=0) of the models' own estimates or, given a twin design,
        their covariance with its estimates.
        """
        result: Arrays = {}

        def keep(block: slice, arrays: Arrays) -> None:
            for name, part in arrays.items():
                if name not in result:
                    result[name] = np.empty((len(rows), part.shape[1]), part.dtype)
                result[name][block] = part

        missing = []
        each = designs[0].shape[1] / len(self.grid.members(designs[0]))
        light = each <= min(_FEW_CELLS, self.grid.references / 2)
        for block in blocks(len(rows), min(self._block, _BLOCK_ROWS * (4 if light else 1))):
            own = [design if len(design) == 1 else design[block] for design in designs]
            job = (take(rows, block), target[block], *own)
            models = self.grid.members(own[0])
            key = self.key(models, "cells", job)
            if (cached := self.store.get(key)) is None:
                missing.append((block, key, job, models))
            else:
                keep(block, cached)

        # Alone, a task is one model, for a lively progress bar. Workers get a few tasks each.
        workers = self._workers.count()
        splits = self.grid.models if workers == 1 else math.ceil(4 * workers / max(1, len(missing)))
        groups = [np.array_split(models, min(splits, len(models))) for *_, models in missing]
        tasks = [
            (g, *job) for (_, _, job, _), own in zip(missing, groups, strict=True) for g in own
        ]
        needed = {m: self.explainers[m] for *_, models in missing for m in models.tolist()}
        silent = self._silent if tasks else True
        with (
            closing(self._workers.map(_compute, needed, tasks)) as parts,
            tqdm(desc="Explaining", total=len(tasks), disable=silent, leave=False) as bar,
        ):
            for (block, key, _, _), block_groups in zip(missing, groups, strict=True):
                total: Any = None
                for _ in block_groups:
                    total = next(parts) if total is None else total.absorb(next(parts))
                    bar.update()
                self.store.put(key, arrays := total.arrays())
                keep(block, arrays)
            next(parts, None)
        return result["mean"], result["spread"]

    @cached_property
    def _fingerprints(self) -> list[str | None]:
        return [self._fingerprint(model) for model in range(self.grid.models)]

    @cached_property
    def _background(self) -> str:
        return digest(self.explainers[0].background)

    def _fingerprint(self, model: int) -> str | None:
        explainer = self.explainers[model]
        own = [explainer.model.fingerprint(), explainer.fingerprint()]
        if None not in own:
            return digest(own, explainer.output, self._background)
        warnings.warn(
            f"Results for {explainer.model.name} are not cached: a change to it or to its "
            "method could go unnoticed.",
            stacklevel=2,
        )
        return None


def _compute(explainers: Any, models: Array, *job: Any) -> _moments.Moments:
    """Run one task. Threads take turns at a model, which may hold state or be given hooks."""

    def one(model: Array) -> _moments.Moments:
        with _locks.setdefault(explainers[model.item()], threading.Lock()):
            return _moments.compute(explainers, model, *job)

    return reduce(_moments.Moments.absorb, map(one, models[:, None]))
