"""Columns of text as numbers for the models, read the same way when fitting and explaining."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property

import numpy as np
import pandas as pd

from asgm._rows import Array
from asgm._tables.reading.cells import INFINITE, MISSING, NOTATIONS, SERIAL, category, fold
from asgm._tables.reading.table import Table

_LARGEST = float(np.finfo(np.float32).max)  # trees hold their inputs as float32


@dataclass
class Column:
    """What fitting learnt about a column.

    Attributes:
        name: As the fitted table spelt it.
        kind: ``"number"``, ``"date"`` (days since 1970) or ``"category"`` (a place in `levels`).
        levels: A category's values.
        whole: Whether all of its numbers were whole.
        largest: The largest size among its numbers.
    """

    name: str
    kind: str
    levels: list[str] = field(default_factory=list)
    whole: bool = False
    largest: float | None = None

    @cached_property
    def codes(self) -> dict[str, int]:
        """Each level's place, by its `category` spelling."""
        return {category(fold(level)): code for code, level in enumerate(self.levels)}

    def show(self, value: float) -> str:
        """Write an encoded value for a reader."""
        if np.isnan(value):
            return "missing"
        if self.kind == "category":
            return self.levels[int(value)]
        if self.kind == "date":
            moment = datetime(1970, 1, 1) + timedelta(seconds=round(value * 86_400))
            return str(moment).removesuffix(" 00:00:00")
        return f"{value:,.0f}" if 1e6 <= abs(value) < 1e15 else f"{value:,.7g}"

    def could_hold(self, value: float) -> bool:
        """Say whether a number is like those seen when fitting."""
        if self.largest is None:
            return True
        return abs(value) <= 10 * self.largest and (value.is_integer() or not self.whole)


@dataclass
class _Clues:
    """What a column's cells say about their style."""

    proofs: dict[str, str] = field(default_factory=dict)  # style -> a cell that only it reads
    doubt: tuple[int, str] | None = None  # the first cell that the styles read differently
    unlikely: set[str] = field(default_factory=set)  # styles that give values unlike the fitted
    bare: bool = False  # whether a number other than 0 has no mark at all
    padded: str | None = None  # the style in which a cell such as 3.910 is in thousands

    def styles(self) -> set[str]:
        """Nobody writes decimals as both 689 and 3.910, so the two together prove a style too."""
        return set(self.proofs) or ({self.padded} if self.bare and self.padded else set())


class Encoder:
    """Reads some columns of one table: `survey` all of its rows first, then `encode` them.

    The survey settles whether 1.234 has a decimal point, and whether 01/02/2024 is in January,
    from the whole file, so that no row's value depends on the chunk that it came in.
    """

    def __init__(self, table: Table, columns: Sequence[Column], missing: Iterable[str]) -> None:
        names = [column.name for column in columns]
        self.table = table
        self.columns = {
            table.find(column.name, "the models need it", taken=names): column for column in columns
        }
        self.missing = MISSING | set(map(fold, missing))
        self._styles: dict[str, str] = {}
        self._guesses: dict[str, str] = {}
        self._unseen: Counter[str] = Counter()
        self._infinite: Counter[str] = Counter()
        self._example: dict[str, str] = {}

    def survey(self, chunks: Iterable[pd.DataFrame]) -> int:
        """Check every number and date, choose each column's style, and count the rows."""
        clues = {name: _Clues() for name, c in self.columns.items() if c.kind != "category"}
        rows = 0
        for chunk in chunks:
            rows += len(chunk)
            for name, found in clues.items():
                for line, text in self._distinct(chunk[name]):
                    self._examine(name, line, text, found)
        for name, found in clues.items():
            kind = self.columns[name].kind
            peers = (c for other, c in clues.items() if self.columns[other].kind == kind)
            self._styles[name] = self._choose(name, found, {s for c in peers for s in c.styles()})
        return rows

    def encode(self, chunk: pd.DataFrame) -> Array:
        """Return (rows, columns), with NaN for what is missing, infinite or an unseen category."""
        encoded = np.empty((len(chunk), len(self.columns)))
        for place, name in enumerate(self.columns):
            codes, texts = pd.factorize(chunk[name])
            pairs = zip(texts.tolist(), np.bincount(codes).tolist(), strict=True)
            encoded[:, place] = np.array([self._value(name, *pair) for pair in pairs])[codes]
        return encoded

    @property
    def warnings(self) -> list[str]:
        """What `encode` could not take as it was written."""
        unseen = [
            f"Column {name!r}: rows with an unseen category (such as {self._example[name]!r}), "
            f"read as missing: {count:,}."
            for name, count in self._unseen.items()
        ]
        infinite = [
            f"Column {name!r}: infinite values, read as missing: {count:,}."
            for name, count in self._infinite.items()
        ]
        return [*self._guesses.values(), *unseen, *infinite]

    def _distinct(self, texts: pd.Series) -> Iterator[tuple[int, str]]:
        first = texts.drop_duplicates()
        for line, text in zip(first.index.tolist(), first.tolist(), strict=True):
            if (folded := fold(text)) not in self.missing and folded not in INFINITE:
                yield line, text

    def _given(self, kind: str) -> str | None:
        return self.table.options.decimal if kind == "number" else self.table.options.dates

    def _cell(self, name: str, line: int, text: str) -> str:
        return f"{self.table.path}, line {line}: {text[:60]!r} in column {name!r}"

    def _examine(self, name: str, line: int, text: str, found: _Clues) -> None:
        if len(text) < 20 and text.isdecimal() and self.columns[name].kind == "number":
            found.bare |= text != "0"
            return
        column, folded = self.columns[name], fold(text)
        notation, given = NOTATIONS[column.kind], self._given(column.kind)
        styles = [given] if given else notation.styles
        readings = {s: v for s in styles if (v := notation.read(folded, s)) is not None}
        if not readings:
            style = f" under {notation.flag} {given}" if given else ""
            other = ", or use --categorical" if self.table.source.whole else ""
            raise ValueError(
                f"{self._cell(name, line, text)} is not a {column.kind}{style}; correct it, or "
                f"name it with --missing{other}"
            )
        if min(map(abs, readings.values())) > _LARGEST:
            raise ValueError(
                f"{self._cell(name, line, text)} is above the limit of {_LARGEST:.1e}; rescale the "
                "column, or name the value with --missing"
            )
        if column.kind == "date" and SERIAL.fullmatch(folded):
            self._guesses[name] = f"Column {name!r}: read numbers as a spreadsheet's serial dates."
        if len(readings) == 1:
            found.proofs.setdefault(next(iter(readings)), f"{text!r} on line {line}")
        elif len(set(readings.values())) > 1:
            found.doubt = found.doubt or (line, text)
            found.unlikely |= {s for s, value in readings.items() if not column.could_hold(value)}
            if column.kind == "number" and folded.endswith("0"):
                found.padded = "," if "." in folded else "."

    def _choose(self, name: str, found: _Clues, elsewhere: set[str]) -> str:
        """Trust the column's own cells, then the other columns, then the fit, then custom."""
        kind = self.columns[name].kind
        notation = NOTATIONS[kind]
        if len(found.proofs) > 1:
            raise ValueError(
                f"{self.table.path}: column {name!r} writes {kind}s in two ways, "
                f"{' and '.join(found.proofs.values())}; use one"
            )
        if found.proofs or found.doubt is None:
            return next(iter(found.proofs), notation.styles[0])
        line, text = found.doubt
        delimiter = self.table.source.delimiter
        if kind == "number" and delimiter == "," and "." in text and "," not in elsewhere:
            return "."
        for styles in (elsewhere, set(notation.styles) - found.unlikely):
            if len(styles) == 1:
                return next(iter(styles))
        if kind == "number" and (delimiter == "," or (delimiter != ";" and "." in text)):
            self._guesses[name] = (
                f"Column {name!r}: read {text!r} as {notation.read(fold(text), '.'):g}; if that "
                "is wrong, use --decimal ,"
            )
            return "."
        first, second = (f"{notation.flag} {style}" for style in notation.styles)
        raise ValueError(
            f"{self._cell(name, line, text)} is an ambiguous {kind}; add '{first}' or '{second}'"
        )

    def _value(self, name: str, text: str, count: int) -> float:
        column, folded = self.columns[name], fold(text)
        if column.levels and (code := column.codes.get(category(folded))) is not None:
            return code
        if folded in self.missing:
            return np.nan
        if column.kind == "category":
            self._unseen[name] += count
            self._example.setdefault(name, text[:60])
            return np.nan
        if folded in INFINITE:
            self._infinite[name] += count
            return np.nan
        value = NOTATIONS[column.kind].read(folded, self._styles[name])
        if value is None:
            raise ValueError(f"{self.table.path} changed while it was being read; try again")
        return value
