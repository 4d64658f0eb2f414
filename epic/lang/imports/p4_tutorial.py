"""The `topology.json` of the P4 tutorials: hosts, switches, and links as [a, b, latency, bandwidth]."""

from __future__ import annotations

import re
from collections import Counter
from typing import Any

from epic.formats.columns import Field
from epic.formats.document import Item
from epic.ir import units
from epic.lang.hostlist import MAX_WRITTEN_NAME
from epic.lang.imports.draft import Draft, End
from epic.lang.imports.host_commands import HostCommands
from epic.lang.properties import WIRE_READERS
from epic.support.errors import SourceError
from epic.support.phrases import mention

_SHAPE = "a topology.json has 'hosts', 'switches' and 'links'"
_BARE_NUMBER = re.compile(r"[-+0-9.eE]+")


def read_p4_tutorial(document: Item, draft: Draft) -> None:
    hosts, switches, links = (document.require(key, _SHAPE) for key in ("hosts", "switches", "links"))
    for switch in _names(switches):
        draft.add_switch(switch.text("the name of a switch"), switch.span)
    for host in _names(hosts):
        draft.add_host(host.text("the name of a host"), host.span)
    taken: dict[tuple[str, int], End] = {}
    unlinked = _host_settings(hosts) if draft.takes_addresses else {}
    gateway_macs: dict[str, dict[str, Field]] = {}
    for link in links.elements("links"):
        parts = link.elements("two nodes, then perhaps a latency and a bandwidth")
        if not 2 <= len(parts) <= 4:
            hint = 'write ["h1", "s1-p1"] or ["h1", "s1-p1", "1ms", 100]'
            raise SourceError(link.span, "a link has 2 to 4 elements", hint)
        ends = [_end(part, draft) for part in parts[:2]]
        for end in ends:
            if end.port is not None and (first := taken.setdefault((end.node, end.port), end)) is not end:
                notes = ((first.span, "first used here"),)
                raise SourceError(end.span, "this port has two links", "use another", notes)
        given = None
        for near, far in (ends, ends[::-1]):
            if near.node in unlinked:
                given, gateway_mac = unlinked.pop(near.node)
                if gateway_mac:
                    gateway_macs.setdefault(far.node, {})[gateway_mac.text.lower()] = gateway_mac
        draft.add_link(ends[0], ends[1], given, **_wire(*parts[2:]))
    _name_switch_macs(gateway_macs, draft)
    if not draft.takes_addresses:
        draft.assume("addresses", "the compiler assigns its own; --addresses takes those in the file")


def _host_settings(hosts: Item) -> dict[str, tuple[dict[str, Field], Field | None]]:
    """For each host's first link, and the MAC that the host expects of its gateway."""
    found = {}
    for name, settings in hosts.pairs("from names to settings") if isinstance(hosts.value, dict) else ():
        commands = HostCommands(settings.get("commands").elements("commands"))
        given = commands.settings("eth0", settings.fields(address="ip", mac="mac"))
        found[name.text("a name")] = (
            given,
            commands.neighbours.get(given["gateway"].text) if "gateway" in given else None,
        )
    return found


def _name_switch_macs(expected: dict[str, dict[str, Field]], draft: Draft) -> None:
    """A switch of ours has one MAC, and no other has the same."""
    uses = Counter(mac for macs in expected.values() for mac in macs)
    for switch, macs in expected.items():
        if len(macs) == 1 and uses[min(macs)] == 1 and not draft.is_host(switch):
            draft.address_switch(switch, {"mac": macs[min(macs)]})
        else:
            draft.assume("addresses", f"{mention(switch)} has no one MAC of its own, so its hosts must ask by ARP")


def _names(nodes: Item) -> list[Item]:
    """Older exercises list their hosts; newer ones map each to its settings."""
    if isinstance(nodes.value, list):
        return nodes.value
    # The order of a JSON object's keys means nothing, and tools change it.
    return sorted((key for key, _ in nodes.pairs("from names to settings")), key=_natural_order)


def _natural_order(name: Item) -> tuple[str, str]:
    text = name.text("a name")[:MAX_WRITTEN_NAME]
    return re.sub(r"[0-9]+", lambda number: number[0].zfill(20), text), text


def _end(item: Item, draft: Draft) -> End:
    text = item.text('a node, such as "h1" or "s1-p2"')
    match = re.fullmatch(r"(.+)-[pP]([0-9]{1,9})", text)
    return End(match[1], item.span, int(match[2])) if match and text not in draft else End(text, item.span)


def _wire(latency: Item | None = None, bandwidth: Item | None = None) -> dict[str, Any]:
    """As in the tutorials, a bare latency is in ms and a bare bandwidth in Mbit/s."""
    wire = {}
    if latency:
        wire["delay"] = latency.read("latency", lambda text: WIRE_READERS["delay"](_with_unit(text, "ms")))
    if bandwidth:
        wire["rate"] = bandwidth.read("bandwidth", lambda text: units.parse_rate(_with_unit(text, "Mbps")))
    return wire


def _with_unit(text: str, unit: str) -> str:
    return text + unit if _BARE_NUMBER.fullmatch(text) else text
