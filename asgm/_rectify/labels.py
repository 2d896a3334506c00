"""Split the inputs of `fit`, and label them with the set's mean and variance."""

import time
from dataclasses import dataclass

import numpy as np

from asgm._engine.engine import Engine
from asgm._rows import Array, Rows, take

FEWEST_INPUTS = 12


@dataclass(frozen=True)
class Labels:
    """The mean and the variance (ddof=0) over the models, each (inputs, features).

    Attributes:
        learn: The rows for training, followed by `n_valid` that decide when it stops.
        held: The other rows. Their labels are always the standard explanation.
        cost: The cells computed, as a share of every cell for every input.
        seconds_each: What the standard explanation took for one input.
    """

    mean: Array
    variance: Array
    learn: Array
    n_valid: int
    held: Array
    cost: float
    seconds_each: float


def label(engine: Engine, rows: Rows, target: Array, budget: float | None, seed: int) -> Labels:
    """Label with the standard explanation or, given a budget, with unbiased estimates."""
    count, grid = len(rows), engine.grid
    if count < FEWEST_INPUTS:
        raise ValueError(
            f"fit needs at least {FEWEST_INPUTS} inputs, better some hundreds, and got {count}. "
            "For so few, ModelSet.explain costs no more."
        )
    standard, cells = grid.whole(), grid.cells(budget)
    cheap = cells + max(cells, 2 * grid.models) < standard.size  # With the variance's cells.
    n_held = int(np.clip(count * (0.04 if cheap else 0.1), min(count // 4, 50), 300))
    # The split is the same for every seed, so that fits can share their cached labels.
    held, learn = np.split(np.random.default_rng(0).permutation(count), [n_held])
    n_valid = int(np.clip(count // 14, min(count // 6, 30), 300))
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
    spent = len(learn) * (design.size + twins.size) + n_held * standard.size
    return Labels(
        mean, variance, learn, n_valid, held, spent / (count * standard.size), seconds_each
    )
