"""Draw each model its own references, and decide how many it needs."""

import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from asgm._engine.designs import OwnReferences
from asgm._engine.moments import Moments, unbiased
from asgm._rows import Array

# "auto" spends until a model's sampling noise is this share of the variance between the models.
# The squared error is then that much above what exact values would give.
NOISE_SHARE = 0.3
FEWEST_PAIRS, MOST_PAIRS = 8, 256  # For each model.


def split(pairs: Any, models: int) -> list[int]:
    """Share a number of pairs out among the models."""
    if isinstance(pairs, bool) or not isinstance(pairs, numbers.Integral):
        raise TypeError(f"pairs must be a whole number, not {pairs!r}.")
    if int(pairs) < models:
        raise ValueError(
            f"pairs={pairs} is too few for {models} models, each of which needs a reference. "
            f"Pass at least {models}, or {2 * models} to get the variance too."
        )
    each, extra = divmod(int(pairs), models)
    return [each + (model < extra) for model in range(models)]


def draw(
    counts: Sequence[int], whole: Sequence[bool], orders: Sequence[Array], seed: tuple[int, ...]
) -> OwnReferences:
    """Give each model its count of references, or the whole background.

    Args:
        orders: For each model, the references sorted so that like ones are together. A sample takes
            one from each of its equal stretches.
    """
    samples = []
    for model, (count, order) in enumerate(zip(counts, orders, strict=True)):
        rng = np.random.default_rng([*seed, model])
        sizes = [] if whole[model] else [size for size in (count - count // 2, count // 2) if size]
        places = ((np.arange(size) + rng.random(size)) / size * len(order) for size in sizes)
        samples.append(tuple(order[np.minimum(own.astype(int), len(order) - 1)] for own in places))
    return OwnReferences(tuple(samples), seed)


def order(predictions: Array) -> Array:
    """Sort the references by their predicted class, and then by the prediction."""
    if predictions.shape[1] <= 2:
        return np.argsort(predictions[:, -1] - predictions[:, :-1].sum(axis=1), kind="stable")
    return np.lexsort((predictions.max(axis=1), predictions.argmax(axis=1)))


def enough(trial: Callable[[int], Moments], models: int, groups: Array) -> int:
    """Find the pairs for each model that bring its noise down to `NOISE_SHARE`.

    Args:
        trial: Explains a few rows of the background with so many pairs for each model.
        groups: (rows,) which of those rows are judged together.
    """
    pairs = FEWEST_PAIRS
    while models > 1:
        moments = trial(pairs)
        noise, total = np.asarray(moments.mean_noise()), unbiased(moments.variance(), models)
        shares = [
            noise[own].mean() / (total[own].mean() - noise[own].mean()) if noise[own].any() else 0
            for own in (groups == group for group in np.unique(groups))
        ]
        if all(0 <= share <= 1 for share in shares):  # Only then is the difference worth trusting.
            needed = pairs * max(shares) / NOISE_SHARE
            return int(np.clip(2 * math.ceil(needed / 2), FEWEST_PAIRS, MOST_PAIRS))
        if (pairs := 4 * pairs) > MOST_PAIRS:
            break
    return MOST_PAIRS


def restore_sum(values: Array, total: Array, *weights: Array | None) -> Array:
    """Make each row add up to its (rows,) total, in place.

    What is missing is shared by the first of the weights that is not all zero in that row.
    """
    share = np.zeros_like(values)
    for weight in (*weights, np.abs(values), np.ones(1)):
        if weight is not None and (empty := ~share.any(axis=1)).any():
            share[empty] = np.broadcast_to(weight, values.shape)[empty]
    missing = total - values.sum(axis=1, dtype=float)
    values += share * (missing / share.sum(axis=1, dtype=float))[:, None]
    return values
