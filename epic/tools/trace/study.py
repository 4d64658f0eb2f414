"""`epicc trace`, end to end."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from epic.emit.bundle import Bundle
from epic.formats.pcap import is_capture
from epic.formats.sheets import write_sheet
from epic.ir.plan import Plan
from epic.ir.units import format_size
from epic.labs.mininet.isolation import isolated
from epic.labs.mininet.network import require_mininet
from epic.labs.mininet.routers import RoutedNetwork
from epic.labs.settings import Settings
from epic.support.errors import InputError
from epic.support.files import reading
from epic.tools.trace.capture import captured_flows
from epic.tools.trace.flows import Workload
from epic.tools.trace.imbalance import Load
from epic.tools.trace.linux import LinuxNetwork
from epic.tools.trace.network import Network, StaticRoute
from epic.tools.trace.p4 import P4Network
from epic.tools.trace.pin_ports import pin_ports
from epic.tools.trace.pin_routes import pin_routes
from epic.tools.trace.planned import planned_flows
from epic.tools.trace.table import table_flows, write_flows
from epic.tools.trace.walk import Trace, walk

PIN_METHODS = ("ports", "routes")


@dataclass(frozen=True)
class Request:
    flows: Path | None = None
    """A capture or a CSV; without one, the flows are the plan's."""
    collectives: tuple[str, ...] = ()
    min_bytes: int = 0
    pin: str | None = None


@dataclass(frozen=True)
class Study:
    before: Load
    notes: list[str]
    pin: str | None = None
    after: Load | None = None
    routes: dict[StaticRoute, str] = field(default_factory=dict)
    """Each with the command that installs it, if one does."""

    @property
    def changed_ports(self) -> list[tuple[Trace, Trace]]:
        pairs = zip(self.before.traces, self.after.traces, strict=True) if self.after else ()
        return [(old, new) for old, new in pairs if old.flow.key != new.flow.key]


def study(plan: Plan, network: Network, request: Request) -> Study:
    flows, notes = _workload(plan, network, request)
    large = [flow for flow in flows if flow.size >= request.min_bytes]
    if not large:
        reason = f"none has {format_size(request.min_bytes)}" if flows else "no collective leaves its host"
        raise InputError(f"there are no flows to trace: {reason}")
    if len(large) < len(flows):
        notes.append(f"left out {len(flows) - len(large)} flows of less than {format_size(request.min_bytes)}")
    before = Load(walk(large, network, network.links), network.links)
    choosers = {node for pool in before.pools for node, _ in pool}
    notes += network.caveats([name for name in network.links.topology.switches if name in choosers])
    if request.pin == "routes":
        after, routes = pin_routes(before, network)
        if after.collisions:
            notes.append("a route moves all flows to one address together, so source ports may balance them better")
        return Study(before, notes, request.pin, after, dict(zip(routes, network.commands(routes), strict=True)))
    return Study(before, notes, request.pin, pin_ports(before, network) if request.pin else None)


def study_in_mininet(plan: Plan, request: Request, seconds: float) -> Study:
    """For those who have no routers at hand: starts the fabric in Mininet, with Linux routers."""
    require_mininet(plan, {})
    return isolated(_in_lab, plan, request, seconds)


def _in_lab(plan: Plan, request: Request, seconds: float) -> Study:
    return study(plan, LinuxNetwork(plan, RoutedNetwork(plan, Settings()).prefix, seconds=seconds), request)


def _workload(plan: Plan, network: Network, request: Request) -> Workload:
    if request.flows is None:
        return planned_flows(plan, network, request.collectives)
    if request.flows.exists() and not request.flows.is_file():
        raise InputError(f"cannot read {request.flows}: it is not a regular file")
    with reading(request.flows) as file:
        read = captured_flows if is_capture(file) else table_flows
    return read(request.flows, network)


def save_table(study: Study, path: Path) -> None:
    """The flows with their source ports, or the static routes."""
    if study.pin == "routes":
        write_sheet(path, ("router", "command"), ((route.switch, line) for route, line in study.routes.items()))
    else:
        write_flows(path, (trace.flow for trace in (study.after or study.before).traces))


def save_bundle(study: Study, bundle: Bundle, directory: Path) -> None:
    """With the routes among its entries."""
    P4Network(bundle).with_routes(list(study.routes)).bundle.write(directory)
