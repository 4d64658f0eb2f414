"""An agent for each switch. They live with the switches, and so remember what is installed when a manager restarts."""

from __future__ import annotations

import json
import threading
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

from epic.control.device import Device
from epic.control.messages import Inventory, Share
from epic.control.rpc import Client, Security, serve
from epic.control.witness import Witness
from epic.errors import EpicError
from epic.ir.entries import SwitchEntries
from epic.ir.plan import Plan

_SERVICE = "epic.v1.Agents"
_CALL_SECONDS = 10
_FINGERPRINTED = ("name", "kind", "memory", "pipes", "breakout")


def fingerprint(plan: Plan) -> int:
    """Of what entries depend on, which link rates are not.

    Managers store it, so a fabric must keep its fingerprint for good: a new field may count only where it is not
    at its default.
    """
    fabric = plan.fabric
    switches = [{name: getattr(switch, name) for name in _FINGERPRINTED} for switch in fabric.switches]
    cables = [(link.a, link.a_port, link.b, link.b_port) for link in fabric.links]
    addresses = {node: plan.addresses[node] for node in (*(each.name for each in fabric.switches), *fabric.hosts)}
    return zlib.crc32(json.dumps((switches, cables, addresses), separators=(",", ":")).encode())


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
                try:
                    if share.processor:
                        self._processors[share.switch].call("attach", share.epoch, share.processor)
                except EpicError:
                    self._switches[share.switch].call("remove", share.entries)
                    raise
                self._shares[share.switch][share.epoch] = share
                self._earlier_packets[share.switch, share.epoch] = 0
                self._earlier_packets[share.switch, share.epoch] = self._packets(share)
                if witness := self._witness:
                    witness.follow(share.switch, share.epoch, share.entries)

    def remove(self, share: Share) -> None:
        """Only the switch and the epoch need be given. A share that fails to go stays listed, to be removed again."""
        with self._lock:
            if installed := self._shares[share.switch].get(share.epoch):
                packets = self._packets(installed)
                if witness := self._witness:
                    witness.forget(share.switch, share.epoch)
                self._switches[share.switch].call("remove", installed.entries)
                if installed.processor:
                    self._processors[share.switch].call("detach", share.epoch)
                self._past_packets[share.switch] += packets
                del self._shares[share.switch][share.epoch], self._earlier_packets[share.switch, share.epoch]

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
