"""Sizes on the wire that the compiler, the P4 and the C runtime share. See docs/protocol.md."""

from __future__ import annotations

import zlib

ROCE_PORT = 4791
STEP_OVERHEAD = 48
"""IPv4, UDP, BTH, immediate and ICRC: what the MTU must hold beside the payload."""
ETHERNET_OVERHEAD = 38
"""Header, frame check, preamble and gap."""
CELL_BYTES = 256
"""The widest field that p4c allows, and so the unit of BMv2's slot memory."""
SHORT_PAYLOADS = (4, 8, 16, 32, 64, 128)
PAYLOAD_SIZES = (0, *SHORT_PAYLOADS, *range(CELL_BYTES, 4096 + 1, CELL_BYTES))
"""Every size that a step can have. Its index here is the size code in the immediate."""
PATH_MTUS = (256, 512, 1024, 2048, 4096)
MAX_WINDOW = 4096
PSN_MODULUS = 1 << 24
SWITCH_QPN_BIT = 1 << 23
"""Set in the queue-pair numbers of switches, so that their parsers skip the payload of host-to-host traffic."""


def payload_for_mtu(mtu: int) -> int:
    """The largest payload that fits. RoCE allows only powers of two as a path MTU."""
    return max(size for size in (*SHORT_PAYLOADS, *PATH_MTUS) if size + STEP_OVERHEAD <= mtu)


def cells(payload: int) -> int:
    return -(-payload // CELL_BYTES)


def packet_seconds(payload: int, rate: float) -> float:
    return (payload + STEP_OVERHEAD + ETHERNET_OVERHEAD) * 8 / rate


def crc_power_of_x(bits: int) -> int:
    """x^bits modulo CRC-32's polynomial, bit-reflected as the CRC is. `bits` is whole bytes."""
    one, ones = 1 << 31, 0xFFFFFFFF
    return zlib.crc32(bytes(bits // 8), one ^ ones) ^ ones


def mac_of(address: int) -> int:
    """A locally administered MAC that spells out the node's IPv4 address."""
    return 0x02 << 40 | address


def source_port(qpn: int, peer_qpn: int) -> int:
    """A connection's UDP source port, from the range that RoCE uses. It keeps the connection on one ECMP path."""
    return 0xC000 | (qpn * 0x9E37 + peer_qpn * 0x85EB) % 16381
