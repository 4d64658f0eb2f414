"""The program of a Tofino, and the numbers that it shares with its entries."""

from __future__ import annotations

from enum import IntEnum
from functools import cache
from itertools import pairwise
from types import SimpleNamespace

from epic.ir import wire
from epic.support.render import render
from epic.targets.tofino import chips

PROGRESS_FINAL, PROGRESS_FULL = 1, 3
NEXT_PIPE_EDGE = 0xFFFF
_LANES_PER_HASH = 16
"""Half of what a stage's crossbar carries, which leaves the rest to the registers."""


class Pass(IntEnum):
    FIRST = 0
    HARVEST = 1
    SEAL = 2
    PROBE = 4
    HAND_OVER = 8


class Recipient(IntEnum):
    NOBODY = 0
    SENDER = 1
    PARENT = 2
    CHILDREN = 3
    NEXT_PIPE = 0x20
    NEXT_PIPE_AS_FIRST = 0x21
    ARP_SENDER = 0x40
    PING_SENDER = 0x41
    # Of augmented mode. The template says what their bits mean.
    ACK = 0x04
    PARENT_AND_ACK = 0x06
    CHILDREN_AND_ACK = 0x07
    PROBE = 0x08
    RESEND = 0x09
    RESTART = 0x0A
    NAK = 0x0C
    GO_BACK = 0x14
    TIMER = 0x15
    GO_ON = 0x16


class Event(IntEnum):
    """The indices of the counter `events`."""

    ABSORBED = 0
    COMPLETED = 1
    REPEATED = 2
    RELAYED = 3
    REFLECTED = 4
    HANDED_OVER = 5


def _parts() -> dict[int, range]:
    """The lanes that each size of payload has in front of those of the next smaller size."""
    sizes = chips.PAYLOAD_SIZES[::-1]
    return {size: range(chips.LANES - size // 4, chips.LANES - smaller // 4) for size, smaller in pairwise(sizes)}


@cache
def tofino_program(chip: chips.Chip, memory: int) -> str:
    parts, (slots, arrivals) = _parts(), chips.registers(memory)
    part_of = {lane: size for size, lanes in parts.items() for lane in lanes}
    return render(
        "p4/tna/switch.p4.j2",
        aggregates=True,
        capacity=SimpleNamespace(slots=max(slots, 1), arrivals=max(arrivals, 1), edges=chips.MAX_EDGES + 1),
        chip=chip,
        events=list(Event),
        lane=lambda number: f"hdr.part{part_of[number]}.lane{number}",
        lanes=chips.LANES,
        loopback_ports=max(chips.PIPE_COUNTS) * chip.cages_per_pipe,
        next_pipe_edge=NEXT_PIPE_EDGE,
        passes={each.name: each.value for each in Pass},
        part_of=part_of.get,
        parts=parts,
        pieces=[range(first, first + _LANES_PER_HASH) for first in range(0, chips.LANES, _LANES_PER_HASH)],
        progress_final=PROGRESS_FINAL,
        progress_full=PROGRESS_FULL,
        recipients={each.name: each.value for each in Recipient},
        sizes=chips.PAYLOAD_SIZES,
        tables=chip.table_sizes,
        wire=wire,
    )
