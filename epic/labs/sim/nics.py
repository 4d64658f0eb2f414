"""Simulated NICs. They take the queue-pair numbers that were planned."""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import dataclass, replace

from epic.ir import wire
from epic.ir.host import GroupConfig
from epic.ir.plan import Plan
from epic.ir.topology import Topology
from epic.labs.library import library
from epic.labs.settings import Nic
from epic.lower.nic_numbers import with_nic_numbers
from epic.support.headers import CData


@dataclass(frozen=True)
class NicCounters:
    duplicates: int
    """Packets that came again."""
    not_ready: int
    """NAKs that it sent for want of a buffer."""
    false_msns: int
    """ACKs and NAKs whose MSN disagreed with their PSN."""
    reconnections: int


def with_nics(plan: Plan, hosts: Container[str]) -> Plan:
    """The plan that a manager would make if these hosts' ranks were on verbs."""
    topology = Topology(plan.fabric)
    for group in plan.groups:
        planned = {index: group.side_qpn + index for index in range(wire.GROUP_QPNS)}
        plan = with_nic_numbers(plan, group, topology, {host: planned for host in group.hosts if host in hosts}).plan
    return plan


def naming_nics(config: GroupConfig, hosts: Sequence[str], nics: Container[str]) -> GroupConfig:
    """Ranks know that a peer has a NIC by its list of queue pairs."""
    members = (
        replace(member, qpn_count=1, qpns=(config.side_qpn,)) if host in nics else member
        for host, member in zip(hosts, config.members, strict=True)
    )
    return replace(config, members=tuple(members))


def c_settings(nic: Nic) -> CData:
    settings = {"pauses_after": nic.pauses_after, "completes_by_msn": nic.completes_by_msn}
    return library().new("nic_settings", settings | {"timeout_ns": round(nic.timeout * 1e9)})
