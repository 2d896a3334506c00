r"""Scores for explanations, as plain functions of arrays.

Attributions are shaped (inputs, \*features) and may be arrays, tensors or `asgm.Explanation`
objects. Images are channels first. A score has one value per input wherever that has a meaning,
so the caller chooses how to average and can put error bars on the result.
"""

from asgm.metrics._agreement import cdc, esc, sign_agreement, ssd
from asgm.metrics._imputation import impute
from asgm.metrics._removal import LEVELS, curve_area, road, roar
from asgm.metrics._sensitivity import max_sensitivity
from asgm.metrics._similarity import gain, l2, mean_rank, rank_correlation, ssim

__all__ = [
    "LEVELS",
    "cdc",
    "curve_area",
    "esc",
    "gain",
    "impute",
    "l2",
    "max_sensitivity",
    "mean_rank",
    "rank_correlation",
    "road",
    "roar",
    "sign_agreement",
    "ssd",
    "ssim",
]
