"""An agent for each switch. They live with the switches, and so remember what is installed when a manager restarts."""

from __future__ import annotations

import threading
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

import msgspec

from epic.control.device import Device
from epic.control.messages import Inventory, Share
from epic.control.rpc import Client, Security, serve
from epic.control.witness import Witness
from epic.ir.entries import SwitchEntries
from epic.ir.plan import Plan

_SERVICE = "epic.v1.Agents"
_CALL_SECONDS = 10


def fingerprint(plan: Plan) -> int:
    """Of what entries depend on, which link rates are not."""
    cables = [(link.a, link.a_port, link.b, link.b_port) for link in plan.fabric.links]
    return zlib.crc32(msgspec.json.encode((plan.fabric.switches, cables, plan.addresses)))


class _Locked:
    """A device takes one call at a time."""

    def __init__(self, device: Device, lock: threading.RLock) -> None:
        self._device, self._lock = device, lock

    def call(self, method: str, *arguments: Any) -> Any:
        with self._lock:
            return self._device.call(method, *arguments)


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
        self._earlier_packets: dict[tuple[str, int], int] = {}
        """BMv2's counters still hold what an edge's last owner sent."""
        self._lock = threading.RLock()
        self._plan = plan
        self._witness: Witness | None = None

    @contextmanager
    def witnessed(self, directory: Path) -> Iterator[None]:
        """Meanwhile, keeps what the switches count in this directory of the ranks' records."""
        with self._lock:
            devices: dict[str, Device] = {name: _Locked(each, self._lock) for name, each in self._switches.items()}
            self._witness = witness = Witness(self._plan, devices, directory)
            for share in (share for held in self._shares.values() for share in held.values()):
                witness.follow(share.switch, share.epoch, share.entries)
        try:
            with witness.running():
                yield
        finally:
            self._witness = None

    def install(self, share: Share) -> None:
        with self._lock:
            if share.epoch not in self._shares[share.switch]:
                self._switches[share.switch].call("install", share.entries)
                if share.processor:
                    self._processors[share.switch].call("attach", share.epoch, share.processor)
                self._shares[share.switch][share.epoch] = share
                self._earlier_packets[share.switch, share.epoch] = 0
                self._earlier_packets[share.switch, share.epoch] = self._packets(share)
                if witness := self._witness:
                    witness.follow(share.switch, share.epoch, share.entries)

    def remove(self, share: Share) -> None:
        """Only the switch and the epoch need be given."""
        with self._lock:
            if installed := self._shares[share.switch].pop(share.epoch, None):
                self._past_packets[share.switch] += self._packets(installed)
                del self._earlier_packets[share.switch, share.epoch]
                if witness := self._witness:
                    witness.forget(share.switch, share.epoch)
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
        hits = int(self._switches[share.switch].call("hits", SwitchEntries(tables=from_children)))
        return hits - self._earlier_packets[share.switch, share.epoch]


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
