"""Sizes on the wire that the compiler, the P4 and the C runtime share. See docs/design/protocol.md."""

from __future__ import annotations

import zlib

ROCE_PORT = 4791
ECN_CAPABLE = 2
MAX_DSCP = 63
MAX_PATHS = 16
FLOWCELLS_PER_WINDOW = 4
"""A ring's window holds at least so many flowcells."""
STEP_OVERHEAD = 48
"""IPv4, UDP, BTH, immediate and ICRC: what the MTU must hold beside the payload."""
ETHERNET_OVERHEAD = 38
"""Header, frame check, preamble and gap."""
WORD_BYTES = 256
"""The widest field that p4c allows, and so the unit of slot memory."""
SHORT_PAYLOADS = (4, 8, 16, 32, 64, 128)
PAYLOAD_SIZES = (0, *SHORT_PAYLOADS, *range(WORD_BYTES, 4096 + 1, WORD_BYTES))
"""Every size that a step can have. Its index here is the size code in the immediate."""
PATH_MTUS = (256, 512, 1024, 2048, 4096)
MAX_WINDOW = 4096
PSN_MODULUS = 1 << 24
SWITCH_QPN_BIT = 1 << 23
"""Set in the queue-pair numbers of switches, so that their parsers skip the payload of host-to-host traffic."""
ACK_BYTES = 62 + 24
"""What an ACK takes of a link."""
PROCESSOR_PORT = 510
"""Where a switch has its engine or its packet generator."""
ACK_REPLICA = 1 << 15
"""Set in the id of a multicast replica that becomes an ACK. The other bits are the edge."""
MAX_TREES = 1 << 12
PARENT_NUMBER = 255
"""An augmented switch numbers a tree's edges in 8 bits."""


def payload_for_mtu(mtu: int) -> int:
    """The largest payload that fits. RoCE allows only powers of two as a path MTU."""
    return max(size for size in (*SHORT_PAYLOADS, *PATH_MTUS) if size + STEP_OVERHEAD <= mtu)


def words(payload: int) -> int:
    return -(-payload // WORD_BYTES)


def packet_bytes(payload: int) -> int:
    """What a packet takes of a link."""
    return payload + STEP_OVERHEAD + ETHERNET_OVERHEAD


def step_size(used: int) -> int:
    """The smallest payload that holds so many bytes."""
    return next(size for size in PAYLOAD_SIZES if size >= used)


def crc_power_of_x(bits: int) -> int:
    """x^bits modulo CRC-32's polynomial, bit-reflected as the CRC is. `bits` is whole bytes."""
    one, ones = 1 << 31, 0xFFFFFFFF
    return zlib.crc32(bytes(bits // 8), one ^ ones) ^ ones


def mac_of(address: int) -> int:
    """A locally administered MAC that spells out the node's IPv4 address."""
    return 0x02 << 40 | address


SOURCE_PORTS = range(0xC000, 0x10000)
"""The UDP source ports that RoCE uses. A connection keeps one, and so stays on one ECMP path."""
