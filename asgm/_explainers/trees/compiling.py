"""Numba, with its cache wherever that can be written."""

from collections.abc import Callable
from typing import Any

from numba import njit

inline = njit(inline="always")


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that runs without the GIL."""
    try:
        return njit(cache=True, nogil=True, error_model="numpy")(function)
    except RuntimeError:  # Neither the package's folder nor the home folder is writable.
        return njit(nogil=True, error_model="numpy")(function)
