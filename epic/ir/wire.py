"""The one table of wire constants. The P4 reads it as `wire`, and the C gets each number with the prefix WIRE_.

See docs/design/protocol.md.
"""

from __future__ import annotations

import zlib
from enum import IntEnum

ROCE_PORT = 4791
FIRST_SOURCE_PORT = 0xC000
SOURCE_PORTS = range(FIRST_SOURCE_PORT, 0x10000)
"""The UDP source ports that RoCE uses. A connection keeps one, and so stays on one ECMP path."""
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
MAX_PAYLOAD = 4096
SHORT_PAYLOADS = (4, 8, 16, 32, 64, 128)
PAYLOAD_SIZES = (0, *SHORT_PAYLOADS, *range(WORD_BYTES, MAX_PAYLOAD + 1, WORD_BYTES))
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
SOURCE_PORT_STRIDE = 0x27F1
"""From one path of a stream of flowcells to the next."""
FAR_WINDOW = 16
"""Between positions in a ring that are not neighbours, which carry no long streams."""
SHORT_CALL_BYTES = 4096
"""Up to here, fixed point gives each element a scale of its own."""
SHORT_RUN, LONG_RUN = 16, 128
"""So many elements share a scale: under `tolerance = ring`, and in 32-bit lanes with narrow scales."""
EXCHANGE_UNIT = 2 * WORD_BYTES
"""An exchange holds two payloads in one slot. So its tree's payload is a multiple of this."""

# Flags in a call's lane bits.
AS_RING = 64
"""For `tolerance = ring`. Alone, it has the hosts round partial sums to the call's type."""
NARROW_SCALES = 128
"""Scales travel in lanes of 8 or 16 bits, which not every switch can compare."""
SCALE_AS_LONG = 256
"""The model checker's calls, which are all short, are scaled as long ones are."""

GROUP_QPN_SHIFT = 13
"""A host's queue pairs of one group share their upper bits, so that one socket filter selects them."""
EVERYONE_QPN, LEADERS_QPN, GROUP_QPNS = 32, 64, 160
"""Counted from a group's first queue pair: where those of its two rings start, and where all end."""

STEP_FIELDS = {"operation": 3, "lane": 2, "size": 5, "last": 1, "rooted": 1, "receiver": 12, "check": 8}
"""The bits of a step's immediate, from the highest."""
MAX_RANKS_PER_HOST = 128
WHOLE_SHARE = 1 << 16
"""The shares of a group's stripes add up to about this."""
MAX_RANKS = 1 << STEP_FIELDS["receiver"]


class LaneOperation(IntEnum):
    """P4 switches have at most the first four and the last, on unsigned integers. Hosts and engines have all."""

    ADD = 0
    MAX = 1
    OR = 2
    XOR = 3
    MULTIPLY = 4
    FLOAT_ADD = 5
    FLOAT_MULTIPLY = 6
    EXCHANGE = 7
    """One rank gets the others' sum, and they get its payload."""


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
