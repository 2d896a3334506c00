"""Stable SHAP explanations for a set of equally good models, at the cost of one."""

import importlib as _importlib
from types import ModuleType as _ModuleType

from asgm import metrics
from asgm._explanation import Explanation
from asgm._modelset import ModelSet
from asgm._rectify.rectifier import Rectifier

__all__ = ["Explanation", "ModelSet", "Rectifier", "metrics"]


def __getattr__(name: str) -> _ModuleType:
    if name in ("methods", "plots"):  # They need extras, so they load on first use.
        return _importlib.import_module(f"asgm.{name}")
    raise AttributeError(f"module 'asgm' has no attribute {name!r}")
