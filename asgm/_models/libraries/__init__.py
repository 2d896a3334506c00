"""One module for each library of estimators, named after its package and found by that name.

It defines `ADAPTER`, a subclass of `Predictor`, and is imported only once such a model is met.
"""

import pkgutil
from importlib import import_module
from typing import Any

from asgm._models.predictor import Predictor

NAMES = frozenset(module.name for module in pkgutil.iter_modules(__path__))


def adapter(value: Any) -> type[Predictor]:
    """Return the adapter of the library that a value's class comes from, or inherits from."""
    for kind in type(value).__mro__:
        if (package := str(kind.__module__).partition(".")[0]) in NAMES:
            return import_module(f"{__name__}.{package}").ADAPTER
    return Predictor
