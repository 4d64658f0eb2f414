"""A manager's side of agents that each serve one device, and that may be down for any length of time."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from epic.control.agents.service import RemoteAgents, WantedCounts
from epic.control.messages import Inventory, Share
from epic.control.rpc import Security, Unreachable
from epic.support.errors import EpicError, InputError
from epic.targets.connection import Counts

_LOOK_SECONDS = 1.0
_log = logging.getLogger(__name__)


@dataclass
class _Member:
    address: str
    agents: RemoteAgents | None = None
    devices: tuple[str, ...] = ()
    is_synced: bool = False
    """Whether it has had every change. Otherwise changes are only noted, and it gets them all at once later."""
    fault: str = "it has not answered yet"
    lock: threading.RLock = field(default_factory=threading.RLock)


class AgentPool:
    """It changes nothing before `start`, since until then it does not know all that is wanted."""

    def __init__(self, addresses: Sequence[str], security: Security, fingerprint: int) -> None:
        self._members, self._security = [_Member(address) for address in dict.fromkeys(addresses)], security
        self._fingerprint, self._min_retransmit_ns = fingerprint, 0
        self._wanted: dict[tuple[str, int], Share] = {}
        with ThreadPoolExecutor(len(self._members)) as threads:
            list(threads.map(self._meet_if_up, self._members))
        if not any(member.agents for member in self._members):
            raise Unreachable(self._members[0].fault)

    def start(self) -> None:
        for member in self._members:
            if member.agents:
                self._look(member)
            threading.Thread(target=self._watch, args=(member,), daemon=True).start()

    def faults(self) -> dict[str, str]:
        """By address, what is wrong with each agent or its device; empty if nothing is."""
        return {member.address: member.fault for member in self._members}

    def serving(self) -> Collection[str]:
        return {device for member in self._members if not member.fault for device in member.devices}

    def install(self, share: Share) -> None:
        self._wanted[share.switch, share.epoch] = share
        try:
            self._tell("install", share)
        except EpicError:
            del self._wanted[share.switch, share.epoch]
            raise

    def remove(self, share: Share) -> None:
        self._wanted.pop((share.switch, share.epoch), None)
        self._tell("remove", share)

    def inventory(self, _: None) -> Inventory:
        """An agent that is down is taken to have what is wanted of it, and no packets."""
        packets: dict[str, dict[int, int]] = {}
        past: dict[str, int] = {}
        for switch, epoch in list(self._wanted):
            packets.setdefault(switch, {})[epoch] = 0
        for member in self._members:
            try:
                if member.agents and member.is_synced:
                    found = member.agents.inventory(None)
                    packets |= found.packets
                    past |= found.past_packets
            except EpicError as error:
                self._lose(member, error)
        return Inventory(packets, past, None, self._min_retransmit_ns, self._fingerprint)

    def counts(self, wanted: WantedCounts) -> dict[str, Counts]:
        """Without those of agents that are known to be down."""
        found: dict[str, Counts] = {}
        for member in self._members:
            if member.agents and not member.fault and not wanted.keys().isdisjoint(member.devices):
                found |= member.agents.counts(wanted)
        return found

    def _tell(self, method: str, share: Share) -> None:
        for member in (each for each in self._members if share.switch in each.devices):
            with member.lock:
                try:
                    if member.agents and member.is_synced:
                        getattr(member.agents, method)(share)
                except Unreachable as error:
                    self._lose(member, error)

    def _meet_if_up(self, member: _Member) -> None:
        try:
            self._meet(member)
        except Unreachable as error:
            self._lose(member, error)

    def _meet(self, member: _Member) -> RemoteAgents:
        member.agents = member.agents or RemoteAgents(member.address, self._security)
        found = member.agents.inventory(None)
        if found.fingerprint != self._fingerprint or found.local_fabric:
            raise InputError(
                f"the agent at {member.address} serves another fabric: give both the same spec and --target"
            )
        for other in self._members:
            if other is not member and (both := found.packets.keys() & other.devices):
                raise InputError(f"the agents at {member.address} and {other.address} both serve {min(both)}")
        member.devices = tuple(found.packets)
        self._min_retransmit_ns = max(self._min_retransmit_ns, found.min_retransmit_ns)
        return member.agents

    def _look(self, member: _Member) -> None:
        try:
            health = member.agents.health() if member.agents and member.is_synced else None
            if not health or not health.is_settled:
                member.is_synced = False
                agents = self._meet(member)
                with member.lock:
                    agents.hold([share for share in list(self._wanted.values()) if share.switch in member.devices])
                    member.is_synced = True
                health = agents.health()
            self._note(member, health.fault)
        except EpicError as error:
            self._lose(member, error)

    def _lose(self, member: _Member, error: EpicError) -> None:
        member.is_synced = False
        self._note(member, str(error))

    def _note(self, member: _Member, fault: str) -> None:
        if fault and fault != member.fault:
            _log.warning("new groups do without the agent at %s: %s", member.address, fault)
        elif member.fault and not fault:
            _log.info("the agent at %s serves %s", member.address, ", ".join(member.devices))
        member.fault = fault

    def _watch(self, member: _Member) -> None:
        while True:
            time.sleep(_LOOK_SECONDS)
            self._look(member)


def reach_agents(addresses: Sequence[str], security: Security, fingerprint: int) -> AgentPool | RemoteAgents:
    """Those of an emulated fabric are all in one process, and live and die with it."""
    if not addresses:
        raise InputError("--agents names no address")
    if len(addresses) == 1:
        agents = RemoteAgents(addresses[0], security)
        if agents.inventory(None).local_fabric:
            return agents
        agents.close()
    return AgentPool(addresses, security, fingerprint)
