"""A fabric in Mininet whose switches are Linux routers: the plan's routes, and the kernel's own ECMP."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from epic.ir.plan import Plan
from epic.labs.mininet.network import Network
from epic.labs.mininet.processes import visiting_network
from epic.labs.settings import Settings
from epic.support.errors import ToolError
from epic.targets import ecmp

# Policy 1 hashes the same fields, but trusts any hash that a packet brings, and a veth passes on its socket's.
_SETTINGS = {
    "ip_forward": 1,
    "fib_multipath_hash_policy": 3,
    "fib_multipath_hash_fields": 0x37,
}
_TURNED_OFF = ("rp_filter", "send_redirects")  # Each is on if either the interface or "all" has it on.


class RoutedNetwork(Network):
    """Make one only under `isolated`, after `require_mininet`. A node has its plan's address, and one MAC."""

    def __init__(self, plan: Plan, settings: Settings) -> None:
        super().__init__(replace(plan, interfaces={}), settings)  # VLANs and gateways do not change a path.
        for switch in self.topology.switches:
            self._set_up_kernel(switch)
            self.configure(switch, "ip", self._router_commands(switch))
        for endpoint in plan.fabric.endpoints:
            self.add_default_route(endpoint)
        if self.has_wires:
            for node in self.topology.ports:
                self.disable_offloads(node)

    def _set_up_kernel(self, switch: str) -> None:
        directory = Path("/proc/sys/net/ipv4")
        places = ["all", *(f"eth{port.number}" for port in self.topology.ports[switch])]
        settings = _SETTINGS | {f"conf/{place}/{name}": 0 for place in places for name in _TURNED_OFF}
        with visiting_network(self.pid(switch)):
            # In a kernel without it all namespaces share one seed, and each tier splits flows as the one below did.
            if (directory / "fib_multipath_hash_seed").exists():
                settings["fib_multipath_hash_seed"] = ecmp.salt(switch)
            for name, value in settings.items():
                try:
                    (directory / name).write_text(f"{value}\n")
                except OSError as error:
                    reason = f"cannot set net.ipv4.{name}: {error.strerror}"
                    raise ToolError(f"{reason}; the kernel must have multipath routing with hash policy 3") from None

    def _neighbours(self, node: str) -> Iterator[str]:
        for port in self.topology.ports[node]:
            peer = f"{self.plan.addresses[port.peer]} lladdr {self.mac(port.peer)}"
            yield f"neighbour add {peer} dev eth{port.number} nud permanent"

    def _router_commands(self, switch: str) -> Iterator[str]:
        ports = {port.number: port for port in self.topology.ports[switch]}
        yield f"address add {self.plan.addresses[switch]}/32 dev lo"
        yield from (f"link set eth{number} address {self.mac(switch)}" for number in ports)
        yield from self._neighbours(switch)
        for route in self.plan.routes[switch]:
            hops = [ports[number] for number in route.ports if number in ports]  # Not an engine's processor.
            if hops and hops[0].peer in self.topology.switches:
                words = (f"nexthop via {self.plan.addresses[hop.peer]} dev eth{hop.number} onlink" for hop in hops)
                yield f"route add {route.prefix} {' '.join(words)}"
            elif hops:
                yield f"route add {route.prefix} dev eth{hops[0].number}"
