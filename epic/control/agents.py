"""An agent for each switch. They live with the switches, and so remember what is installed when a manager restarts."""

from __future__ import annotations

import threading
import zlib
from collections import Counter
from typing import Any, Protocol

import msgspec

from epic.control.messages import Inventory, Share
from epic.control.rpc import Client, Security, serve
from epic.ir.entries import SwitchEntries
from epic.ir.plan import Plan

_SERVICE = "epic.v1.Agents"
_CALL_SECONDS = 10


def fingerprint(plan: Plan) -> int:
    """Of what entries depend on, which link rates are not."""
    cables = [(link.a, link.a_port, link.b, link.b_port) for link in plan.fabric.links]
    return zlib.crc32(msgspec.json.encode((plan.fabric.switches, cables, plan.addresses)))


class Device(Protocol):
    """A switch (`install`, `remove`, `hits`) or its processor (`attach`, `detach`), in whichever process or thread."""

    def call(self, method: str, *arguments: Any) -> Any: ...


class AgentService(Protocol):
    def install(self, share: Share) -> None: ...
    def remove(self, share: Share) -> None: ...
    def inventory(self, _: None) -> Inventory: ...


class Agents:
    """Installing what is installed, or removing what is not, does nothing."""

    def __init__(
        self,
        plan: Plan,
        switches: dict[str, Device],
        processors: dict[str, Device],
        local_fabric: str | None = None,
        min_retransmit_ns: int = 0,
    ) -> None:
        self._switches, self._processors = switches, processors
        self._facts = local_fabric, min_retransmit_ns, fingerprint(plan)
        self._shares: dict[str, dict[int, Share]] = {name: {} for name in switches}
        self._past_packets: Counter[str] = Counter()
        self._lock = threading.Lock()

    def install(self, share: Share) -> None:
        with self._lock:
            if share.epoch not in self._shares[share.switch]:
                self._switches[share.switch].call("install", share.entries)
                if share.processor:
                    self._processors[share.switch].call("attach", share.epoch, share.processor)
                self._shares[share.switch][share.epoch] = share

    def remove(self, share: Share) -> None:
        """Only the switch and the epoch need be given."""
        with self._lock:
            if installed := self._shares[share.switch].pop(share.epoch, None):
                self._past_packets[share.switch] += self._packets(installed)
                self._switches[share.switch].call("remove", installed.entries)
                if installed.processor:
                    self._processors[share.switch].call("detach", share.epoch)

    def inventory(self, _: None) -> Inventory:
        with self._lock:
            packets = {
                name: {epoch: self._packets(each) for epoch, each in held.items()}
                for name, held in self._shares.items()
            }
            return Inventory(packets, dict(self._past_packets), *self._facts)

    def serve(self, address: str) -> Any:
        return serve(_SERVICE, (self.install, self.remove, self.inventory), address, Security())[0]

    def _packets(self, share: Share) -> int:
        if share.processor and share.processor.engines:
            return int(self._processors[share.switch].call("packets", share.epoch))
        from_children = [entry for entry in share.entries.tables if entry.action == "from_child"]
        return int(self._switches[share.switch].call("hits", SwitchEntries(tables=from_children)))


class RemoteAgents:
    def __init__(self, address: str) -> None:
        self._client = Client(_SERVICE, address, Security())

    def install(self, share: Share) -> None:
        self._client.call("install", share, None, _CALL_SECONDS)

    def remove(self, share: Share) -> None:
        self._client.call("remove", share, None, _CALL_SECONDS)

    def inventory(self, _: None) -> Inventory:
        inventory: Inventory = self._client.call("inventory", None, Inventory, _CALL_SECONDS)
        return inventory
