"""A bundle in which a switch runs a program of the user's own, which includes the aggregation."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from epic.emit.bundle import INCLUDE_FILE, Bundle, read_if_present
from epic.formats.p4_includes import LIBRARY, find_includes
from epic.ir.entries import ENTRIES_VERSION, SwitchEntries, check_entries
from epic.support.errors import InputError, suggest
from epic.support.files import read_text
from epic.support.stored import MAX_FILE_BYTES, parse_versioned, read_versioned, to_json


def merge(bundle: Bundle, switch: str, program: Path, entries: Path) -> Bundle:
    """The switch gets this program, with the files that it includes, and these entries beside the aggregation's."""
    names = [each.name for each in bundle.plan.fabric.switches]
    if switch not in names:
        raise InputError(f"the fabric has no switch {switch!a}: {suggest(switch, names)}")
    joined = _joined(read_versioned(entries, SwitchEntries, ENTRIES_VERSION), _aggregation_entries(bundle, switch))
    try:
        check_entries(joined)
    except InputError as error:
        raise InputError(f"{entries} cannot join the aggregation's entries: {error}") from None

    def read(path: str) -> str | None:
        return bundle.files.get(f"switch/{path}") if path == INCLUDE_FILE else read_if_present(program.parent / path)

    text = read_text(program, MAX_FILE_BYTES)
    includes = find_includes(text, read)
    if INCLUDE_FILE not in includes:
        raise InputError(f'{program} does not include the bundle\'s aggregation: #include "epic.p4", and keep no copy')
    taken = {f"{name}.p4" for name in names}.union(*(bundle.includes(name) for name in names if name != switch))
    for path, included in includes.items():
        if path in taken and bundle.files[f"switch/{path}"] != included:
            raise InputError(f"{program.parent / path} would replace a switch's own switch/{path}: rename it")
    files = {f"switch/{path}": included for path, included in includes.items()}
    files |= {f"switch/{switch}.p4": text, f"switch/{switch}.entries.json": to_json(joined)}
    return Bundle(bundle.plan, bundle.files | files)


def with_programs_of(source: Bundle, bundle: Bundle) -> Bundle:
    """A bundle for the same fabric, with the P4 of `source`. A merged program brings its own entries along."""
    files = dict(bundle.files)
    for name in (switch.name for switch in source.plan.fabric.switches):
        includes = source.includes(name)
        files[f"switch/{name}.p4"] = source.program(name)
        files |= {f"switch/{path}": text for path, text in includes.items()}
        if INCLUDE_FILE in includes:
            stored, ours = source.entries(name), _aggregation_entries(source, name)
            tables, groups = {entry.table for entry in ours.tables}, {group.id for group in ours.multicast}
            own = replace(
                stored,
                tables=[entry for entry in stored.tables if entry.table not in tables],
                multicast=[group for group in stored.multicast if group.id not in groups],
            )
            files[f"switch/{name}.entries.json"] = to_json(_joined(own, _aggregation_entries(bundle, name)))
    return Bundle(bundle.plan, files)


def _aggregation_entries(bundle: Bundle, switch: str) -> SwitchEntries:
    name = f"switch/{LIBRARY}/{switch}.entries.json"
    if name not in bundle.files:
        advice = "it must be a v1model switch that can aggregate, in a bundle that this release compiled"
        raise InputError(f"the bundle has no include file for {switch!a}: {advice}")
    return parse_versioned(bundle.files[name], SwitchEntries, ENTRIES_VERSION, name)


def _joined(own: SwitchEntries, ours: SwitchEntries) -> SwitchEntries:
    return replace(own, tables=own.tables + ours.tables, multicast=own.multicast + ours.multicast)
