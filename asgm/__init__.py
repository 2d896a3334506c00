"""Stable SHAP explanations for a set of equally good models, at the cost of one."""

from asgm import metrics
from asgm._explanation import Explanation
from asgm._modelset import ModelSet

__all__ = ["Explanation", "ModelSet", "metrics"]
