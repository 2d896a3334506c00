"""DeepSHAP for any module: `trace` it, give each operation one of the `rules`, and `sweep` back."""

from asgm._explainers.deep.sweep import DeepExplainer
from asgm._explainers.deep.trace import UnsupportedOperation

__all__ = ["DeepExplainer", "UnsupportedOperation"]
