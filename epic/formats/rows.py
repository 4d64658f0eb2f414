"""The headings and rows of a CSV, as a spreadsheet or a person saved it."""

from __future__ import annotations

import csv
import re
from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

from epic.formats.columns import Field, heading_score
from epic.support.errors import SourceError
from epic.support.source import Source

MAX_COLUMNS = 64
MAX_LINES = 262_144
MAX_FIELDS = 500_000
MAX_TITLE_ROWS = 20
MISSING = ("", "-", "n/a", "#n/a", "na", "nan", "null", "none")
"""What people write, in any letter case, in a field that has no value."""
_DELIMITERS = ",;\t|"
_Row = list[Field]


class Subject(NamedTuple):
    """What a table is about: how to tell its row of headings, and the words for what is wrong with it."""

    score: Callable[[_Row], int] = heading_score
    """0 for a row that cannot be the headings."""
    named: str = "the hosts or a tier"
    example: str = "host,leaf,spine"
    row: str = "host"
    if_long: str = "describe a smaller fabric"
    if_wide: str = "remove the columns that name no host or switch"


_FABRIC = Subject()


def read_rows(source: Source, subject: Subject = _FABRIC) -> tuple[_Row, list[_Row]]:
    """The headings, and the rows below them at the same width."""
    lines = source.text.split("\n")
    if len(lines) > MAX_LINES + 1:
        message = f"this table has more lines than the limit of {MAX_LINES}"
        raise SourceError(source.at(MAX_LINES + 1, 1), message, subject.if_long)
    delimiter, start = _find_headings(source, lines, subject)
    if source.text.count(delimiter) + len(lines) > MAX_FIELDS:
        message = f"this table has more fields than the limit of {MAX_FIELDS}"
        raise SourceError(source.at(start + 1, 1), message, subject.if_wide)
    found = _rows(source, lines, delimiter, start)
    headings = next(found)
    labels = [field.text for field in headings]
    rows = []
    for row in found:
        if len(row) > len(headings):
            hint = f"head that column, or put quotes around a value that holds {delimiter!r}"
            raise SourceError(row[len(headings)].span, "this row has more fields than there are headings", hint)
        if [field.text for field in row] != labels:  # Joined exports repeat their headings.
            end = source.at(row[0].span.line, len(row[0].span.text) + 1)
            rows.append(row + [Field("", end)] * (len(headings) - len(row)))
    if not rows:
        hint = f"add a row for each {subject.row}"
        raise SourceError(headings[0].span, "there are no rows below these headings", hint)
    return headings, rows


def _find_headings(source: Source, lines: list[str], subject: Subject) -> tuple[str, int]:
    """The delimiter and line that give the most telling headings, and then the most columns."""
    best, found = (0, 0), None
    filled = (index for index, line in enumerate(lines) if re.search(r"\w", line) and not _is_comment(line))
    for index in islice(filled, MAX_TITLE_ROWS + 1):
        span = source.at(index + 1, 1)
        for delimiter in _DELIMITERS:
            texts = next(csv.reader([lines[index][:10_000]], delimiter=delimiter, skipinitialspace=True))
            row = [Field(text.strip(), span) for text in texts if text.strip()]
            score = subject.score(row), len(row)
            if score[0] and score > best:
                best, found = score, (delimiter, index)
    if found is None:
        hint = f"start with a row such as {subject.example}, separated by commas, semicolons or tabs"
        raise SourceError(source.at(1, 1), f"cannot find a row of headings that names {subject.named}", hint)
    return found


def _is_comment(line: str) -> bool:
    # A lone '#' heads a column of row numbers.
    return line.lstrip().startswith("#") and not re.match(r"\s*#[,;\t|]", line)


def _rows(source: Source, lines: list[str], delimiter: str, start: int) -> Iterator[_Row]:
    """The rows that hold something, without their trailing empty fields."""
    kept = ("\n" if _is_comment(line) else line + "\n" for line in lines[start:])
    reader = csv.reader(kept, delimiter=delimiter, skipinitialspace=True)
    while True:
        number = start + reader.line_num + 1
        try:
            raw = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            raise SourceError(source.at(number, 1), f"this is not valid CSV: {error}", "close every quote") from None
        if raw and raw[-1].count("\n") > reader.line_num + start - number:
            raise SourceError(source.at(number, 1), "a quote in this row is never closed", "close it")
        texts = [text.strip() for text in raw]
        while texts and not texts[-1]:
            texts.pop()
        if len(texts) > MAX_COLUMNS:
            raise SourceError(source.at(number, 1), f"this row has more fields than the limit of {MAX_COLUMNS}")
        row, column = [], 0
        for text in texts:
            column = max(column, lines[number - 1].find(text, column))
            row.append(Field(text, source.at(number, column + 1, len(text))))
            column += len(text) + 1
        if row:
            yield row
