"""What a control plane installs on one switch. Stored as switch/NAME.entries.json."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from ipaddress import IPv4Address
from typing import NamedTuple

from msgspec import UNSET, UnsetType

from epic.support.errors import InputError

ENTRIES_VERSION = 1

Value = int | str
"""A number, an IPv4 address, a MAC address, or in a match an IPv4 prefix or `VALUE&&&MASK`."""
_MASKED = "&&&"
_WIDEST, _ADDRESS_BITS = 4096, 32


@dataclass(frozen=True)
class TableEntry:
    table: str
    match: dict[str, Value]
    action: str
    parameters: dict[str, Value]
    priority: int | UnsetType = UNSET
    """In a table with a ternary key, the highest wins."""

    def matched(self, key: str, kind: str, width: int) -> tuple[int, int]:
        """The value and the mask of a key that is exact, lpm or ternary."""
        written, ones = self.match[key], (1 << width) - 1
        if kind == "ternary" and isinstance(written, str) and _MASKED in written:
            return _masked(key, written, width)
        value, prefix = fitted(written, width, key)
        if kind not in ("exact", "lpm", "ternary") or (kind == "exact" and prefix not in (None, width)):
            raise InputError(f"the {kind} key '{key}' of '{self.table}' cannot match {written}")
        return value, ones if prefix is None else ones ^ ones >> prefix

    def checked_priority(self, is_ternary: bool) -> int:
        priority = self.priority or 0
        if is_ternary and not 0 < priority < 1 << 31:
            raise InputError(f"'{self.table}' has a ternary key, so each of its entries needs a priority from 1")
        if priority and not is_ternary:
            raise InputError(f"'{self.table}' has no ternary key, so its entries take no priority")
        return priority

    def number(self, name: str) -> int:
        """A key or a parameter, or 0 if it has none of that name."""
        return fitted((self.match | self.parameters).get(name, 0), 64, name)[0]

    def require_names(self, keys: Iterable[str], parameters: Iterable[str]) -> None:
        if self.match.keys() != set(keys) or self.parameters.keys() != set(parameters):
            raise InputError(f"an entry of '{self.table}' does not have the keys and parameters of the P4 program")


@dataclass(frozen=True)
class Replica:
    port: int
    instance: int


@dataclass(frozen=True)
class MulticastGroup:
    id: int
    replicas: list[Replica]

    def checked(self) -> tuple[int, list[tuple[int, int]]]:
        """The id, and each replica's port and instance."""
        pairs = [(fitted(each.port, 9, "port")[0], fitted(each.instance, 16, "instance")[0]) for each in self.replicas]
        return fitted(self.id, 16, "multicast group")[0], pairs


@dataclass(frozen=True)
class PortBinding:
    """A port of the plan, on a switch whose program numbers its ports otherwise."""

    number: int
    device_port: int
    label: str
    """On the front panel: the cage, a slash and the channel."""
    gbps: int


class Exit(NamedTuple):
    """How a switch sends on one edge of a tree."""

    peer_address: int
    source_port: int
    port: int


@dataclass(frozen=True)
class SwitchEntries:
    version: int = ENTRIES_VERSION
    tables: list[TableEntry] = field(default_factory=list)
    multicast: list[MulticastGroup] = field(default_factory=list)
    ports: list[PortBinding] = field(default_factory=list)
    recirculation: list[int] = field(default_factory=list)
    """Device ports that hand what they send back to ingress."""
    loopback: list[PortBinding] = field(default_factory=list)
    """Spare ports of the front panel that do the same."""
    value_sets: dict[str, list[int]] = field(default_factory=dict)
    """The members of the parser's value sets."""

    def of_table(self, table: str) -> list[TableEntry]:
        return [entry for entry in self.tables if matching_names(table, [entry.table])]

    def without_routes(self, prefixes: Collection[str]) -> list[TableEntry]:
        routes = [entry for entry in self.of_table("routing.routes") if entry.match.get("destination") in prefixes]
        return [entry for entry in self.tables if entry not in routes]

    def exits(self, ports: Mapping[int, int]) -> dict[int, Exit]:
        """By edge, given the port of each."""
        edges = {entry.number("edge"): entry for entry in self.of_table("translation.edges")}
        return {n: Exit(each.number("peer"), each.number("source_port"), ports.get(n, 0)) for n, each in edges.items()}


def matching_names(name: str, known: Iterable[str]) -> list[str]:
    """Entries leave out the controls around a name."""
    return [full for full in known if f".{full}".endswith(f".{name}")]


def format_mac(mac: int) -> str:
    return mac.to_bytes(6, "big").hex(":")


def fitted(value: Value, width: int, name: str) -> tuple[int, int | None]:
    """A value as a number of so many bits, with its prefix length if it has one."""
    try:
        number, prefix = _numeric(value)
    except ValueError as error:
        raise InputError(f"'{name}' has a bad value: {error}") from None
    if not 0 <= number < 1 << width or not 0 <= (prefix or 0) <= width:
        raise InputError(f"{value} does not fit the {width} bits of '{name}'")
    return number, prefix


def _numeric(value: Value) -> tuple[int, int | None]:
    if isinstance(value, int):
        return value, None
    if ":" in value:
        return int(value.replace(":", ""), 16), None
    if "." not in value:
        return int(value, 0), None
    address, _, length = value.partition("/")
    return int(IPv4Address(address)), int(length) if length else None


def _masked(key: str, written: str, width: int) -> tuple[int, int]:
    halves = (half.strip() for half in written.split(_MASKED, 1))
    (value, prefix), (mask, mask_prefix) = (fitted(half, width, key) for half in halves)
    if value & ~mask or (prefix, mask_prefix) != (None, None):
        raise InputError(f"{written} is not a value and a mask: the value may have no bits beyond the mask")
    return value, mask


def check_entries(entries: SwitchEntries) -> None:
    """What P4Runtime demands, whatever the program. Stored entries are held to it on every kind of switch."""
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
    """The number, and which of its bits do not count."""
    if isinstance(value, str) and _MASKED in value:
        number, mask = _masked(key, value, _WIDEST)
        return number, ~mask
    number, prefix = fitted(value, _WIDEST, key)
    free = 0 if prefix is None else _ADDRESS_BITS - prefix
    if free < 0 or number % (1 << free):
        raise InputError(f"{value} is not a prefix: its length must be at most 32, and the bits beyond it 0")
    return number, (1 << free) - 1
