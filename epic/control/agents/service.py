"""An agent for each switch. They live with the switches, and so remember what is installed when a manager restarts."""

from __future__ import annotations

import json
import threading
import time
import zlib
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol, cast

from epic.control.agents.device import EmulatedSwitch, ProcessorDevice, SwitchDevice
from epic.control.agents.keeper import Keeper
from epic.control.messages import Health, Inventory, Share
from epic.control.rpc import Client, Security, Unreachable, serve
from epic.control.telemetry.poller import CounterPoller
from epic.control.telemetry.predictions import Groups
from epic.ir.plan import Plan
from epic.ir.topology import Topology
from epic.support.errors import EpicError, ToolError
from epic.support.proxies import through
from epic.targets.connection import Counts
from epic.targets.registry import target_of

_SERVICE = "epic.v1.Agents"
_CALL_SECONDS, _PING_SECONDS, _CONNECT_SECONDS, _DOWN_SECONDS = 10, 3, 0.7, 1
_FINGERPRINTED = ("name", "kind", "memory", "pipes", "breakout")
WantedCounts = dict[str, dict[str, list[int]]]
"""By switch and counter, the indices."""


def fingerprint(plan: Plan) -> int:
    """Of what entries depend on, which link rates are not.

    Managers store it, so a fabric must keep its fingerprint for good: a new field may count only where it is not
    at its default.
    """
    fabric = plan.fabric
    switches = [{name: getattr(switch, name) for name in _FINGERPRINTED} for switch in fabric.switches]
    for fields, switch in zip(switches, fabric.switches, strict=True):
        if switch.loopback:
            fields["loopback"] = switch.loopback
    hosts = {nic.name: nic.host for nic in fabric.nics}
    cables = [(hosts.get(link.a, link.a), link.a_port, hosts.get(link.b, link.b), link.b_port) for link in fabric.links]
    nodes = (*(each.name for each in fabric.switches), *fabric.endpoints)
    addresses = {node: plan.addresses[node] for node in nodes if node not in hosts or node in plan.interfaces}
    return zlib.crc32(json.dumps((switches, cables, addresses), separators=(",", ":")).encode())


class AgentService(Protocol):
    def install(self, share: Share) -> None: ...
    def remove(self, share: Share) -> None: ...
    def inventory(self, _: None) -> Inventory: ...
    def counts(self, wanted: WantedCounts) -> dict[str, Counts]: ...
    def serving(self) -> Collection[str] | None:
        """The devices that can take a new tree now; None for all."""


class Agents:
    """Installing what is installed, or removing what is not, does nothing."""

    def __init__(
        self,
        plan: Plan,
        switches: Mapping[str, SwitchDevice],
        processors: Mapping[str, ProcessorDevice],
        local_fabric: str | None = None,
        min_retransmit_ns: int = 0,
    ) -> None:
        self._switches, self._processors = switches, processors
        self._facts = local_fabric, min_retransmit_ns, fingerprint(plan)
        self._shares: dict[str, dict[int, Share]] = {name: {} for name in (*switches, *processors)}
        self._past_packets: Counter[str] = Counter()
        self._earlier_packets: dict[tuple[str, int], int] = {}
        """A switch's counters may still hold what an edge's last owner sent."""
        self._lock = threading.RLock()
        self._plan, self._is_settled = plan, False
        self._topology = Topology(plan.fabric)
        self._targets = {name: target_of(self._topology.switches[name]) for name in switches}
        self._keepers = {name: each for name, each in switches.items() if isinstance(each, Keeper)}
        emulated = switches.keys() - self._keepers.keys()
        self._renumberings = {name: self._targets[name].renumbering(partial(self._read, name)) for name in emulated}
        self._poller: CounterPoller | None = None

    @contextmanager
    def confirmed(self, directory: Path, groups: Groups = tuple) -> Iterator[None]:
        """Meanwhile, keeps what the switches count in this directory of the ranks' records."""
        with self._lock:
            devices = {name: through(self._locked, each) for name, each in self._switches.items()}
            self._poller = poller = CounterPoller(self._plan, devices, directory, groups)
            for share in (share for name in self._switches for share in self._shares[name].values()):
                poller.sampler.follow(share.switch, share.epoch, share.entries)
        try:
            with poller.running():
                yield
        finally:
            self._poller = None

    def install(self, share: Share) -> None:
        with self._lock:
            if share.epoch not in self._shares[share.switch]:
                if share.processor and share.switch not in self._processors:
                    raise ToolError(
                        f"this mode needs a processor beside {share.switch}: start its agent with --processor"
                    )
                switch = self._switches.get(share.switch)  # A reducer has only a processor.
                if renumber := self._renumberings.get(share.switch):
                    running = (each.entries for each in self._shares[share.switch].values())
                    share = replace(share, entries=renumber(share.entries, running))
                if switch:
                    switch.install(share.entries)
                try:
                    if share.processor:
                        self._processors[share.switch].attach(share.epoch, share.processor)
                except EpicError:
                    if switch:
                        switch.remove(share.entries)
                    raise
                self._shares[share.switch][share.epoch] = share
                self._earlier_packets[share.switch, share.epoch] = 0
                self._earlier_packets[share.switch, share.epoch] = self._packets(share)
                if switch and (poller := self._poller):
                    poller.sampler.follow(share.switch, share.epoch, share.entries)

    def remove(self, share: Share) -> None:
        """Only the switch and the epoch need be given. A share that fails to go stays listed, to be removed again."""
        with self._lock:
            if installed := self._shares[share.switch].get(share.epoch):
                packets = self._packets(installed)
                if switch := self._switches.get(share.switch):
                    if poller := self._poller:
                        poller.sampler.forget(share.switch, share.epoch)
                    switch.remove(installed.entries)
                if installed.processor:
                    self._processors[share.switch].detach(share.epoch)
                self._past_packets[share.switch] += packets
                del self._shares[share.switch][share.epoch], self._earlier_packets[share.switch, share.epoch]

    def inventory(self, _: None) -> Inventory:
        with self._lock:
            packets = {
                name: {epoch: self._packets(each) for epoch, each in held.items()}
                for name, held in self._shares.items()
            }
            # What a switch cannot count for each tree is in its total alone, like the packets of trees that are gone.
            pooled = Counter({name: keeper.pooled_packets() for name, keeper in self._keepers.items()})
            pooled.update(self._past_packets)
            return Inventory(packets, dict(pooled), *self._facts)

    def counts(self, wanted: WantedCounts) -> dict[str, Counts]:
        with self._lock:
            return {name: self._switches[name].counts(each) for name, each in wanted.items() if name in self._switches}

    def hold(self, shares: list[Share]) -> None:
        """These, and no others."""
        with self._lock:
            wanted = {(share.switch, share.epoch) for share in shares}
            for share in [each for held in self._shares.values() for each in held.values()]:
                if (share.switch, share.epoch) not in wanted:
                    self.remove(share)
            for share in shares:
                self.install(share)
            for keeper in self._keepers.values():
                keeper.settle()
            self._is_settled = True

    def health(self, _: None) -> Health:
        return Health(self._is_settled, "; ".join(filter(None, (keeper.fault for keeper in self._keepers.values()))))

    def serving(self) -> None:
        return None

    def ping(self, _: None) -> None:
        """Answers at once, even while a change is being made."""

    def serve(self, address: str, security: Security) -> tuple[Any, str]:
        rival = "another manager is running this fabric; stop it first, or give its address to the jobs"
        methods = self.install, self.remove, self.inventory, self.hold, self.health, self.ping, self.counts
        return serve(_SERVICE, methods, address, security, rival)

    def _locked(self, method: Callable[..., object], *arguments: object) -> object:
        """A device takes one call at a time."""
        with self._lock:
            return method(*arguments)

    def _read(self, switch: str, register: str, index: int) -> list[int]:
        return cast(EmulatedSwitch, self._switches[switch]).read(register, index)

    def _packets(self, share: Share) -> int:
        if share.processor and share.processor.engines:
            return self._processors[share.switch].packets(share.epoch)
        counted = self._targets[share.switch].counted_entries(self._topology, share.switch, share.entries)
        hits = self._switches[share.switch].hits(counted)
        return max(0, hits - self._earlier_packets[share.switch, share.epoch])  # The switch may have restarted.


class RemoteAgents:
    """It claims them for as long as it lives. It gives up sooner than the manager's clients, who then hear why."""

    def __init__(self, address: str, security: Security) -> None:
        self._address, self._client = address, Client(_SERVICE, address, security)
        try:
            self._client.call("ping", None, None, _CALL_SECONDS)  # They may still be starting.
        except ToolError as error:  # A server's hint is for ranks.
            raise type(error)(str(error).replace("set EPIC_TOKEN", "give --agents-token-file")) from None
        self._claim = self._client.claim(_CALL_SECONDS)
        self._down_until, self._why_down = 0.0, ""

    def install(self, share: Share) -> None:
        self._call("install", share, None)

    def remove(self, share: Share) -> None:
        self._call("remove", share, None)

    def inventory(self, _: None) -> Inventory:
        inventory: Inventory = self._call("inventory", None, Inventory)
        return inventory

    def counts(self, wanted: WantedCounts) -> dict[str, Counts]:
        """It claims nothing, and its failure does not count as the agents being down."""
        found: dict[str, Counts] = self._client.call(
            "counts", wanted, dict[str, Counts], _PING_SECONDS, _CONNECT_SECONDS
        )
        return found

    def hold(self, shares: list[Share]) -> None:
        self._call("hold", shares, None)

    def health(self) -> Health:
        health: Health = self._call("health", None, Health)
        return health

    def serving(self) -> None:
        return None

    def faults(self) -> dict[str, str]:
        """By address, what is wrong with them; empty if nothing is."""
        try:
            return {self._address: self.health().fault}
        except EpicError as error:
            return {self._address: str(error)}

    def close(self) -> None:
        self._claim.cancel()

    def _call(self, method: str, request: Any, shape: Any) -> Any:
        if time.monotonic() < self._down_until:  # Or each request that waited for this one would wait as long again.
            raise Unreachable(self._why_down)
        try:
            self._client.call("ping", None, None, _PING_SECONDS, _CONNECT_SECONDS)
            if not self._claim.is_active():
                self._claim = self._client.claim(_PING_SECONDS)
            return self._client.call(method, request, shape, _CALL_SECONDS, _CONNECT_SECONDS)
        except Unreachable as error:
            self._down_until, self._why_down = time.monotonic() + _DOWN_SECONDS, str(error)
            raise
