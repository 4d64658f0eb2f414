"""A CSV with a row for each host, and its switch at each tier."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from itertools import pairwise

from epic.formats.columns import Columns, Field, choose_columns, setting_columns
from epic.formats.rows import MISSING, read_rows
from epic.lang.imports.draft import Draft, End, safe_name
from epic.support.errors import SourceError
from epic.support.phrases import mention, some
from epic.support.source import Source


def read_table(source: Source, draft: Draft) -> None:
    headings, rows = read_rows(source)
    settings = setting_columns(headings) if draft.takes_addresses else {}
    columns = choose_columns(headings, rows, settings.values())
    used = [columns.host, *columns.tiers]
    _describe(headings, columns, settings.values(), draft)
    for row in rows:
        for index in used:
            if row[index].text.lower() in MISSING:
                message = f"this row has no {headings[index].text[:80]!r}"
                raise SourceError(row[index].span, message, "fill in every tier, or remove the row")
            safe_name(row[index].text, row[index].span)  # Judged alone, before another name is joined to it.
    titles = [headings[index].text for index in used]
    paths = [[row[index] for index in used] for row in rows]
    _name_by_column(paths, titles, draft)
    for tier in range(len(used) - 2, 0, -1):
        _name_by_parent(paths, tier, titles, draft)

    for tier in range(len(used)):
        first: dict[str, Field] = {}
        for path in paths:
            first.setdefault(path[tier].text, path[tier])
        for field in first.values():
            (draft.add_switch if tier else draft.add_host)(*field)
    linked = set()
    for lower, upper in pairwise(range(len(used))):
        for path, row in zip(paths, rows, strict=True):
            if (pair := (path[lower].text, path[upper].text)) not in linked:
                linked.add(pair)
                draft.add_link(End(*path[lower]), End(*path[upper]), None if lower else _attachment(row, settings))


def _attachment(row: list[Field], settings: dict[str, int]) -> dict[str, Field]:
    given = {name: row[index] for name, index in settings.items() if row[index].text.lower() not in MISSING}
    prefix = given.pop("prefix", None)
    if prefix and "address" in given and "/" not in given["address"].text:
        text, span = given["address"]
        given["address"] = Field(f"{text}/{prefix.text.removeprefix('/')}", span)
    return given


def _describe(headings: list[Field], columns: Columns, settings: Iterable[int], draft: Draft) -> None:
    tiers = ", ".join(mention(headings[index].text) for index in columns.tiers)
    reason = " (ordered by how many switches each has)" if columns.by_count else ""
    draft.assume(
        "columns", f"hosts in {mention(headings[columns.host].text)}; tiers, from the hosts up, in {tiers}{reason}"
    )
    used = (columns.host, *columns.tiers, *settings)
    if unused := [field.text for index, field in enumerate(headings) if field.text and index not in used]:
        draft.assume("columns", f"not used: {some(unused, 12)}")
    draft.assume("links", "one between each pair of neighbours in a row")


def _name_by_column(paths: list[list[Field]], titles: list[str], draft: Draft) -> None:
    """Where switches are only numbered, or two tiers use one name, the heading tells them apart."""
    names = [{path[tier].text for path in paths} for tier in range(1, len(titles))]
    uses = Counter(name for tier in names for name in tier)
    for tier, own in enumerate(names, start=1):
        if all(name.isdigit() for name in own) or any(uses[name] > 1 for name in own):
            title = "_".join("".join(c if c.isalnum() else " " for c in titles[tier][:20].lower()).split())
            before = paths[0][tier].text
            for path in paths:
                text, span = path[tier]
                path[tier] = Field(title + ("" if text.isdigit() and title[-1:].isalpha() else "_") + text, span)
            draft.assume(
                "names", f"{mention(titles[tier])} {mention(before)} is {mention(paths[0][tier].text)}, and so on"
            )


def _name_by_parent(paths: list[list[Field]], tier: int, titles: list[str], draft: Draft) -> None:
    """A name under two parents is two switches, unless the rows of one host show a switch with two uplinks."""
    pairs = {(path[tier].text, path[tier + 1].text) for path in paths}
    if len(pairs) == len({name for name, _ in pairs}):
        return
    triples = {(path[0].text, path[tier].text, path[tier + 1].text) for path in paths}
    lower, upper = mention(titles[tier]), mention(titles[tier + 1])
    if len(triples) > len({triple[:2] for triple in triples}):
        draft.assume("switches", f"a name in {lower} is one switch, linked to each {upper} beside it")
        return
    for path in paths:
        path[tier] = Field(f"{path[tier + 1].text}.{path[tier].text}", path[tier].span)
    example = mention(paths[0][tier].text)
    draft.assume("switches", f"names in {lower} recur under each {upper}, and are separate switches such as {example}")
