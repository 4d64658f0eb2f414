"""What P4Runtime demands of entries, whatever the program. Stored ones are held to it on every kind of switch."""

from __future__ import annotations

from epic.ir.entries import SwitchEntries, Value, fitted
from epic.support.errors import InputError

_WIDEST, _ADDRESS_BITS = 4096, 32


def check_entries(entries: SwitchEntries) -> None:
    matches = set()
    for entry in entries.tables:
        match = entry.table, frozenset((key, *_matched(key, value)) for key, value in entry.match.items())
        if match in matches:
            raise InputError(f"'{entry.table}' has two entries for {entry.match}")
        matches.add(match)
        for name, value in entry.parameters.items():
            if fitted(value, _WIDEST, name)[1] is not None:
                raise InputError(f"the parameter '{name}' of '{entry.table}' cannot be a prefix, as {value} is")
    groups = set()
    for group in entries.multicast:
        identifier, replicas = group.checked()
        if identifier == 0:
            raise InputError("multicast groups are numbered from 1")
        if identifier in groups or len(set(replicas)) < len(replicas):
            raise InputError(f"multicast group {identifier}, or one of its replicas, is given twice")
        groups.add(identifier)


def _matched(key: str, value: Value) -> tuple[int, int]:
    """The number, and how many of its low bits do not count."""
    number, prefix = fitted(value, _WIDEST, key)
    free = 0 if prefix is None else _ADDRESS_BITS - prefix
    if free < 0 or number % (1 << free):
        raise InputError(f"{value} is not a prefix: its length must be at most 32, and the bits beyond it 0")
    return number, free
