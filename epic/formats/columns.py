"""Which column of a table holds the hosts, and which each tier of switches."""

from __future__ import annotations

import re
from collections.abc import Container
from typing import NamedTuple

from epic.support.errors import SourceError, Span

MAX_TIERS = 8

_HOSTS = ("host", "node", "server", "machine", "worker", "name", "ip", "address", "hostip", "ipaddress")
"""The best first."""
_TIERS = (
    "tor topofrack leaf asw access edge switch",
    "agg aggr aggregation psw distribution",
    "spine",
    "superspine",
    "core dsw",
)
_LEVELS = {word: level for level, words in enumerate(_TIERS) for word in words.split()}
_PLACES = {"rack": 0, "pod": 1}
"""These stand for a switch only where no column names one."""
_SETTINGS = {
    "address": "ip address hostip ipaddress ipv4 ipv4address cidr",
    "prefix": "prefix prefixlength prefixlen netmask mask subnetmask",
    "gateway": "gateway gw defaultgateway",
    "mac": "mac macaddress hwaddr",
    "vlan": "vlan",
}
_NUMBERED = re.compile(r"(?:tier|level|layer|switch|sw|l|t)([0-9]{1,3})")


class Field(NamedTuple):
    text: str
    span: Span


class Columns(NamedTuple):
    host: int
    tiers: list[int]
    """From the hosts up."""
    by_count: bool
    """Whether the data, and not the headings, settled their order."""


def _key(heading: str) -> str:
    """'ToR switch', 'tor_name' and 'ToR (name)' are all 'tor'."""
    word = re.sub(r"[\W_]", "", heading[:80].lower())
    return re.sub(r"(?<=.)(switch|sw)?(name|id)?$", "", word) if word not in _LEVELS else word


def _level(key: str) -> int | None:
    """'tor1' and 'torb' are at the level of 'tor', but 'switch1' is a numbered tier."""
    if key not in _LEVELS and not _NUMBERED.match(key):
        key = re.sub(r"[0-9ab]$", "", key)
    return _LEVELS.get(key)


def heading_score(row: list[Field]) -> int:
    """2 for a row with headings of both hosts and switches, 1 for either, 0 for neither."""
    keys = [_key(field.text) for field in row if field.text]
    has_host = any(key in _HOSTS for key in keys)
    has_tier = any(key in _LEVELS or key in _PLACES or (has_host and _NUMBERED.fullmatch(key)) for key in keys)
    return sum((has_host, has_tier)) if len(keys) > 1 else 0


def setting_columns(headings: list[Field]) -> dict[str, int]:
    """Those that give a host's address, prefix, gateway, MAC or VLAN."""
    found: dict[str, int] = {}
    for index, heading in enumerate(headings):
        for name, words in _SETTINGS.items():
            if _key(heading.text) in words.split() and found.setdefault(name, index) != index:
                notes = ((headings[found[name]].span, "the other is here"),)
                raise SourceError(heading.span, f"two columns give the {name}", "keep one", notes)
    return found


def choose_columns(headings: list[Field], rows: list[list[Field]], settings: Container[int] = ()) -> Columns:
    """The columns of `settings` are no tiers, though one of addresses may name the hosts."""
    distinct = [len({row[index].text for row in rows} - {""}) for index in range(len(headings))]
    keys = {index: _key(field.text) for index, field in enumerate(headings) if field.text and distinct[index]}
    keys = {index: key for index, key in keys.items() if index not in settings or key in _HOSTS}
    named = _named_tiers(headings, keys)
    numbered = {index: int(match[1]) for index, key in keys.items() if (match := _NUMBERED.fullmatch(key))}
    others = [index for index in keys if index not in named and index not in numbered]
    hosts = sorted((index for index in others if keys[index] in _HOSTS), key=lambda index: _HOSTS.index(keys[index]))
    if not others or len(keys) < 2:
        hint = "fill in a column 'host', and one for each tier, such as 'leaf' and 'spine'"
        raise SourceError(headings[0].span, "this table needs a column of hosts and one of switches", hint)
    host = hosts[0] if hosts else max(others, key=distinct.__getitem__)
    if named and not numbered:
        return Columns(host, named, False)
    # People number tiers from either end, so order them by size: a tree has fewer switches higher up.
    tiers = [*named, *sorted(numbered, key=numbered.__getitem__)] or [
        each for each in others if each not in (host, *hosts)
    ]
    if not 1 <= len(tiers) <= MAX_TIERS:
        message = f"{len(tiers)} columns could be tiers, and there must be 1 to {MAX_TIERS}"
        raise SourceError(headings[0].span, message, "head the tiers 'leaf', 'spine' and 'core'")
    return Columns(host, sorted(tiers, key=lambda index: -distinct[index]), len(tiers) > 1)


def _named_tiers(headings: list[Field], keys: dict[int, str]) -> list[int]:
    levels: dict[int, int] = {}
    for index, key in keys.items():
        level = _level(key)
        if level is not None and levels.setdefault(level, index) != index:
            notes = ((headings[levels[level]].span, "the other is here"),)
            hint = "keep one; for a second link, repeat the host on another row"
            raise SourceError(headings[index].span, "two columns name the same tier", hint, notes)
    if not any(map(_NUMBERED.fullmatch, keys.values())):
        for index, key in keys.items():
            if key in _PLACES and not (key == "pod" and _LEVELS["spine"] in levels):
                levels.setdefault(_PLACES[key], index)
    return [levels[level] for level in sorted(levels)]
