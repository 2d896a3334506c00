"""Array types, and the ways in which rows are selected and cut into blocks."""

import sys
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Arrays: TypeAlias = dict[str, Array]
Rows: TypeAlias = Array | pd.DataFrame


def take(rows: Rows, index: Array | slice) -> Rows:
    """Select rows by position."""
    return rows.iloc[index] if isinstance(rows, pd.DataFrame) else rows[index]


def blocks(length: int, size: int) -> list[slice]:
    """Cut `length` positions into slices of `size`; the last may be shorter."""
    return [slice(start, start + size) for start in range(0, length, size)]


def is_numeric(rows: Rows) -> bool:
    """Whether every column holds numbers."""
    dtypes = set(rows.dtypes) if isinstance(rows, pd.DataFrame) else {rows.dtype}
    return all(dtype.kind in "biuf" for dtype in dtypes)


def to_numbers(rows: Rows) -> Array:
    """Return numeric rows as an array, with NaN for what is missing."""
    if not isinstance(rows, pd.DataFrame):
        return rows
    array = rows.to_numpy()
    return rows.to_numpy(float, na_value=np.nan) if array.dtype == object else array


def is_tensor(value: Any) -> bool:
    """Whether this is a PyTorch tensor, without importing PyTorch."""
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)
