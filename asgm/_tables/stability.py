"""Which ranks and signs hold across a set, from every model's explanation of some rows."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.stats import rankdata

from asgm._rows import Array

AGREED = 0.9  # the share of models that must agree for a rank or a sign to hold
TOP = 3


@dataclass(frozen=True)
class Stability:
    """Agreement between the models and their mean, the standard explanation.

    Attributes:
        importance: (features,) the standard explanation's mean absolute value.
        own_importance: (models, features) the same for each model.
        rank: (features,) places by importance, from 1.
        own_rank: (models, features).
        rank_range: (2, features) the best and worst rank among the `AGREED` share of the models
            that are nearest to the standard's.
        rank_holds: (features,) whether that range is within one place of its rank, or within a
            quarter of its rank if that is more.
        sign_agreement: (features,) the share of models with the standard explanation's sign, over
            the half of the rows in which the feature matters most; NaN if it never does.
        other_leader: The share of (model, row) pairs with another top feature.
        other_top: The same for the top `TOP` features, in any order.
        flipped: The share of pairs that reverse the sign of one of the standard's top `TOP`.
        distance: (models,) each one's distance to the standard explanation, over that one's size.
    """

    importance: Array
    own_importance: Array
    rank: Array
    own_rank: Array
    rank_range: Array
    rank_holds: Array
    sign_agreement: Array
    other_leader: float
    other_top: float
    flipped: float
    distance: Array


def measure(each: Array) -> Stability:
    """Compare the (models, rows, features) attributions with their mean over the models."""
    standard = each.mean(axis=0)
    size, own_size = np.abs(standard), np.abs(each)
    rank = rankdata(-size.mean(axis=0), "min")
    own_rank = rankdata(-own_size.mean(axis=1), "min", axis=1)
    nearest = np.argsort(np.abs(own_rank - rank), axis=0)[: math.ceil(AGREED * len(each))]
    rank_range = np.sort(np.take_along_axis(own_rank, nearest, axis=0), axis=0)[[0, -1]]
    matters = (size >= np.median(size, axis=0)) & (size > 0)
    same_sign = (each * standard > 0).mean(axis=0)
    leaders = np.argsort(-size, axis=1, kind="stable")[:, :TOP]
    own_leaders = np.argsort(-own_size, axis=2, kind="stable")[..., :TOP]
    with np.errstate(invalid="ignore", divide="ignore"):
        sign_agreement = (same_sign * matters).sum(axis=0) / matters.sum(axis=0)
    squared = np.square(each - standard).mean(axis=(1, 2))
    return Stability(
        importance=size.mean(axis=0),
        own_importance=own_size.mean(axis=1),
        rank=rank,
        own_rank=own_rank,
        rank_range=rank_range,
        rank_holds=(np.abs(rank_range - rank) <= np.maximum(1, rank // 4)).all(axis=0),
        sign_agreement=sign_agreement,
        other_leader=float(np.mean(own_leaders[..., 0] != leaders[:, 0])),
        other_top=float(np.mean((np.sort(own_leaders) != np.sort(leaders)).any(axis=2))),
        flipped=float(np.mean((np.take_along_axis(each * standard, leaders[None], 2) < 0).any(2))),
        distance=np.sqrt(squared / (np.square(standard).mean() or 1)),
    )
