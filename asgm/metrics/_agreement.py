"""Whether two explanations pick the same top features, with the same signs."""

from typing import Any

import numpy as np

from asgm.metrics._checks import Array, check_count, check_size, flat, pair


def esc(a: Any, b: Any, *, k: int, alpha: float, beta: float) -> Array:
    """Score how consistent two explanations are, by the paper's formula (24). Higher is closer.

    Of the ``k`` features largest in absolute value, ``co`` are in both explanations and ``sa`` of
    those have the same sign. The score is
    ``exp((sa - alpha * (co - sa) - beta * (k - co) - k) / k)``.

    Here and in `sign_agreement`, `ssd` and `cdc`, a tie in absolute value goes to the earlier
    feature, and zero is a sign of its own. An explanation therefore agrees fully with itself. Keep
    ``k`` below the number of non-zero features, or shared zeros will count as agreement.

    Args:
        a: Attributions, ``(inputs, *features)``.
        b: Attributions of the same shape.
        k: How many top features to compare.
        alpha: The penalty for a shared feature whose signs differ.
        beta: The penalty for a feature that is not shared.

    Returns:
        ``(inputs,)``, from ``exp(-1 - max(alpha, beta))`` to 1.
    """
    check_size(alpha, "alpha")
    check_size(beta, "beta")
    co, sa = _overlap(a, b, k)
    return np.exp((sa - alpha * (co - sa) - beta * (k - co) - k) / k)


def sign_agreement(a: Any, b: Any, *, k: int) -> Array:
    """Return the share of the top ``k`` features that both explanations hold with one sign.

    The arguments and the tie rule are those of `esc`. The result is ``(inputs,)``.
    """
    return _overlap(a, b, k)[1] / k


def ssd(a: Any, b: Any, *, k: int) -> Array:
    """Return 1 where the top ``k`` features or their signs differ at all, and otherwise 0.

    The arguments and the tie rule are those of `esc`. The result is ``(inputs,)``.
    """
    return (_overlap(a, b, k)[1] < k).astype(np.float64)


def cdc(a: Any, b: Any, *, k: int) -> Array:
    """Return 1 where a feature in both top ``k`` sets has unlike signs, and otherwise 0.

    The arguments and the tie rule are those of `esc`. The result is ``(inputs,)``.
    """
    co, sa = _overlap(a, b, k)
    return (co > sa).astype(np.float64)


def _overlap(a: Any, b: Any, k: int) -> tuple[Array, Array]:
    """Count, per input, the shared top features, and those of them with equal signs."""
    check_count(k, "k")
    a, b = map(flat, pair(a, b))
    if k > a.shape[1]:
        raise ValueError(f"k is {k}, but there are only {a.shape[1]} features. Choose a smaller k.")
    shared = _top(np.abs(a), k) & _top(np.abs(b), k)
    return shared.sum(axis=1), (shared & (np.sign(a) == np.sign(b))).sum(axis=1)


def _top(size: Array, k: int) -> Array:
    """Mark the k largest of each row, the earliest among equals, without sorting it."""
    cut = np.partition(size, -k, axis=1)[:, [-k]]
    above, tied = size > cut, size == cut
    return above | (tied & (tied.cumsum(axis=1) <= k - above.sum(axis=1, keepdims=True)))
