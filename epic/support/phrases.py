"""Counts, lists and other people's text, as messages and reports put them."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from itertools import groupby, islice

_RUNS_NAMED = 8
_MENTIONED = 64


def printable(text: str) -> str:
    """Keeps control characters from the terminal."""
    return "".join(character if character.isprintable() else "?" for character in text)


def name_ranks(ranks: Iterable[int]) -> str:
    """Such as "rank 3", or "ranks 0-2, 4"."""
    ordered = sorted(set(ranks))
    runs = [[rank for _, rank in run] for _, run in groupby(enumerate(ordered), lambda pair: pair[1] - pair[0])]
    shown = runs[:_RUNS_NAMED]
    text = ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 2 else ", ".join(map(str, run)) for run in shown)
    more = len(ordered) - sum(map(len, shown))
    return f"{plural(len(ordered), 'rank')} {text}" + (f" and {more} more" if more else "")


def they(ranks: Iterable[int], one: str, many: str) -> str:
    """The ranks as the subject of a verb."""
    distinct = set(ranks)
    return f"{name_ranks(distinct)} {one if len(distinct) == 1 else many}"


def plural(count: int, noun: str) -> str:
    return noun if count == 1 else f"{noun}s"


def counted(count: int, noun: str) -> str:
    return f"{count} {plural(count, noun)}"


def mention(text: str) -> str:
    """Text from a file, short and with nothing that a terminal, a comment or a page would act on."""
    return re.sub(r"[^\w .:/|+@#()-]|(?<=\.)\.", "?", text[:_MENTIONED]) + ("..." if len(text) > _MENTIONED else "")


def some(items: Collection[str], most: int = 4) -> str:
    rest = len(items) - most
    return ", ".join(map(mention, islice(items, most))) + (f" and {rest} more" if rest > 0 else "")
