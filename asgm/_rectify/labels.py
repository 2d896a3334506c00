"""Split the inputs of `fit`, and label them with the set's mean and variance."""

import time
from dataclasses import dataclass

import numpy as np

from asgm._explainers.base import Array, Rows, take
from asgm._runner import Runner

FEWEST_INPUTS = 12


@dataclass(frozen=True)
class Labels:
    """The mean and the spread (ddof=0) over the models, each (inputs, features).

    Attributes:
        learn: The rows for training, followed by `n_valid` that decide when it stops.
        held: The other rows. Their labels are always the standard explanation.
        cost: The cells computed, as a share of every cell for every input.
        seconds_each: What the standard explanation took for one input.
    """

    mean: Array
    spread: Array
    learn: Array
    n_valid: int
    held: Array
    cost: float
    seconds_each: float


def label(runner: Runner, rows: Rows, target: Array, budget: float | None, seed: int) -> Labels:
    """Label with the standard explanation or, given a budget, with unbiased estimates."""
    count, grid = len(rows), runner.grid
    if count < FEWEST_INPUTS:
        raise ValueError(
            f"fit needs at least {FEWEST_INPUTS} inputs, better some hundreds, and got {count}. "
            "For so few, ModelSet.explain costs no more."
        )
    standard, cells = grid.whole(range(grid.models)), grid.cells(budget)
    cheap = cells + max(cells, 2 * grid.models) < standard.size  # With the variance's cells.
    n_held = int(np.clip(count * (0.04 if cheap else 0.1), min(count // 4, 50), 300))
    # The split is the same for every seed, so that fits can share their cached labels.
    held, learn = np.split(np.random.default_rng(0).permutation(count), [n_held])
    n_valid = int(np.clip(count // 14, min(count // 6, 30), 300))
    exact = held if cheap else np.arange(count)
    start = time.perf_counter()
    known = runner.run(take(rows, exact), target[exact], standard)
    seconds_each = (time.perf_counter() - start) / len(exact)
    if not cheap:
        return Labels(*known, learn, n_valid, held, 1.0, seconds_each)

    # Each input gets its own design. Under a shared one, the labels' error would be a function of
    # the input, and the network would learn it.
    rng, job = np.random.default_rng([seed, 1]), (take(rows, learn), target[learn])
    design, twins = grid.stratified(cells, rng, len(learn)), grid.twins(cells, rng, len(learn))
    estimates = runner.run(*job, design)[0], runner.run(*job, *twins)[1]
    back = np.argsort(np.r_[held, learn])
    mean, spread = (np.concatenate(pair)[back] for pair in zip(known, estimates, strict=True))
    cost = (design.size + 2 * twins[0].size + n_held * standard.size) / (count * standard.size)
    return Labels(mean, spread, learn, n_valid, held, cost, seconds_each)
