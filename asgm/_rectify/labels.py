"""Split the inputs of `fit`, and label them with the set's mean and variance."""

import time
from dataclasses import dataclass

import numpy as np

from asgm._engine.engine import Engine
from asgm._rows import Array, Rows, take

FEWEST_INPUTS = 12
_GROUPS, _FEWEST_LABEL_PAIRS, _HELD_FACTOR = 24, 4, 64


@dataclass(frozen=True)
class Labels:
    """The mean and the variance (ddof=0) over the models, each (inputs, features).

    Attributes:
        learn: The rows for training, followed by `n_valid` that decide when it stops.
        held: The other rows. Their labels are the standard explanation, to within `noise`.
        cost: The cells computed, as a share of every cell for every input.
        seconds_each: What the standard explanation took for one input.
        noise: The mean squared error of the held-out labels.
    """

    mean: Array
    variance: Array
    learn: Array
    n_valid: int
    held: Array
    cost: float
    seconds_each: float
    noise: float = 0.0


def label(engine: Engine, rows: Rows, target: Array, budget: float | None, seed: int) -> Labels:
    """Label with the standard explanation or, given a budget, with unbiased estimates."""
    count, grid = len(rows), engine.grid
    standard, cells = grid.whole(), grid.cells(budget)
    cheap = cells + max(cells, 2 * grid.models) < standard.size  # With the variance's cells.
    held, learn, n_valid = _split(count, cheap)
    exact = held if cheap else np.arange(count)
    start = time.perf_counter()
    known = engine.run(take(rows, exact), target[exact], standard)
    seconds_each = (time.perf_counter() - start) / len(exact)
    if not cheap:
        return Labels(known.mean, known.variance(), learn, n_valid, held, 1.0, seconds_each)

    # Each input gets its own design. Under a shared one, the labels' error would be a function of
    # the input, and the network would learn it.
    rng, job = np.random.default_rng([seed, 1]), (take(rows, learn), target[learn])
    design, twins = grid.stratified(cells, rng, len(learn)), grid.twins(cells, rng, len(learn))
    back = np.argsort(np.r_[held, learn])
    mean = np.concatenate([known.mean, engine.run(*job, design).mean])[back]
    variance = np.concatenate([known.variance(), engine.run(*job, twins).covariance()])[back]
    spent = len(learn) * (design.size + twins.size) + len(held) * standard.size
    cost = spent / (count * standard.size)
    return Labels(mean, variance, learn, n_valid, held, cost, seconds_each)


def label_by_pairs(engine: Engine, rows: Rows, target: Array, pairs: int, seed: int) -> Labels:
    """Label at a cost that ignores the background's size, for an input of so many pairs.

    Small groups of inputs each get fresh references, so the labels' errors cannot be learnt. The
    held-out inputs get far more. A model that is quick against the whole background is exact.
    """
    models, every = len(engine), engine.grid.whole().size
    held, learn, n_valid = _split(len(rows), cheap=True)
    each = max(_FEWEST_LABEL_PAIRS, -(-pairs // models))
    groups = [held, *np.array_split(learn, min(_GROUPS, len(learn)))]
    parts, spent, start = [], 0, time.perf_counter()
    for number, group in enumerate(groups):
        count = each if number else _HELD_FACTOR * each
        design = engine.own_references([count] * models, (seed, 1, number), exact_if_quick=True)
        parts.append(engine.run(take(rows, group), target[group], design))
        sampled = [own for own in design.samples if own]
        cells = design.size + (models - len(sampled)) * engine.grid.references
        spent += len(group) * cells
        if number == 0:
            seconds_each = (time.perf_counter() - start) / len(group) * max(1, every / cells)
    back = np.argsort(np.concatenate(groups))
    mean = np.concatenate([part.mean for part in parts])[back]
    noise = np.concatenate([np.asarray(part.mean_noise()) for part in parts])[back] / models
    variance = np.concatenate([part.variance() for part in parts])[back] - (models - 1) * noise
    cost, held_noise = spent / (len(rows) * every), float(noise[held].mean())
    return Labels(mean, variance, learn, n_valid, held, cost, seconds_each, held_noise)


def _split(count: int, cheap: bool) -> tuple[Array, Array, int]:
    """Return the held-out rows, the others, and how many of those decide when training stops."""
    if count < FEWEST_INPUTS:
        raise ValueError(
            f"fit needs at least {FEWEST_INPUTS} inputs, better some hundreds, and got {count}. "
            "For so few, ModelSet.explain costs no more."
        )
    n_held = int(np.clip(count * (0.04 if cheap else 0.1), min(count // 4, 50), 300))
    # The split is the same for every seed, so that fits can share their cached labels.
    held, learn = np.split(np.random.default_rng(0).permutation(count), [n_held])
    return held, learn, int(np.clip(count // 14, min(count // 6, 30), 300))
