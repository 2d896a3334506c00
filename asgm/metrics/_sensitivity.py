"""Stability: how far an explanation moves when its input barely does."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from asgm.metrics._checks import Array, batch, check_count, check_size, unwrap


def max_sensitivity(
    explain: Callable[..., Any],
    inputs: Any,
    *,
    target: Any = None,
    radius: float = 0.02,
    draws: int = 10,
    seed: int = 0,
) -> Array:
    """Return the largest relative change of an explanation under small noise (Yeh et al., 2019).

    That is the maximum of ``norm(explain(x + d) - explain(x)) / norm(explain(x))`` over draws of
    ``d``. As in Captum, the change is not divided where ``explain(x)`` is all zero.

    Args:
        explain: Maps an array of rows to their attributions, as `asgm.ModelSet.explain` does. It
            is called once, on ``(1 + draws) * len(inputs)`` rows: all the inputs, then all of the
            first draw, and so on.
        inputs: ``(inputs, *features)``.
        target: One class, or one per input, which is passed on as ``explain(rows, target=...)``
            with one per row. Give it whenever ``explain`` would choose the class itself: noise
            can change the predicted class, and the score would then compare two classes.
        radius: Each feature's noise is uniform between ``-radius`` and ``radius``.
        draws: How many noisy copies of each input to explain.
        seed: Fixes the noise.

    Returns:
        ``(inputs,)``. Lower means more stable.
    """
    check_size(radius, "radius")
    check_count(draws, "draws")
    inputs = unwrap(inputs)
    x = batch(inputs, "inputs")
    options = {}
    if target is not None:
        classes = np.asarray(unwrap(target))
        if classes.shape not in ((), (len(x),)):
            raise ValueError(f"target has shape {classes.shape}. Pass one class, or {len(x)}.")
        options["target"] = np.tile(np.broadcast_to(classes, len(x)), 1 + draws)
    noise = np.random.default_rng(seed).uniform(-radius, radius, (len(x), draws, *x.shape[1:]))
    rows = np.concatenate([x, *(x + noise.swapaxes(0, 1))], dtype=x.dtype)
    named = pd.DataFrame(rows, columns=inputs.columns) if isinstance(inputs, pd.DataFrame) else rows
    values = batch(explain(named, **options), "explain's result").astype(np.float64)
    if len(values) != len(rows):
        raise ValueError(
            f"explain returned {len(values)} explanations for {len(rows)} rows. Return one per row."
        )
    values = values.reshape(1 + draws, len(x), -1)
    size = np.linalg.norm(values[0], axis=1)
    change = np.linalg.norm(values[1:] - values[0], axis=2).max(axis=0)
    return np.asarray(change / np.where(size == 0, 1, size))
