"""Stable SHAP explanations for a set of equally good models, at the cost of one."""

from asgm import metrics
from asgm._explanation import Explanation
from asgm._modelset import ModelSet
from asgm._rectify.rectifier import Rectifier

__all__ = ["Explanation", "ModelSet", "Rectifier", "metrics"]
