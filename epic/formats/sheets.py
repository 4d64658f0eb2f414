"""CSVs of jobs and placements: columns found by their headings, and numbers as people write them."""

from __future__ import annotations

import csv
import logging
import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from epic.formats.columns import Field
from epic.formats.rows import MISSING, Subject, read_rows
from epic.support.errors import SourceError, Span
from epic.support.files import replacing
from epic.support.phrases import plural, some
from epic.support.source import Source

T = TypeVar("T")
Headings = Mapping[str, str]
"""For each column, the headings that it may have, in lower case and without separators; the best first."""

_UNIT = re.compile(r"\s*[(\[]([^()\[\]]*)[)\]]$")
_GROUPED = re.compile(r"[1-9]\d{0,2}([,. '\u2019])\d{3}(?:\1\d{3})*(?:(?!\1)[.,](\d+))?")
_DECIMAL_COMMA = re.compile(r"(0,\d+|[\d.]+,(\d{1,2}|\d{4,}))\s*[a-zA-Z]*")
_FORMULA = re.compile(r"'*[-=+@\t\r]")
"""What a spreadsheet would run. An apostrophe before it keeps it text, and is taken off again when we read it."""
_MAX_NAME = 255
_log = logging.getLogger(__name__)


class Row:
    def __init__(self, fields: dict[str, Field], units: dict[str, str], start: Span, has_commas: bool) -> None:
        """`has_commas` says whether its table has a number with a decimal comma."""
        self.fields, self.units, self.start, self._has_commas = fields, units, start, has_commas

    def __contains__(self, column: str) -> bool:
        return column in self.fields and self.fields[column].text.lower() not in MISSING

    def error(self, column: str, message: str, hint: str = "", notes: tuple[tuple[Span, str], ...] = ()) -> SourceError:
        span = self.fields[column].span if column in self.fields else self.start
        return SourceError(span, f"row {span.line}: {message}", hint, notes)

    def text(self, column: str) -> str:
        text = " ".join(unicodedata.normalize("NFC", self.fields[column].text).split())
        if text.startswith("'") and _FORMULA.match(text):
            text = text[1:]
        if not text:
            raise self.error(column, f"there is no {column}", "fill it in, or remove the row")
        if not text.replace("\N{ZERO WIDTH JOINER}", "").isprintable() or len(text) > _MAX_NAME:
            raise self.error(column, f"this {column} has a control character, or more than {_MAX_NAME} characters")
        return text

    def value(self, column: str, parse: Callable[[str], T]) -> T:
        text = unicodedata.normalize("NFKC", self.text(column))
        if self._has_commas and re.match(r"[1-9]\d{0,2}\.\d{3}(?![\d.,])", text):
            message = f"{column}: {text!r} could be in thousands, since this table has decimal commas"
            raise self.error(column, message, "write numbers without thousands separators")
        # A unit in the heading, as in 'compute (ms)', is that of every bare number below it.
        unit = self.units[column] if re.fullmatch(r"[\d\s.,'eE+-]+", text) else ""
        try:
            return parse(text + unit)
        except ValueError as error:
            raise self.error(column, f"{column}: {error}") from None


def read_sheet(path: Path, headings: Headings, required: Sequence[str], row: str) -> tuple[list[Row], list[str]]:
    """The rows, and the headings that were not used. `row` is what each stands for."""
    known = {word: (column, rank) for column, words in headings.items() for rank, word in enumerate(words.split())}

    def score(fields: list[Field]) -> int:
        return len({known[key][0] for field in fields if (key := _key(field.text)) in known})

    source = Source.read_pasted(path)
    named, example = " or ".join(f"'{each}'" for each in required), ",".join(required)
    subject = Subject(score, named, example, row, "split the file", "remove the columns that are not used")
    titles, rows = read_rows(source, subject)
    found: dict[str, int] = {}
    keys = [_key(title.text) for title in titles]
    for index in sorted((i for i, key in enumerate(keys) if key in known), key=lambda i: known[keys[i]][1]):
        column = known[keys[index]][0]
        first = found.setdefault(column, index)
        if first != index and keys[first] == keys[index]:
            notes = ((titles[first].span, "the other is here"),)
            raise SourceError(titles[index].span, f"two columns hold the {column}", "keep one", notes)
    if missing := [column for column in required if column not in found]:
        raise SourceError(titles[0].span, f"this table has no column '{missing[0]}'", f"it needs at least {example}")
    units = {column: unit[1] if (unit := _UNIT.search(titles[i].text)) else "" for column, i in found.items()}
    unused = [title.text for index, title in enumerate(titles) if title.text and index not in found.values()]
    has_commas = any(_DECIMAL_COMMA.fullmatch(fields[index].text) for fields in rows for index in found.values())
    table = [Row({column: row[i] for column, i in found.items()}, units, row[0].span, has_commas) for row in rows]
    return table, unused


def gaps(rows: Sequence[Row], defaults: Mapping[str, str]) -> Iterator[str]:
    """Notes on the rows that have no value, or one such as n/a, in a column that the table has."""
    for column, default in defaults.items():
        lines = [str(row.start.line) for row in rows if column in row.fields and column not in row]
        if lines:
            yield f"{column} has no value in {plural(len(lines), 'row')} {some(lines)}, and is taken as {default}"


def warn_of_gaps(rows: Sequence[Row], defaults: Mapping[str, str]) -> None:
    for note in gaps(rows, defaults):
        _log.warning("%s: %s", rows[0].start.file, note)


def _key(heading: str) -> str:
    return re.sub(r"[\W_]", "", _UNIT.sub("", heading[:80]).lower())


def quantity(text: str, units: Mapping[str, float]) -> float:
    """A number that is not negative, times the unit that follows it."""
    match = re.fullmatch(r"\+?([\d.,][\d.,'\u2019 ]*?)(e[-+]?\d+)?\s*([^\W\d]*)", text.lower())
    if not match or match[3] not in units:
        known = ", ".join(unit for unit in units if unit)
        in_units = f", with no unit or in {known}" if known else ""
        raise ValueError(f"{text[:40]!r} is not a number of 0 or more{in_units}")
    digits = match[1].strip()
    if (grouped := _GROUPED.fullmatch(digits)) and not re.fullmatch(r"\d+\.\d+", digits):
        if re.fullmatch(r"\d+,\d+", digits):
            plain, decimal = digits.replace(",", ""), digits.replace(",", ".")
            raise ValueError(f"{text!r} could be {plain} or {decimal}: write one of those")
        digits = digits.replace(grouped[1], "")
    try:
        number = float(digits.replace(",", ".") + (match[2] or "")) * units[match[3]]
    except ValueError:
        raise ValueError(f"{text[:40]!r} is not a number") from None
    if not math.isfinite(number) or number > 1e18:
        raise ValueError(f"{text[:40]!r} is too large")
    return number


def count(text: str, least: int = 1, most: int = 1 << 20) -> int:
    if re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", text):
        raise ValueError(f"{text!r} could be a fraction or in thousands: write it without a separator")
    number = quantity(text, {"": 1})
    if number % 1 or not least <= number <= most:
        raise ValueError(f"{text[:40]!r} is not a whole number from {least} to {most}")
    return int(number)


def write_sheet(path: Path, headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with replacing(path) as scratch, scratch.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, lineterminator="\n").writerows(map(_as_text, row) for row in (headings, *rows))


def _as_text(value: object) -> object:
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value
