"""Printing: tables and JSON on standard output, progress on a terminal's standard error."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import zip_longest
from typing import Any

import click

from epic.ir.fabric import Fabric
from epic.support.phrases import printable
from epic.support.tables import Table, rows_in_a_terminal

_UNLIMITED_WIDTH = 10_000
_LONG_TABLE_ROWS = 200


def print_json(document: Any) -> None:
    click.echo(json.dumps(document, indent=2))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A heading that starts with '>' is of a column of numbers."""
    from rich.console import Console
    from rich.table import Table as Grid

    rows = list(rows)
    if len(rows) > _LONG_TABLE_ROWS:
        _print_long_table(headings, rows)
        return
    table = Grid(box=None, pad_edge=False)
    for heading in headings:
        table.add_column(heading.lstrip(">"), justify="right" if heading.startswith(">") else "left")
    for row in rows:
        table.add_row(*map(str, row))
    console = Console(
        markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else _UNLIMITED_WIDTH
    )
    with console.capture() as capture:
        console.print(table)
    click.echo("\n".join(line.rstrip() for line in capture.get().splitlines()))


def print_tables(tables: Sequence[Table], shows_all: bool) -> None:
    most = None if shows_all else rows_in_a_terminal(tables)
    for table in tables:
        click.secho(table.title, bold=True)
        print_table(table.headings, table.rows[:most])
        if most and len(table.rows) > most:
            click.echo(f"... and {len(table.rows) - most} more, which --all shows")
        click.echo()


def _print_long_table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Rich takes a millisecond for each row. This looks the same, but wraps nothing."""
    from rich.cells import cell_len

    columns = []
    for heading, *values in zip_longest(headings, *rows, fillvalue=""):
        texts = [str(heading).lstrip(">"), *map(str, values)]
        width = max(map(cell_len, texts))
        gaps = (" " * (width - cell_len(text)) for text in texts)
        is_of_numbers = str(heading).startswith(">")
        columns.append([gap + text if is_of_numbers else text + gap for text, gap in zip(texts, gaps, strict=True)])
    click.echo("\n".join("  ".join(line).rstrip() for line in zip(*columns, strict=True)))


def report_assumptions(fabric: Fabric) -> None:
    for assumption in fabric.assumptions:
        click.echo(f"assumed {printable(assumption)}", err=True)  # A stored plan may have been edited.


def progress(activity: str) -> AbstractContextManager[Any]:
    if not sys.stderr.isatty():
        return nullcontext()
    from rich.console import Console

    return Console(stderr=True).status(activity)


@contextmanager
def progress_bar(activity: str, total: int) -> Iterator[Callable[[], None]]:
    if not sys.stderr.isatty():
        yield lambda: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(activity, total=total)
        yield lambda: bar.advance(task)
