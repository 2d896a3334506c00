"""From a table of text to features, a target and a task."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from asgm._rows import Array
from asgm._tables.reading import limits
from asgm._tables.reading.cells import INFINITE, MISSING, NOTATIONS, category, fold, tidy
from asgm._tables.reading.columns import Column, Encoder
from asgm._tables.reading.table import Table

FEWEST_ROWS = 20
_MOST_NUMBERED_CLASSES = 10
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|key|index|uuid)$|^id[\W_])|[a-z](Id|ID)$")


@dataclass
class TableSchema:
    """The columns that a set of models takes and predicts.

    Attributes:
        task: ``"binary"``, ``"multiclass"`` or ``"regression"``.
        target: Its levels are the classes; of two, the second is explained.
        features: In the models' order, which is by name, so that the file's order has no effect.
        shown: The features' places, in the order that the fitted table had them.
        missing: The user's own spellings of a missing value.
    """

    task: str
    target: Column
    features: list[Column]
    shown: list[int]
    missing: list[str]


@dataclass
class TrainingTable:
    """The rows that have a target: `X` is (rows, features), `y` and their `lines` are (rows,)."""

    schema: TableSchema
    X: Array
    y: Array
    lines: Array
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def read_dataset(
    table: Table,
    target: str,
    *,
    task: str | None = None,
    positive: str | None = None,
    drop: Sequence[str] = (),
    categorical: Sequence[str] = (),
) -> TrainingTable:
    """Work out a table's features and task. The keywords are the flags of ``asgm fit``."""
    target = table.find(target, "--target")
    dropped = {table.find(name, "--drop") for name in drop}
    forced = {table.find(name, "--categorical") for name in categorical}
    if target in dropped:
        raise ValueError(f"{target!r} is the target; take it out of --drop")
    names = [name for name in table.names if name != target and name not in dropped]
    if len(names) > limits.FEATURES:
        raise ValueError(
            f"{table.path} has {len(names):,} features, above the limit of {limits.FEATURES:,}; "
            "remove some, or leave them out with --drop"
        )
    text, missing = table.load(), list(table.options.missing)
    notes, warnings = table.notes, list[str]()

    outcome = _describe(text[target], missing, target in forced, warnings, is_target=True)
    absent = (MISSING | set(map(fold, missing))) - set(outcome.codes)
    absent |= INFINITE if outcome.kind == "number" else set()
    blank = text[target].isin([cell for cell in text[target].unique() if fold(cell) in absent])
    if blank.any():
        warnings.append(f"Rows without a target, left out: {blank.sum():,} of {len(text):,}.")
        text = text[~blank]
    if len(text) < FEWEST_ROWS:
        raise ValueError(
            f"{table.path} has too few rows with a value of {target!r}: {len(text)}, and fitting "
            f"needs {FEWEST_ROWS} or more"
        )

    described = (_describe(text[name], missing, name in forced, warnings) for name in names)
    features = [column for column in described if _is_usable(column, len(text), warnings)]
    encoder = Encoder(table, [*features, outcome], missing)
    encoder.survey([text])
    values = encoder.encode(text)
    task, outcome, y = _settle_task(outcome, values[:, -1], task, positive, warnings)

    places = {}
    for place, column in enumerate(features):
        if _inspect(column, values[:, place], warnings):
            places[column.name] = place
    if not places:
        raise ValueError(f"{table.path} has no column that varies and could predict {target!r}")
    ranks = {name: rank for rank, name in enumerate(sorted(places, key=fold))}
    order = [places[name] for name in ranks]
    schema = TableSchema(
        task, outcome, [features[i] for i in order], [ranks[n] for n in places], missing
    )
    warnings += encoder.warnings
    return TrainingTable(schema, values[:, order], y, text.index.to_numpy(), notes, warnings)


def _describe(
    texts: pd.Series,
    missing: Sequence[str],
    categorical: bool,
    warnings: list[str],
    is_target: bool = False,
) -> Column:
    """Choose a column's kind, and list a category's levels."""
    name = str(texts.name)
    counts: Counter[str] = Counter()
    spelling: dict[str, str] = {}
    frequent = texts.value_counts()
    for text, count in zip(frequent.index.tolist(), frequent.tolist(), strict=True):
        counts[folded := fold(text)] += count
        spelling.setdefault(folded, text)
    declared = set(map(fold, missing))
    gaps = {key: counts.pop(key) for key in MISSING | declared if key in counts}

    if not categorical and (kind := _written_as(name, counts, warnings)):
        return Column(name, kind)
    for key in [key for key in counts if category(key) != key]:
        counts[category(key)] += counts.pop(key)
        spelling.setdefault(category(key), spelling[key])

    # "None" is a value beside "mild" and "severe", and "-" is one beside "+".
    yes_or_no = set(counts) in ({"yes", "no"}, {"true", "false"}, {"y", "n"})
    is_value = {"none": not yes_or_no and (is_target or len(gaps) > 1), "-": "+" in counts}
    for key in gaps.keys() - declared:
        if is_value.get(key):
            counts[key] = gaps[key]
    keys = sorted(counts, key=lambda key: (0 if is_target else -counts[key], key))
    return Column(name, "category", [tidy(spelling[key]) for key in keys])


def _written_as(name: str, counts: Counter[str], warnings: list[str]) -> str | None:
    """Say whether values are numbers or dates. One stray word among many is an error, later."""
    finite = sorted(key for key in counts if key not in INFINITE)
    sample = finite[:: len(finite) // 2000 + 1]
    doubts = []
    for kind, notation in NOTATIONS.items():
        words = [k for k in sample if all(notation.read(k, s) is None for s in notation.styles)]
        share = sum(counts[key] for key in words) / max(1, sum(counts[key] for key in sample))
        if not words or (share <= 0.1 and len(sample) - len(words) > 20):
            return kind
        if share < 0.5:
            doubts.append(
                f"Column {name!r} mixes {kind}s with text such as {words[0][:60]!r}, so it is read "
                "as categories; if that text means no value, name it with --missing."
            )
    warnings += doubts[:1]
    return None


def _is_usable(column: Column, rows: int, warnings: list[str]) -> bool:
    if len(column.levels) > 0.9 * rows:
        warnings.append(
            f"Column {column.name!r} looks like an ID or free text: nearly every row has its own "
            "value. It was left out."
        )
        return False
    if len(column.levels) > limits.CATEGORIES:
        raise ValueError(
            f"column {column.name!r} has {len(column.levels):,} distinct values, above the limit "
            f"of {limits.CATEGORIES:,}; group them, or leave it out with --drop"
        )
    return True


def _inspect(column: Column, values: Array, warnings: list[str]) -> bool:
    """Record what a column's numbers are like, and say whether it varies."""
    distinct = np.unique(values)
    if len(distinct) < 2:
        what = "is empty" if np.isnan(distinct[0]) else "has only one value"
        warnings.append(f"Column {column.name!r} {what}. It was left out.")
        return False
    if column.kind == "number":
        distinct = distinct[~np.isnan(distinct)]
        column.whole = bool((distinct % 1 == 0).all())
        column.largest = float(np.abs(distinct).max())
        counts_rows = np.ptp(distinct) < 1.5 * len(values) or (np.diff(values) > 0).all()
        named = _ID_NAME.search(column.name)
        if column.whole and len(distinct) > 0.95 * len(values) and (counts_rows or named):
            warnings.append(
                f"Column {column.name!r} looks like an ID: each row has its own whole number. "
                "If it is one, leave it out with --drop."
            )
    return True


def _settle_task(
    target: Column, y: Array, task: str | None, positive: str | None, warnings: list[str]
) -> tuple[str, Column, Array]:
    """Return the task, the target with its classes, and its values or class numbers."""
    name = target.name
    distinct, codes, counts = np.unique(y, return_inverse=True, return_counts=True)
    if len(distinct) == 1:
        raise ValueError(
            f"the target {name!r} has only one class or value, {target.show(distinct[0])!r}; "
            "fitting needs two or more"
        )
    if target.kind == "date" or (task == "regression" and target.kind != "number"):
        raise ValueError(
            f"the target {name!r} holds values such as {target.show(distinct[0])!r}, and "
            "regression needs numbers; choose another --target or --task"
        )
    if task is None:
        few = len(distinct) <= _MOST_NUMBERED_CLASSES and (distinct % 1 == 0).all()
        task = "multiclass" if few or len(distinct) == 2 or target.levels else "regression"
    elif task == "binary" and len(distinct) > 2:
        raise ValueError(
            f"the target {name!r} has {len(distinct):,} values; leave out --task binary"
        )
    if task == "multiclass" and len(distinct) == 2:
        task = "binary"
    if positive is not None and task != "binary":
        raise ValueError(f"--positive is for a target with two classes, and {name!r} is not one")
    if task == "regression":
        return task, target, y
    if len(distinct) > limits.CLASSES:
        raise ValueError(
            f"the target {name!r} has {len(distinct):,} classes, above the limit of "
            f"{limits.CLASSES}; group them, or choose another --target"
        )
    classes = [target.show(v) if target.levels else f"{v:.15g}" for v in distinct]
    rarest = f"class {classes[counts.argmin()]!r} of {name!r} has few rows: {counts.min()}"
    if np.sort(counts)[-2] < 4:
        raise ValueError(f"{rarest}; fitting needs two classes with 4 or more")
    if counts.min() < 10:
        warnings.append(f"The {rarest}. Check its spelling; the models can learn little about it.")
    if positive is not None and fold(positive) != fold(classes[1]):
        if fold(positive) != fold(classes[0]):
            raise ValueError(
                f"{name!r} has no class {positive!r}; --positive takes one of {classes}"
            )
        classes, codes = classes[::-1], 1 - codes
    return task, Column(name, "category", classes), codes
