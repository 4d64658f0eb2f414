"""What a Tofino offers the program in templates/p4/tna. See docs/reference/tofino.md."""

from __future__ import annotations

from dataclasses import dataclass

from epic.ir import wire

STATEFUL_ALUS_PER_STAGE = 4
_LANE_STAGES = 8
"""What Tofino 1 has left after looking up the connection and the tree, and updating the arrival and the slot."""
LANES_PER_PASS = _LANE_STAGES * STATEFUL_ALUS_PER_STAGE
LANES = 2 * LANES_PER_PASS
"""A stateful ALU updates two lanes, but yields one."""
PAYLOAD = 4 * LANES
PAYLOAD_SIZES = wire.PAYLOAD_SIZES[: wire.PAYLOAD_SIZES.index(PAYLOAD) + 1]
PASS_HEADER_BYTES = 8
RECIRCULATION_RATE = 100e9
ECMP_BUCKETS = 256
MARKING_DRAWS = 256
PIPE_COUNTS = (1, 2, 4)
MAX_TREES, MAX_EDGES = 1024, 4096
TABLE_SIZES = {
    "routing.routes": 4608,
    "routing.next_hops": 64 * ECMP_BUCKETS,
    "routing.vlans": 512,
    "routing.own_addresses": 1024,
    "neighbours.macs": 512,
    "neighbours.hosts": 512,
    "lookup.endpoints": 8192,
    "find_tree.trees": max(PIPE_COUNTS) * MAX_TREES,
    "recirculate.laps": 6 * MAX_TREES,
    "send.ports": MAX_EDGES,
    "translation.edges": MAX_EDGES,
    "marking.thresholds": MARKING_DRAWS,
}
_AUGMENTED_TABLE_SIZES = {
    "recirculate.laps": 8 * MAX_TREES,
    "open_connection.connections": MAX_EDGES,
    "augmented_out.answers": 3 * MAX_EDGES,
    "augmented_egress.departures": MAX_EDGES,
}

MAX_MEMORY = 5 << 20
"""Four registers of lanes then take 40 of their stage's 48 map RAMs, which other tables need too."""
_MAX_ARRIVALS = 1 << 15
"""Tofino 2 cannot place twice as many in one stage."""
_SLOT_BYTES = PAYLOAD + 20
_ARRIVAL_BYTES = 8


@dataclass(frozen=True)
class Chip:
    name: str
    """As its compiler calls it."""
    generation: int
    architecture: str
    stages: int
    cages_per_pipe: int
    channels_per_cage: int
    channel_gbps: int
    first_port: int
    """Of the front panel, within a pipe."""
    recirculation_port: int
    """Within a pipe."""
    cell_bytes: int
    """The unit of a queue's depth."""
    checks_icrc: bool
    """Whether there are stages enough to check a contribution's ICRC before it is added."""
    generator_port: int | None = None
    """The CPU's port, if the chip has room for augmented mode."""

    @property
    def title(self) -> str:
        return f"Tofino {self.generation}"

    @property
    def cage_gbps(self) -> int:
        return self.channels_per_cage * self.channel_gbps

    @property
    def is_augmented(self) -> bool:
        return self.generator_port is not None

    @property
    def table_sizes(self) -> dict[str, int]:
        return TABLE_SIZES | (_AUGMENTED_TABLE_SIZES if self.is_augmented else {})


TOFINO = Chip("tofino", 1, "tna", 12, 16, 4, 25, first_port=0, recirculation_port=68, cell_bytes=80, checks_icrc=False)
TOFINO2 = Chip(
    "tofino2",
    2,
    "t2na",
    20,
    8,
    8,
    50,
    first_port=8,
    recirculation_port=6,
    cell_bytes=176,
    checks_icrc=True,
    generator_port=0,
)


def registers(memory: int) -> tuple[int, int]:
    """How many slots and arrivals so many bytes of each pipe hold."""
    arrivals = min(memory // 8 // _ARRIVAL_BYTES, _MAX_ARRIVALS)
    return (memory - arrivals * _ARRIVAL_BYTES) // _SLOT_BYTES, arrivals
