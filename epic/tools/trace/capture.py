"""The flows in a packet capture."""

from __future__ import annotations

import struct
from collections import Counter
from dataclasses import dataclass
from io import BufferedReader
from pathlib import Path

from epic.formats.pcap import read_packets
from epic.ir import wire
from epic.support.errors import InputError
from epic.support.files import reading
from epic.support.phrases import some
from epic.tools.trace.flows import MAX_FLOWS, TCP, UDP, FiveTuple, Flow, Workload, dotted
from epic.tools.trace.network import Network

_FRAMINGS = {1: (12, 14), 113: (14, 16), 276: (0, 20)}
"""By link type, where the EtherType is and where the header ends: Ethernet, and Linux's cooked captures."""
_RAW_IP = (12, 101, 228)
_VLAN_TAGS = (b"\x81\x00", b"\x88\xa8", b"\x91\x00")
_IPV4 = struct.Struct("!BxHxxHBBxxII")
_PORTS = struct.Struct("!HH")
_ROCE_REPLIES = (0x11, 0x81)  # An ACK, and a congestion notification.


@dataclass
class _Tally:
    ttl: int = -1
    size: int = 0
    has_data: bool = False


def captured_flows(path: Path, network: Network) -> Workload:
    with reading(path) as file:
        tallies, skipped, notes = _tally(file, path)
    notes += (f"left out {count} {what}" for what, count in skipped.items())
    sizes = {key: tally.size for key, tally in tallies.items() if tally.has_data}
    if replies := len(tallies) - len(sizes):
        notes.append(f"left out {replies} flows that carry only acknowledgements")
    places = network.locate({address for key in sizes for address in key[:2]})
    flows = [
        Flow(key, network.origin(key, places[key.source]), places[key.destination].node, size)
        for key, size in sizes.items()
        if key.source in places and key.destination in places
    ]
    if len(flows) < len(sizes):
        strangers = sorted({address for key in sizes for address in key[:2]} - places.keys())
        notes.append(f"left out {len(sizes) - len(flows)} flows, since no node has {some([*map(dotted, strangers)])}")
    if not flows:
        raise InputError("; ".join([f"{path} has no flow to trace", *notes]))
    return Workload(flows, notes)


def _tally(file: BufferedReader, path: Path) -> tuple[dict[FiveTuple, _Tally], Counter[str], list[str]]:
    """A capture of several links holds a packet once for each. It counts where its TTL is highest."""
    tallies: dict[tuple[int, int, int, int, int], _Tally] = {}
    skipped, notes = Counter[str](), []
    try:
        for link_type, frame in read_packets(file):
            found = _dissect(frame, _ip_offset(link_type, frame, path))
            if isinstance(found, str):
                skipped[found] += 1
                continue
            key, ttl, size, has_data = found
            if key not in tallies:
                if len(tallies) == MAX_FLOWS:
                    raise InputError(f"{path} has more flows than the limit of {MAX_FLOWS}: filter it first")
                tallies[key] = _Tally()
            tally = tallies[key]
            tally.has_data |= has_data
            if ttl > tally.ttl:
                tally.ttl, tally.size = ttl, size
            elif ttl == tally.ttl:
                tally.size += size
    except EOFError:
        notes.append(f"{path} ends within a packet")
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}") from None
    return {FiveTuple(*key): tally for key, tally in tallies.items()}, skipped, notes


def _ip_offset(link_type: int, frame: bytes, path: Path) -> int | None:
    if link_type in _RAW_IP:
        return 0
    if link_type not in _FRAMINGS:
        raise InputError(f"{path} has link type {link_type}: capture Ethernet, raw IP or Linux's 'any' device")
    at, end = _FRAMINGS[link_type]
    while frame[at : at + 2] in _VLAN_TAGS:
        at, end = end + 2, end + 4
    return end if frame[at : at + 2] == b"\x08\x00" else None


def _dissect(frame: bytes, start: int | None) -> tuple[tuple[int, int, int, int, int], int, int, bool] | str:
    """A packet's five fields, TTL, length, and whether it carries data; or what kind of packet it is instead."""
    if start is None or (frame[start : start + 1] and frame[start] >> 4 != 4):
        return "packets that are not IPv4"
    if len(frame) < start + _IPV4.size:
        return "packets that were captured without their headers"
    first, size, fragment, ttl, protocol, source, destination = _IPV4.unpack_from(frame, start)
    size, body = size or len(frame) - start, start + 4 * (first & 15)  # Segmentation offload may leave the length 0.
    if protocol not in (TCP, UDP):
        return (source, destination, protocol, 0, 0), ttl, size, True
    if fragment & 0x3FFF:
        return "fragments, which switches hash without their ports"
    if len(frame) < body + _PORTS.size:
        return "packets that were captured without their headers"
    source_port, port = _PORTS.unpack_from(frame, body)
    if protocol == TCP:
        has_data = len(frame) <= body + 12 or start + size > body + 4 * (frame[body + 12] >> 4)
    else:
        has_data = port != wire.ROCE_PORT or len(frame) <= body + 8 or frame[body + 8] not in _ROCE_REPLIES
    return (source, destination, protocol, source_port, port), ttl, size, has_data
