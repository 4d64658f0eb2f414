"""The errors that users see. Anything else that escapes is a bug."""

from __future__ import annotations

import difflib
from collections.abc import Iterable
from dataclasses import dataclass, field


class EpicError(Exception):
    """Base of every error that this package raises on purpose."""

    exit_status = 2


class InputError(EpicError):
    """A file or an argument cannot be used."""


class ToolError(EpicError):
    """A program, module or privilege is missing, or a tool failed."""


class CollectiveError(EpicError):
    """A collective did not complete."""

    exit_status = 1


@dataclass(frozen=True)
class Span:
    """A stretch of one line of a source file. Lines and columns count from 1."""

    file: str
    line: int
    column: int
    width: int = 1
    text: str = field(default="", repr=False)

    def quote(self, label: str, message: str) -> str:
        start = max(0, self.column - 100)
        shown = "".join(c if c.isprintable() or c == "\t" else " " for c in self.text[start : start + 200])
        # Tabs are kept so that the caret lines up whatever their width.
        indent = "".join(c if c == "\t" else " " for c in shown[: self.column - 1 - start])
        carets = "^" * max(1, min(self.width, len(shown) - len(indent)))
        return f"{self.file}:{self.line}:{self.column}: {label}: {message}\n    {shown}\n    {indent}{carets}"


class SourceError(InputError):
    """A mistake at a known place in a source file."""

    span: Span
    message: str
    hint: str

    def __init__(self, span: Span, message: str, hint: str = "", notes: tuple[tuple[Span, str], ...] = ()) -> None:
        super().__init__(span, message, hint, notes)
        self.span, self.message, self.hint, self.notes = span, message, hint, notes

    def __str__(self) -> str:
        parts = [self.span.quote("error", self.message)]
        parts += [span.quote("note", note) for span, note in self.notes]
        if self.hint:
            parts.append(f"help: {self.hint}")
        return "\n".join(parts)


def suggest(word: str, known: Iterable[str]) -> str:
    """A hint for a word that is not among the known ones."""
    by_lower = {name.lower(): name for name in known}
    close = difflib.get_close_matches(word.lower(), by_lower, n=1)
    if close:
        return f"did you mean '{by_lower[close[0]]}'?"
    names = list(by_lower.values())
    if not names:
        return "declare it first"
    return "choose from " + ", ".join(names[:12]) + (", ..." if len(names) > 12 else "")
