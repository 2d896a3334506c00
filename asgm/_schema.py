"""The layout of inputs and of their attributions, and inputs brought into that layout."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from asgm._names import suggest
from asgm._rows import Array, Rows, is_tensor


@dataclass(frozen=True, eq=False)
class Players:
    """What an input's attribution has one value for. Features with one player move together.

    Attributes:
        of_feature: (flat features,) the player that each feature belongs to.
        shape: The shape of one input's attribution.
        names: The players' names, if they have any.
    """

    of_feature: Array
    shape: tuple[int, ...]
    names: list[str] | None

    def __len__(self) -> int:
        return math.prod(self.shape)

    def total(self, values: Array) -> Array:
        """Add (inputs, *features) values up into (inputs, players)."""
        flat = values.reshape(len(values), -1)
        if np.array_equal(self.of_feature, np.arange(len(self))):
            return flat
        sums = np.zeros((len(self), len(flat)), flat.dtype)
        np.add.at(sums, self.of_feature, flat.T)
        return sums.T


class Schema:
    """A checked copy of a background, which fixes the layout of all inputs.

    Missing values pass: each model that cannot take them refuses them itself.

    Attributes:
        background: (references, *features), an array or a DataFrame.
        shape: The shape of one row.
        feature_names: The columns' names as text, or None for an array.
        players: The layout of an attribution.
        fitted_names: For an array, the columns that its models were fitted on, if they know them.
    """

    fitted_names: list[str] | None = None

    def __init__(self, background: Any) -> None:
        rows = _read(background, "background")
        if rows.ndim < 2:
            raise ValueError(
                f"background has shape {rows.shape}, but needs the shape (rows, *features). "
                "For a single row, pass row[None] or frame.iloc[[i]]."
            )
        if 0 in rows.shape:
            raise ValueError(f"background is empty (shape {rows.shape}). Pass at least one row.")
        self.shape: tuple[int, ...] = tuple(rows.shape[1:])
        self.feature_names: list[str] | None = None
        if isinstance(rows, pd.DataFrame):
            self.feature_names = [str(name) for name in rows.columns]
            _refuse_duplicates(self.feature_names, "background")
            rows = rows.reset_index(drop=True)
        _refuse_infinity(rows, "background")
        self.background: Rows = rows.copy()
        self.players = Players(np.arange(math.prod(self.shape)), self.shape, self.feature_names)

    def conform(self, X: Any) -> Rows:
        """Return (rows, *features): `X` laid out as the background is.

        Columns are matched by name, and others are ignored. Values take the background's dtype
        unless that would change them. An array is matched to a DataFrame by position.
        """
        rows = _read(X, "X")
        if rows.ndim and len(rows) == 0:
            raise ValueError("X has no rows. Pass at least one.")
        if isinstance(rows, pd.DataFrame) and self.fitted_names:
            flat = np.reshape(self.background, (len(self.background), -1))
            rows = _match_columns(rows, pd.DataFrame(flat, columns=self.fitted_names))
        if isinstance(self.background, pd.DataFrame):
            if not isinstance(rows, pd.DataFrame):
                self._check_shape(rows)
                rows = pd.DataFrame(rows, columns=self.background.columns)
            rows = _match_columns(rows, self.background)
        else:
            if isinstance(rows, pd.DataFrame):
                rows = np.asarray(_read(rows.to_numpy(), "X"))
            self._check_shape(rows)
            if rows.dtype == object and self.background.dtype != object:
                raise ValueError("X holds text, but the background is numeric. Pass numbers.")
            rows = rows.astype(np.result_type(rows, self.background), order="C")
        _refuse_infinity(rows, "X")
        return rows

    def _check_shape(self, rows: Array) -> None:
        if rows.shape == self.shape:
            raise ValueError(
                f"X has shape {rows.shape}, that of a single row. Keep the batch axis: "
                "pass row[None], X[i:i + 1] or frame.iloc[[i]]."
            )
        if rows.shape[1:] != self.shape:
            raise ValueError(
                f"X has shape {rows.shape}, but the background's rows have shape {self.shape}. "
                f"Pass X with shape (rows, {', '.join(map(str, self.shape))})."
            )


def _read(data: Any, what: str) -> Rows:
    if isinstance(data, pd.DataFrame):
        return data
    if is_tensor(data):
        data = data.detach().cpu()
        data = (data.float() if str(data.dtype) == "torch.bfloat16" else data).numpy()
    if not (isinstance(data, list | tuple) or hasattr(data, "__array__")):
        hint = " Call .toarray() on it." if hasattr(data, "toarray") else ""
        raise TypeError(
            f"{what} must be an array, a tensor or a DataFrame, not {type(data).__name__}.{hint}"
        )
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise ValueError(f"{what} is ragged. Give every row the same shape.") from error
    if array.dtype.kind in "biuf":
        return array
    if array.dtype.kind not in "OUS":
        raise TypeError(f"{what} has dtype {array.dtype}. Pass real numbers, or a DataFrame.")
    array = np.asarray(data, dtype=object)
    if any(isinstance(value, str | bytes) for value in array.flat):
        return array
    try:
        return np.where(pd.isna(array), np.nan, array).astype(float)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{what} must hold numbers or text: {error}.") from error


def _refuse_duplicates(names: list[str], what: str) -> None:
    index = pd.Index(names)
    if index.has_duplicates:
        name = index[index.duplicated()][0]
        raise ValueError(f"{what} has duplicate columns named {name!r}. Rename or drop one.")


def _refuse_infinity(rows: Rows, what: str) -> None:
    names = None
    if isinstance(rows, pd.DataFrame):
        names = [name for name, dtype in rows.dtypes.items() if dtype.kind == "f"]
        values = rows[names].to_numpy(float, na_value=np.nan)
    else:
        values = rows
    if values.dtype.kind == "f" and np.isinf(values).any():
        row, *feature = np.argwhere(np.isinf(values))[0].tolist()
        column = feature if names is None else repr(names[feature[0]])
        raise ValueError(
            f"{what} has an infinite value in row {row}, column {column}. "
            "Replace it with a finite number, or with NaN if it is missing."
        )


def _match_columns(rows: pd.DataFrame, background: pd.DataFrame) -> pd.DataFrame:
    if rows.columns.identical(background.columns) and all(
        map(_same_dtype, rows.dtypes, background.dtypes)
    ):
        return rows.reset_index(drop=True)
    given = [str(name) for name in rows.columns]
    wanted = {str(name): name for name in background.columns}
    _refuse_duplicates([name for name in given if name in wanted], "X")
    position = {name: i for i, name in enumerate(given)}
    if missing := [name for name in wanted if name not in position]:
        listed = ", ".join(map(repr, missing[:5])) + (", ..." if len(missing) > 5 else "")
        raise ValueError(
            f"X lacks the background's column {listed}."
            f"{suggest(missing[0], set(given) - set(wanted))} Add or rename it."
        )
    rows = rows.reset_index(drop=True)
    columns = {
        name: _match_dtype(rows.iloc[:, position[text]], background[name])
        for text, name in wanted.items()
    }
    return pd.DataFrame(columns).set_axis(background.columns, axis=1)


def _same_dtype(a: Any, b: Any) -> bool:
    if type(a) is not type(b) or a != b:
        return False
    # To pandas, the same categories in another order are the same dtype.
    return not isinstance(a, pd.CategoricalDtype) or a.categories.identical(b.categories)


def _match_dtype(column: pd.Series, like: pd.Series) -> pd.Series:
    if isinstance(like.dtype, pd.CategoricalDtype):
        levels, values = like.dtype.categories, column.astype(object)
        if unseen := [value for value in values.dropna().unique() if value not in levels]:
            levels = levels.append(pd.Index(unseen))
        return pd.Series(pd.Categorical(values, levels, ordered=like.dtype.ordered))
    if column.dtype == like.dtype:
        return column
    try:
        if not is_numeric_dtype(like.dtype):
            return column.astype(object).astype(like.dtype).where(column.notna())
        if not is_numeric_dtype(column.dtype):
            column = pd.to_numeric(column.astype(object).where(column.notna(), np.nan))
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"Column {like.name!r} of X cannot be read as {like.dtype}, as it is in the "
            f"background: {error}. Convert the column."
        ) from error
    if isinstance(like.dtype, np.dtype) and (
        column.hasnans or like.dtype.kind == column.dtype.kind == "f"
    ):
        # Floats are never narrowed, even where these values would survive it: a row's dtype, and
        # so its side of a tree's threshold after scaling, must not depend on the other rows.
        return column.astype(float)
    try:
        cast = column.astype(like.dtype)
    except (TypeError, ValueError):
        return column
    return cast if (cast == column)[column.notna()].all() else column
