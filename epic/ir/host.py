"""What the C runtime is told about a group and a call.

Each class has the field names of a struct in libepic/include/epic.h, and is printed or converted by those names.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from epic.ir.types import Algorithm, CallTolerance, DType, Kind, Operator
from epic.ir.wire import NARROW_SCALES

U64 = int
NEVER = (1 << 64) - 1


@dataclass(frozen=True)
class Connection:
    qpn: int = 0
    peer_address: int = 0
    peer_qpn: int = 0
    source_port: int = 0
    mtu: int = 0
    window: int = 0
    retransmit_ns: int = 0


@dataclass(frozen=True)
class Member:
    mac: int
    gateway_mac: int
    address: int
    tree_ranks: int
    position: int
    leader: int
    tree: Connection
    qpn_count: int = 0
    qpns: tuple[int, ...] = ()
    tree_takes_headers: int = 0
    tree_exchanges: int = 0
    gateway: int = 0
    subnet_mask: int = 0


@dataclass(frozen=True)
class RingPosition:
    rank: int
    source_port: int


@dataclass(frozen=True)
class RingConfig:
    size: int = 0
    first_qpn: int = 0
    mtu: int = 0
    window: int = 0
    retransmit_ns: int = 0
    seats: tuple[RingPosition, ...] = ()


@dataclass(frozen=True)
class Rule:
    kind: Kind
    type: DType
    op: Operator
    algorithm: Algorithm
    lane_bits: int
    up_to: int
    only_as_ring: int = 0
    only_with_gather: int = 0
    collective: int = 0


@dataclass(frozen=True)
class TrafficConfig:
    traffic_class: int = 0
    paths: int = 0
    cell: int = 0
    link_rate: int = 0


@dataclass(frozen=True)
class StripeConfig:
    group: tuple[GroupConfig] | None
    drivers: tuple[int, ...]
    share: int


@dataclass(frozen=True)
class GroupConfig:
    ranks: int
    side_qpn: int
    first_psn: int
    everyone: RingConfig
    leaders: RingConfig
    members: tuple[Member, ...]
    rule_count: int = 0
    rules: tuple[Rule, ...] = ()
    local_fabric: str | None = None
    traffic: TrafficConfig = TrafficConfig()
    servers: tuple[int, ...] | None = None
    meeting: str | None = None
    stripes: tuple[StripeConfig, ...] | None = None
    stripe_count: int = 0
    unused: int = 0

    @classmethod
    def striped(cls, servers: tuple[int, ...], meeting: str, stripes: tuple[StripeConfig, ...]) -> GroupConfig:
        empty = cls(len(servers), 0, 0, RingConfig(), RingConfig(), ())
        return replace(empty, servers=servers, meeting=meeting, stripes=stripes or None, stripe_count=len(stripes))

    def for_first_release(self) -> GroupConfig:
        """Without what its libraries would refuse, or take for something else."""
        known = (rule for rule in self.rules if rule.type.code <= DType.FLOAT64.code)
        plain = (rule for rule in known if not rule.only_as_ring and not rule.only_with_gather)
        rules = tuple(replace(rule, lane_bits=rule.lane_bits & ~NARROW_SCALES) for rule in plain)
        members = tuple(
            replace(member, tree_takes_headers=0, tree_exchanges=0, gateway=0, subnet_mask=0) for member in self.members
        )
        return replace(self, members=members, rule_count=len(rules), rules=rules)


@dataclass(frozen=True)
class Call:
    kind: Kind
    type: DType
    op: Operator
    root: int
    algorithm: Algorithm
    lane_bits: int
    count: int
    tolerance: CallTolerance = CallTolerance.TOLERANCE_INHERITED
    gather_type: DType = DType.INT8
    gather_count: int = 0
    gather_input: int = 0
    gather_output: int = 0
    """Both are addresses."""
    input_counts: tuple[int, ...] | None = None
    output_counts: tuple[int, ...] | None = None
    collective: int = 0
    tag: int = 0


@dataclass(frozen=True)
class Options:
    timeout_ns: int = 0
    min_retransmit_ns: int = 0
    fresh_switches: int = 0
    takes_turns: int = 0
    fallback_ns: int = 0
    tolerance: CallTolerance = CallTolerance.TOLERANCE_INHERITED
    reproducible: int = 0


@dataclass(frozen=True)
class Counters:
    packets_sent: U64 = 0
    packets_received: U64 = 0
    retransmissions: U64 = 0
    timeouts: U64 = 0
    bad_icrcs: U64 = 0
    marks: U64 = 0
    rate_cuts: U64 = 0
