"""An agent for each switch. They live with the switches, and so remember what is installed when a manager restarts."""

from __future__ import annotations

import json
import threading
import time
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

from epic.control.agents.device import ProcessorDevice, SwitchDevice
from epic.control.messages import Inventory, Share
from epic.control.rpc import Client, Security, Unreachable, serve
from epic.control.telemetry.poller import CounterPoller
from epic.ir.entries import SwitchEntries
from epic.ir.plan import Plan
from epic.support.errors import EpicError
from epic.support.proxies import through

_SERVICE = "epic.v1.Agents"
_CALL_SECONDS, _PING_SECONDS, _CONNECT_SECONDS, _DOWN_SECONDS = 10, 3, 0.7, 1
_FINGERPRINTED = ("name", "kind", "memory", "pipes", "breakout")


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
    cables = [(link.a, link.a_port, link.b, link.b_port) for link in fabric.links]
    addresses = {node: plan.addresses[node] for node in (*(each.name for each in fabric.switches), *fabric.hosts)}
    return zlib.crc32(json.dumps((switches, cables, addresses), separators=(",", ":")).encode())


class AgentService(Protocol):
    def install(self, share: Share) -> None: ...
    def remove(self, share: Share) -> None: ...
    def inventory(self, _: None) -> Inventory: ...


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
        self._shares: dict[str, dict[int, Share]] = {name: {} for name in switches}
        self._past_packets: Counter[str] = Counter()
        self._earlier_packets: dict[tuple[str, int], int] = {}
        """A switch's counters may still hold what an edge's last owner sent."""
        self._lock = threading.RLock()
        self._plan = plan
        self._poller: CounterPoller | None = None

    @contextmanager
    def confirmed(self, directory: Path) -> Iterator[None]:
        """Meanwhile, keeps what the switches count in this directory of the ranks' records."""
        with self._lock:
            devices = {name: through(self._locked, each) for name, each in self._switches.items()}
            self._poller = poller = CounterPoller(self._plan, devices, directory)
            for share in (share for held in self._shares.values() for share in held.values()):
                poller.follow(share.switch, share.epoch, share.entries)
        try:
            with poller.running():
                yield
        finally:
            self._poller = None

    def install(self, share: Share) -> None:
        with self._lock:
            if share.epoch not in self._shares[share.switch]:
                self._switches[share.switch].install(share.entries)
                try:
                    if share.processor:
                        self._processors[share.switch].attach(share.epoch, share.processor)
                except EpicError:
                    self._switches[share.switch].remove(share.entries)
                    raise
                self._shares[share.switch][share.epoch] = share
                self._earlier_packets[share.switch, share.epoch] = 0
                self._earlier_packets[share.switch, share.epoch] = self._packets(share)
                if poller := self._poller:
                    poller.follow(share.switch, share.epoch, share.entries)

    def remove(self, share: Share) -> None:
        """Only the switch and the epoch need be given. A share that fails to go stays listed, to be removed again."""
        with self._lock:
            if installed := self._shares[share.switch].get(share.epoch):
                packets = self._packets(installed)
                if poller := self._poller:
                    poller.forget(share.switch, share.epoch)
                self._switches[share.switch].remove(installed.entries)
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
            return Inventory(packets, dict(self._past_packets), *self._facts)

    def ping(self, _: None) -> None:
        """Answers at once, even while a change is being made."""

    def serve(self, address: str) -> Any:
        rival = "another manager is running this fabric; stop it first, or give its address to the jobs"
        return serve(_SERVICE, (self.install, self.remove, self.inventory, self.ping), address, Security(), rival)[0]

    def _locked(self, method: Callable[..., object], *arguments: object) -> object:
        """A device takes one call at a time."""
        with self._lock:
            return method(*arguments)

    def _packets(self, share: Share) -> int:
        if share.processor and share.processor.engines:
            return self._processors[share.switch].packets(share.epoch)
        from_children = [entry for entry in share.entries.tables if entry.action == "from_child"]
        hits = self._switches[share.switch].hits(SwitchEntries(tables=from_children))
        return hits - self._earlier_packets[share.switch, share.epoch]


class RemoteAgents:
    """It claims them for as long as it lives. It gives up sooner than the manager's clients, who then hear why."""

    def __init__(self, address: str) -> None:
        self._client = Client(_SERVICE, address, Security())
        self._client.call("ping", None, None, _CALL_SECONDS)  # They may still be starting.
        self._claim = self._client.claim(_CALL_SECONDS)
        self._down_until, self._why_down = 0.0, ""

    def install(self, share: Share) -> None:
        self._call("install", share, None)

    def remove(self, share: Share) -> None:
        self._call("remove", share, None)

    def inventory(self, _: None) -> Inventory:
        inventory: Inventory = self._call("inventory", None, Inventory)
        return inventory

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
