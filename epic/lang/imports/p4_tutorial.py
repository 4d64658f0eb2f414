"""The `topology.json` of the P4 tutorials: hosts, switches, and links as [a, b, latency, bandwidth]."""

from __future__ import annotations

import re
from typing import Any

from epic.formats.document import Item
from epic.ir import units
from epic.lang.fabrics import WIRE_READERS
from epic.lang.hostlist import MAX_WRITTEN_NAME
from epic.lang.imports.draft import Draft, End
from epic.support.errors import SourceError

_SHAPE = "a topology.json has 'hosts', 'switches' and 'links'"
_BARE_NUMBER = re.compile(r"[-+0-9.eE]+")


def read_p4_tutorial(document: Item, draft: Draft) -> None:
    hosts, switches, links = (document.require(key, _SHAPE) for key in ("hosts", "switches", "links"))
    for switch in _names(switches):
        draft.add_switch(switch.text("the name of a switch"), switch.span)
    for host in _names(hosts):
        draft.add_host(host.text("the name of a host"), host.span)
    taken: dict[tuple[str, int], End] = {}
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
        draft.add_link(ends[0], ends[1], **_wire(*parts[2:]))
    draft.assume("addresses", "the compiler assigns its own; those in the file, and its commands, are not used")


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
