"""Printing a measured figure beside its target."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any, NamedTuple

from epic.tools.bench.sweep import Timing


class Figure(NamedTuple):
    name: str
    value: float
    target: float
    at_most: bool = False

    @property
    def met(self) -> bool:
        return self.value <= self.target if self.at_most else self.value >= self.target


def show(timings: list[Timing]) -> None:
    for timing in timings:
        print(f"{timing.library:6} {timing.bytes:>10} B {timing.seconds * 1e3:10.3f} ms  {timing.algorithm}".rstrip())
        if timing.wrong:
            sys.exit(f"{timing.library} got {timing.wrong} elements wrong")


def save_plot(figure: Any, path: Path) -> None:
    """The same figure always gives the same file, with its words as text."""
    import matplotlib

    with matplotlib.rc_context({"svg.hashsalt": "epicc", "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def conclude(*figures: Figure) -> None:
    """Exits with 1 if a target was missed."""
    for figure in figures:
        target = f"at {'most' if figure.at_most else 'least'} {figure.target:g}"
        print(f"{figure.name}: {figure.value:.3f} ({target}: {'met' if figure.met else 'MISSED'})")
    sys.exit(not all(figure.met for figure in figures))
