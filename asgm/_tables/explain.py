"""Explain a table of any length into a CSV file, a chunk at a time."""

import csv
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from tqdm import tqdm

from asgm._files import atomic_file
from asgm._rows import Array
from asgm._tables.fitted import TableFit
from asgm._tables.journal import Journal
from asgm._tables.reading.cells import fold
from asgm._tables.reading.drift import Drift
from asgm._tables.reading.encoder import Encoder
from asgm._tables.reading.missing import Missing
from asgm._tables.reading.table import Table

CHUNK_ROWS = 1000
_UNFAMILIAR = (
    "Some rows are far from those that the rectifier was fitted on. They got the plain estimate, "
    "with its wider variance and intervals."
)
_PLAIN_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?([eE][+-]?\d+)?")


def explain_table(
    fitted: TableFit,
    table: Table,
    out: Path,
    journal: Journal,
    *,
    variance: bool = False,
    level: float | None = None,
    keep: Sequence[str] = (),
) -> int:
    """Write one row for each of the table's, and return how many.

    Args:
        fitted: The set and its rectifier.
        table: Checked from end to end before any row is explained.
        out: The CSV file.
        journal: Hears what was skipped or read as missing.
        variance: Whether to add each feature's variance between the models.
        level: The coverage of intervals to add, if any.
        keep: Columns of the table to copy, such as an ID.
    """
    schema = fitted.schema
    if any(column.name.endswith(",") for column in schema.features):
        table = Table(table.path, replace(table.options, keep_padding=True))
    keep = [table.find(name, "--keep") for name in keep]
    missing = Missing([*schema.missing, *table.options.missing])
    encoder, drift = Encoder(table, schema.features, missing), Drift(schema.features)
    rows = encoder.survey(table.chunks())
    journal.note(*table.notes)
    classes = [as_text(name) for name in schema.target.levels]
    with (
        atomic_file(out) as temporary,
        temporary.open("w", encoding="utf-8", newline="") as file,
        tqdm(total=rows, unit="row", leave=False, disable=None) as bar,
    ):
        writer = csv.writer(file)
        writer.writerow(_header(fitted, keep, variance, level is not None))
        for chunk in table.chunks(CHUNK_ROWS):
            drift.add(X := encoder.encode(chunk))
            target, numbers = _explain(fitted, X, variance, level)
            for copied, column, row in zip(chunk[keep].to_numpy(), target, numbers, strict=True):
                label = [classes[column]] if classes else []
                writer.writerow(
                    [*map(as_text, copied), *label, *(f"{v:.9g}" for v in row.tolist())]
                )
            bar.update(len(chunk))
    journal.warn([*encoder.warnings, *drift.warnings, *missing.unmatched(table.options.missing)])
    if fitted.met_unfamiliar:
        journal.warn([_UNFAMILIAR])
    return rows


def as_text(text: str) -> str:
    """Put an apostrophe before what a spreadsheet would run as a formula."""
    risky = text.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{text}" if risky and not _PLAIN_NUMBER.fullmatch(text) else text


def _explain(
    fitted: TableFit, X: Array, variance: bool, level: float | None
) -> tuple[Array, Array]:
    """Return the (rows,) class explained, and (rows, columns) in the order of the header."""
    result = fitted.explain(X)
    target = np.asarray(result.target)
    blocks = [result.values]
    if variance:
        assert result.variance is not None  # a set has two models or more
        blocks.append(result.variance)
    if level is not None:
        blocks += result.interval(level) if fitted.rectifier else [result.values] * 2
    prediction = fitted.models.predict(X)[np.arange(len(X)), target]
    shown = (block[:, fitted.schema.shown] for block in blocks)
    return target, np.column_stack([prediction, result.base_values, *shown]) + 0.0  # no -0


def _header(fitted: TableFit, keep: list[str], variance: bool, intervals: bool) -> list[str]:
    """Features keep their names; any other column gives way, by taking a trailing underscore."""
    schema, taken = fitted.schema, set[str]()

    def claim(name: str) -> str:
        name = as_text(name)
        while fold(name) in taken:
            name += "_"
        taken.add(fold(name))
        return name

    names = [schema.features[place].name for place in schema.shown]
    features = [claim(name) for name in names]
    label = [] if schema.task == "regression" else ["explained_class"]
    own = [claim(name) for name in [*label, "prediction", "base_value"]]
    suffixes = ["_variance"] * variance + ["_low", "_high"] * intervals
    extra = [claim(name + suffix) for suffix in suffixes for name in names]
    return [*map(claim, keep), *own, *features, *extra]
