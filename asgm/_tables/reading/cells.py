"""What the text of one cell means: a missing value, a number, a date or a category."""

import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime

import dateutil.parser

MISSING = frozenset(
    {"", "na", "n/a", "n.a.", "<na>", "nan", "-nan", "nat", "null", "(null)", "none", "nil"}
    | {"missing", "(blank)", "-", "--", "---", "?", ".", "\\n"}
    | {"#n/a", "#na", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}
)
INFINITE = frozenset(sign + word for sign in ("", "+", "-") for word in ("inf", "infinity", "∞"))

_PLAIN = str.maketrans("\u2018\u2019\u201c\u201d\u2212\u2013\u2014", "''\"\"---", "\0\u200b\ufeff")
_ENDING = re.compile(r"(-?\d+)[.,]00?|(.*\w)\.")
SERIAL = re.compile(r"[1-7]\d{4}(\.\d+)?")  # a spreadsheet's count of days, 1927 to 2119
_CURRENCY = re.compile(r" ?[$€£¥₹] ?")
_NUMBER = {
    decimal: re.compile(
        rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}([{group} '])(?:\d{{3}}\1)*\d{{3}}"
        rf"|[1-9]\d?(?:[{group}]\d\d)+[{group}]\d{{3}})(?:[{decimal}]\d*)?|[{decimal}]\d+)"
        r"(?:e[+-]?\d+)?"
    )
    for decimal, group in (".,", ",.")
}
_DATE = re.compile(r"(\d{1,4})([-/.])(\d{1,2})\2(\d{1,4})(?:(?:t|,? )(\d{1,2}:\d\d.{0,24}))?")
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_NAMED_DATE = re.compile(
    rf"(?:\d{{1,2}}[ -]{_MONTH}|{_MONTH} \d{{1,2}}),?[ -](?:\d\d){{1,2}}(?:,? \d+:\d\d.{{0,24}})?"
)


def tidy(text: str) -> str:
    """Return a name or category as we show it: composed accents and no spaces around it."""
    return unicodedata.normalize("NFC", text).strip().strip("\0\ufeff")


def fold(text: str) -> str:
    """Return what two spellings of one value share, whatever their case, spacing or width."""
    if not text.isascii() or "\0" in text:
        text = unicodedata.normalize("NFKC", text).translate(_PLAIN)
    return " ".join(text.casefold().split())


def category(folded: str) -> str:
    """Return what two spellings of a category share: also 1.0 is 1, and "Ltd." is "Ltd"."""
    match = _ENDING.fullmatch(folded)
    return (match[1] or match[2]) if match else folded


def number(text: str, decimal: str) -> float | None:
    """Read folded text as a number with this decimal mark, or return None."""
    scale = 1
    if not _NUMBER[decimal].fullmatch(text):
        text = _CURRENCY.sub("", text, count=1)
        if text.startswith("(") and text.endswith(")"):
            text = "-" + text[1:-1]
        elif text.endswith("-"):
            text = "-" + text[:-1]
        if text.endswith("%"):
            text, scale = text[:-1].rstrip(), 100
        if not _NUMBER[decimal].fullmatch(text):
            return None
    for group in " '" + ("," if decimal == "." else "."):
        text = text.replace(group, "")
    return float(text.replace(",", ".")) / scale


def date(text: str, order: str) -> float | None:
    """Read folded text as days since 1970 in UTC, or return None.

    Args:
        text: A date, with or without a time.
        order: ``"dmy"`` or ``"mdy"``, for dates such as 01/02/2024. Dots mean the day is first.
    """
    if SERIAL.fullmatch(text):
        return float(text) - 25_569
    try:
        if match := _DATE.fullmatch(text):
            day, mark, month, year, time = match.groups()
            if len(day) == 4:
                day, year = year, day
            elif order == "mdy" and mark != ".":
                day, month = month, day
            if len(year) == 2 and mark != ".":  # 1.2.10 is more often a version than a date
                year = ("19" if year >= "69" else "20") + year
            if len(year) != 4:
                return None
            moment = datetime(int(year), int(month), int(day))
            if time:
                moment = _clock(moment, time.upper())
        elif _NAMED_DATE.fullmatch(text):
            moment = dateutil.parser.parse(text.upper(), dayfirst=True)
        else:
            return None
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() / 86_400
    except (ValueError, OverflowError):
        return None


def _clock(day: datetime, time: str) -> datetime:
    try:
        return datetime.fromisoformat(f"{day.date()}T{time}")
    except ValueError:  # 9:30, 2:15 PM
        return dateutil.parser.parse(time, default=day)


@dataclass(frozen=True)
class Notation:
    """A kind of value that people write in two styles, and the flag that chooses between them."""

    read: Callable[[str, str], float | None]
    styles: tuple[str, str]
    flag: str


NOTATIONS = {
    "number": Notation(number, (".", ","), "--decimal"),
    "date": Notation(date, ("dmy", "mdy"), "--dates"),
}
