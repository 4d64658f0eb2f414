"""A table that the terminal and a page both show."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

ROWS_ON_A_PAGE = 300
_MOST_ROWS, _MOST_LINES, _LINES_ROUND_A_TABLE = 20, 72, 4


class Table(NamedTuple):
    title: str
    headings: tuple[str, ...]
    """One that starts with '>' is of a column of numbers."""
    rows: Sequence[tuple[object, ...]]

    def without_empty_columns(self) -> Table:
        kept = [index for index in range(len(self.headings)) if any(row[index] != "" for row in self.rows)]
        rows = [tuple(row[index] for index in kept) for row in self.rows]
        return Table(self.title, tuple(self.headings[index] for index in kept), rows)


def rows_in_a_terminal(tables: Sequence[Table]) -> int:
    """How many of each table's rows to print, so that they and a summary take under 80 lines."""
    for most in range(_MOST_ROWS, 1, -1):
        if sum(_LINES_ROUND_A_TABLE + min(most, len(table.rows)) for table in tables) <= _MOST_LINES:
            return most
    return 1
