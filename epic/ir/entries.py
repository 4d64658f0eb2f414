"""What a control plane installs on one switch. Stored as switch/NAME.entries.json."""

from __future__ import annotations

from dataclasses import dataclass, field
from ipaddress import IPv4Address

ENTRIES_VERSION = 1

Value = int | str
"""A number, an IPv4 address, a MAC address, or in a match an IPv4 prefix."""


@dataclass(frozen=True)
class TableEntry:
    table: str
    match: dict[str, Value]
    action: str
    parameters: dict[str, Value]


@dataclass(frozen=True)
class Replica:
    port: int
    instance: int


@dataclass(frozen=True)
class MulticastGroup:
    id: int
    replicas: list[Replica]


@dataclass(frozen=True)
class SwitchEntries:
    version: int = ENTRIES_VERSION
    tables: list[TableEntry] = field(default_factory=list)
    multicast: list[MulticastGroup] = field(default_factory=list)


def format_mac(mac: int) -> str:
    return mac.to_bytes(6, "big").hex(":")


def numeric(value: Value) -> tuple[int, int | None]:
    """A value as a number, with its prefix length if it has one."""
    if isinstance(value, int):
        return value, None
    if ":" in value:
        return int(value.replace(":", ""), 16), None
    address, _, length = value.partition("/")
    return int(IPv4Address(address)), int(length) if length else None
