"""The table inside a file: its header and its rows, without what people put around them."""

import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import pandas as pd

from asgm._names import suggest
from asgm._tables.reading import limits
from asgm._tables.reading.cells import fold, tidy
from asgm._tables.reading.formats import Source

_UNIT = re.compile(r"-?|[\[(]\D*[\])]")
_TOTAL = re.compile(r"(grand )?totals?:?|sum:?")


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """What the user has said about a file; None leaves it to be worked out."""

    encoding: str | None = None
    sheet: str | None = None
    decimal: str | None = None
    dates: str | None = None
    missing: Sequence[str] = ()


class Table:
    """A table that can be read many times, in chunks.

    Attributes:
        names: The columns. One without a name is called ``column 3``, after its place.
    """

    def __init__(self, path: Path, options: ReadOptions, *, whole: bool = False) -> None:
        """Find the header. `whole` applies the limits for a table that is held in memory."""
        self.path, self.options = path, options
        self.source = Source(path, options.encoding, options.sheet, whole)
        with closing(self.source.records()) as records:
            head = list(islice((record for record in records if _filled(record[1])), 50))
        if not head:
            raise ValueError(f"{path} is empty; it needs a header and some rows")
        start = 0 if self.source.format == "parquet" else _find_header([row for _, row in head])
        self._header_line, header = head[start]
        if start:
            self._note(f"The header is on line {self._header_line}; what is above it was skipped.")
        if len(header) > limits.COLUMNS:
            raise ValueError(
                f"{path} has {len(header):,} columns, above the limit of {limits.COLUMNS:,}; "
                "remove those that you do not need"
            )
        self._named = max(place for place, name in enumerate(header, 1) if name.strip())
        self.names = [tidy(name) or f"column {place}" for place, name in enumerate(header, 1)]
        self._places: dict[str, int] = {}
        for place, name in enumerate(self.names):
            if (first := self._places.setdefault(fold(name), place)) != place:
                raise ValueError(
                    f"{path}, line {self._header_line}: duplicate header {name!r} in columns "
                    f"{first + 1} and {place + 1}; rename one"
                )

    @property
    def notes(self) -> list[str]:
        """What was chosen or skipped, complete once the rows have been read."""
        return list(dict.fromkeys(self.source.notes))

    def find(self, name: str, role: str, *, taken: Sequence[str] = ()) -> str:
        """Return this table's spelling of a column's name.

        Args:
            name: The name, in any case, with spaces or underscores.
            role: What the column is for, as the error says it.
            taken: Names that are not offered as the nearest one.
        """
        if fold(name) in self._places:
            return self.names[self._places[fold(name)]]
        used = set(map(fold, taken))
        free = [other for other in self.names if fold(other) not in used]
        alike = [other for other in free if _bare(other) == _bare(name)]
        if len(alike) == 1:
            return alike[0]
        shown = ", ".join(repr(other[:40]) for other in self.names[:8])
        hint = f"its header has {shown}" + (", ..." if len(self.names) > 8 else "")
        hint = suggest(name, free, "did you mean {!r}?") or hint
        raise ValueError(f"{self.path} has no column {name!r} ({role}); {hint}")

    def chunks(self, rows: int = 2000) -> Iterator[pd.DataFrame]:
        """Yield the rows as text, indexed by their line in the file."""
        stream = self._rows()
        while chunk := dict(islice(stream, max(1, min(rows, 500_000 // len(self.names))))):
            yield pd.DataFrame(list(chunk.values()), list(chunk), self.names, dtype="str")

    def load(self) -> pd.DataFrame:
        """Return all of the rows as text."""
        chunks, cells = [], 0
        for chunk in self.chunks():
            chunks.append(chunk)
            if (cells := cells + chunk.size) > limits.FIT_CELLS:
                raise ValueError(
                    f"{self.path} has more than the limit of {limits.FIT_CELLS:,} cells for "
                    "fitting; fit on a sample of its rows, then explain all of them"
                )
        return pd.concat(chunks)

    def _note(self, text: str) -> None:
        self.source.notes.append(text)

    def _rows(self) -> Iterator[tuple[int, list[str]]]:
        """Yield the data, one row late: only the last can be a row of totals."""
        held, empty, total_is_a_value = None, 0, False
        spreadsheet = self.source.format != "parquet"
        for line, row in self.source.records():
            if line <= self._header_line or (len(row) == 1 and row[0].strip() == "```"):
                continue
            if spreadsheet and not any(map(str.strip, row)):
                empty += 1
                continue
            row = self._square(line, row)
            if held:
                total_is_a_value |= _says_total(held[1])
                yield held
            elif spreadsheet and len(row) > 1 and all(_UNIT.fullmatch(c.strip()) for c in row):
                self._note(f"Skipped line {line}, which holds units and no values.")
                continue
            held = line, row
        if held is None:
            raise ValueError(f"{self.path} has a header but no rows; export it again")
        line, row = held
        if spreadsheet and _says_total(row) and _filled(row) < self._named and not total_is_a_value:
            self._note(f"Skipped line {line}, a row of totals.")
        else:
            yield held
        if empty:
            self._note(f"Skipped empty rows: {empty:,}.")

    def _square(self, line: int, row: list[str]) -> list[str]:
        width = len(self.names)
        if len(row) == width:
            return row
        short = len(row) < self._named and self.source.format == "text"
        if short or _filled(row[width:]):
            raise ValueError(
                f"{self.path}, line {line}: {len(row)} fields, but the header has {width}; "
                "complete the row, or put quotes around a field that holds the separator"
            )
        return row[:width] + [""] * (width - len(row))


def _filled(row: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _bare(name: str) -> str:
    return re.sub(r"[ _-]", "", fold(name))


def _says_total(row: list[str]) -> bool:
    return bool(_TOTAL.fullmatch(row[0].strip().lower()))


def _find_header(rows: list[list[str]]) -> int:
    """Find the first row that is about as full as the data: titles and group names are not."""
    usual = sorted(map(_filled, rows))[3 * len(rows) // 4]
    for place, row in enumerate(rows):
        unnamed_index = not row[0].strip()
        comment = row[0].startswith(("#", "sep=", "```")) and _filled(row) < usual
        if _filled(row) + unnamed_index >= 0.75 * usual and not comment:
            return place
    return 0
