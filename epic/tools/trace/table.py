"""Flows as a CSV of 5-tuples."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import partial
from ipaddress import IPv4Address
from pathlib import Path

from epic.formats.sheets import Row, count, gaps, quantity, read_sheet, write_sheet
from epic.ir import wire
from epic.support.errors import suggest
from epic.support.phrases import some
from epic.tools.trace.flows import PROTOCOLS, UDP, FiveTuple, Flow, Workload, dotted
from epic.tools.trace.network import Network

_HEADINGS = {
    "source": "sourceip srcip ipsrc sourceaddress srcaddress srcaddr saddr sip sa source src sourcehost srchost from",
    "destination": "destinationip dstip destip ipdst destinationaddress dstaddress dstaddr daddr dip da "
    "destination dst dest destinationhost dsthost to",
    "protocol": "protocol proto ipproto ipprotocol pr",
    "source port": "sourceport srcport sport sp l4srcport udpsrcport tcpsrcport",
    "destination port": "destinationport dstport destport dport dp l4dstport udpdstport tcpdstport",
    "size": "bytes octets ibyt size",
    "name": "name flow flowid label id",
}
_UNITS = {"": 1, "b": 1, "byte": 1, "bytes": 1}
_UNITS |= {prefix + end: 1000**power for power, prefix in enumerate("kmgt", start=1) for end in ("", "b")}
_UNITS |= {prefix + end: 1024**power for power, prefix in enumerate("kmgt", start=1) for end in ("i", "ib")}
_PROTOCOL_NAMES = PROTOCOLS | dict.fromkeys(("roce", "rocev2", "rroce"), UDP)
_THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,](?!000)\d{3}")


def table_flows(path: Path, network: Network) -> Workload:
    """Rows with the same five fields are one flow."""
    rows, unused = read_sheet(path, _HEADINGS, ("source", "destination"), "flow")
    keys = [_key(row, network) for row in rows]
    places = network.locate({address for key in keys for address in key[:2]})
    flows: dict[FiveTuple, Flow] = {}
    for row, key in zip(rows, keys, strict=True):
        if key.source not in places:
            hint = f"give its address, or a name such as {network.links.topology.fabric.hosts[0]}"
            raise row.error("source", f"no node has {dotted(key.source)}", hint)
        if key not in flows:
            source, goal = network.origin(key, places[key.source]), places.get(key.destination)
            flows[key] = Flow(key, source, goal.node if goal else "", 0, row.text("name") if "name" in row else "")
        if "size" in row:
            size = row.value("size", lambda text: round(quantity(_whole(text), _UNITS)))
            flows[key] = flows[key]._replace(size=flows[key].size + size)
    notes = [f"columns not used: {some(unused, 12)}"] if unused else []
    notes += gaps(rows, {"size": "0 bytes"})
    if any("protocol" not in row for row in rows):
        notes.append("flows without a protocol are taken as UDP")
    is_portless = ("destination port" not in row and ":" not in row.text("destination") for row in rows)
    if any(lacks and key.has_ports for lacks, key in zip(is_portless, keys, strict=True)):
        notes.append(f"flows without a destination port are taken as RoCE's, {wire.ROCE_PORT}")
    if len(flows) < len(rows):
        notes.append(f"{len(rows) - len(flows)} rows repeat a flow, and add to its bytes")
    return Workload(list(flows.values()), notes)


def _key(row: Row, network: Network) -> FiveTuple:
    protocol = row.value("protocol", _protocol) if "protocol" in row else UDP
    ends = [row.value(column, partial(_end, network)) for column in ("source", "destination")]
    key = FiveTuple(ends[0][0], ends[1][0], protocol)
    if not key.has_ports:
        return key
    ports = []
    for column, (_, port) in zip(("source port", "destination port"), ends, strict=True):
        given = row.value(column, _port) if column in row else port
        if port not in (None, given):
            raise row.error(column, f"this {column} differs from the {port} after the address", "keep one")
        if given is None and (column, protocol) != ("destination port", UDP):
            hint = "the path depends on it, so give it in a column of its own"
            raise row.error(column, f"there is no {column}", hint)
        ports.append(wire.ROCE_PORT if given is None else given)
    return key._replace(source_port=ports[0], destination_port=ports[1])


def _end(network: Network, text: str) -> tuple[int, int | None]:
    """An address or a node's name, and the port after it, if any."""
    if text.count(":") > 1:
        raise ValueError(f"{text[:60]!r} is not an IPv4 address, and only IPv4 can be traced")
    where, _, port = (part.strip() for part in text.partition(":"))
    nodes, name = network.links.topology.ports, re.sub(r"\[(\d+)\]$", r"\1", where)
    if re.fullmatch(r"[\d.]+(/32)?", name):
        try:
            address = int(IPv4Address(name.removesuffix("/32")))
        except ValueError:
            raise ValueError(f"{where[:60]!r} is not an IPv4 address") from None
    else:
        same = [name] if name in nodes else [node for node in nodes if node.lower() == name.lower()]
        if len(same) != 1:
            raise ValueError(f"{where[:60]!r} is neither an address nor a node: {suggest(name[:60], nodes)}")
        address = network.address(same[0])
    return address, _port(port) if port else None


def _protocol(text: str) -> int:
    if text[0].isdigit():
        return count(text, 0, 255)
    if text.lower() not in _PROTOCOL_NAMES:
        raise ValueError(f"{text[:40]!r} is not tcp, udp, icmp or a protocol's number")
    return _PROTOCOL_NAMES[text.lower()]


def _port(text: str) -> int:
    return count(str(int(text, 16)) if re.fullmatch(r"0[xX][0-9a-fA-F]{1,4}", text) else _whole(text), 0, 0xFFFF)


def _whole(text: str) -> str:
    """49,152 cannot be a fraction where only whole numbers can stand."""
    return re.sub(r"[.,]", "", text) if _THOUSANDS.fullmatch(text) else text


def write_flows(path: Path, flows: Iterable[Flow]) -> None:
    headings = ("source", "destination", "protocol", "source_port", "destination_port", "bytes", "name")
    rows = ((*map(dotted, f.key[:2]), f.key.protocol_name, *f.key[3:], f.size, f.name) for f in flows)
    write_sheet(path, headings, rows)
