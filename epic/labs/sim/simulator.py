"""The deterministic simulator: the real host core and the emitted P4, on a virtual clock."""

from __future__ import annotations

import logging
import weakref
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import TypeVar

from epic.emit.bundle import Bundle
from epic.ir.cpu import IDEAL, Cpu
from epic.ir.host import Call, Counters, Options
from epic.ir.latency import SWITCH_LATENCY
from epic.ir.processor import IDLE
from epic.ir.program import Collective
from epic.ir.topology import Port, Topology
from epic.ir.types import DType, Kind, Operator
from epic.labs.library import library
from epic.labs.settings import Settings
from epic.labs.sim.markers import Markers
from epic.labs.sim.nics import NicCounters, c_settings, naming_nics
from epic.labs.switches import start_switches
from epic.labs.wiring import is_internal, processor_node, with_one_port_each, with_processors
from epic.lower.composites import Composition
from epic.lower.configs import processor_configs
from epic.runtime.arrays import Array, address_of
from epic.support.errors import CollectiveError, ToolError
from epic.support.headers import CData

T = TypeVar("T")
_EVENTS_PER_TURN = 50_000  # Between turns, Python sees Ctrl-C.
_log = logging.getLogger(__name__)


@lru_cache(maxsize=1024)
def _c_call(call: Call) -> CData:
    return library().new("epic_call", call)


@dataclass(frozen=True)
class QueueCounters:
    """Of all switches together."""

    overflows: int
    marks: int
    """Those that the simulator made, for programs that make none."""
    pauses: int
    longest_bytes: int


class Operation:
    """One call of one rank. Its properties hold once the simulator has run."""

    def __init__(self, struct: CData, rank: CData, kept_alive: tuple[object, ...]) -> None:
        self._struct, self._rank, self._kept_alive = struct, rank, kept_alive
        self.error = ""

    @property
    def started(self) -> float:
        return float(self._struct.started_ps) / 1e12

    @property
    def finished(self) -> float:
        return float(self._struct.finished_ps) / 1e12

    @property
    def is_done(self) -> bool:
        return bool(self._struct.is_done)

    def _collect(self) -> None:
        if self._struct.status:
            self.error = library().text(self._rank.core.error)


def _allocated(result: T) -> T:
    if not result:
        raise ToolError("the simulator ran out of memory")
    return result


def _byte_costs(cpu: Cpu, call: CData) -> dict[str, float]:
    if not cpu.takes_time:
        return {}
    spec = Collective("", list(Kind)[call.kind], "", list(DType)[call.type], list(Operator)[call.op])
    rounded = spec.dtype if spec.rounds_floats else None
    return {
        "tree_byte_ps": 1e12 * cpu.byte_seconds(True, rounded, call.lane_bits),
        "ring_byte_ps": 1e12 * cpu.byte_seconds(False, rounded, call.lane_bits),
    }


def _options(settings: Settings, min_retransmit_ns: int) -> Options:
    return Options(
        round(settings.timeout * 1e9),
        round(settings.min_retransmit * 1e9) or min_retransmit_ns,
        fresh_switches=1,
        fallback_ns=round(settings.fallback * 1e9),
        reproducible=int(settings.reproducible),
    )


class Simulator:
    has_ideal_hosts = False
    """Whatever the fabric says, where something else sets their pace."""

    def __init__(self, bundle: Bundle, settings: Settings | None = None, idle_processors: Iterable[str] = ()) -> None:
        self._plan, self._settings = bundle.plan, settings or Settings()
        self._lab, self._ffi = library().c, library().ffi
        self._topology = Topology(with_one_port_each(bundle.plan.fabric))
        self.composition = Composition(bundle.plan, self._topology)
        processors = dict.fromkeys(idle_processors, IDLE) | processor_configs(bundle.plan, self._topology)
        wiring = Topology(with_processors(self._topology, processors))
        self._nodes = {name: index for index, name in enumerate(wiring.ports)}
        self._processors = {switch: library().new("processor_config", config) for switch, config in processors.items()}
        self._planned_ns = {switch: config.longest_timeout_ns for switch, config in processors.items()}
        # One for the whole fabric, as a manager has it. A quick host would otherwise flood a slow one with resends.
        self._floor_ns = round(
            1e9 * max((self._cpu(name).min_retransmit for name in self._plan.fabric.servers), default=0)
        )
        self._groups: dict[str, CData] = {}
        self._links = [self._link(name, port) for name, ports in wiring.ports.items() for port in ports]
        _log.info("starting a %s of the fabric %s", type(self).__name__, bundle.plan.fabric.name)
        self.switches = start_switches(bundle)
        self._markers = Markers(bundle, self._topology, self.switches)
        self._start()

    def restart(self, settings: Settings) -> None:
        """Goes back to time zero, with new ranks and blank registers. Much quicker than a new simulator."""
        self._destroy()
        if settings.nics.keys() != self._settings.nics.keys():
            self._groups.clear()
        self._settings = settings
        for name in self.switches:
            self.wipe(name)
        self._start()

    def wipe(self, switch: str) -> None:
        """Blanks a switch's registers, as a reboot would. It keeps its entries."""
        self._lab.sim_clear_switch(self.switches[switch].handle)

    def set_loss(self, node: str, peer: str, loss: float) -> None:
        """From now on, of the frames from one node to its neighbour, on any cable. 1 cuts that direction."""
        for channel in self._channels(node, peer):
            channel.link.faults.loss = loss

    def cut(self, node: str, peer: str) -> None:
        """Both directions, for good. No route changes."""
        self.set_loss(node, peer, 1)
        self.set_loss(peer, node, 1)

    def stop(self, host: str) -> None:
        """As SIGSTOP would, except that what arrives meanwhile is lost."""
        self._handle.nodes[self._nodes[host]].is_stopped = True

    def stop_processor(self, switch: str) -> None:
        """The switch goes on routing."""
        self.stop(processor_node(self._topology, switch))

    def resume(self, host: str) -> None:
        self._handle.nodes[self._nodes[host]].is_stopped = False
        self._lab.sim_wake(self._handle, self._nodes[host], self._handle.now)

    @property
    def now(self) -> float:
        return float(self._handle.now) / 1e12

    def native_node(self, name: str) -> tuple[CData, int]:
        """The simulator's address and a node's index, for C code that stands in for a host."""
        return self._handle, self._nodes[name]

    def _channels(self, node: str, peer: str) -> list[CData]:
        channels = self._handle.nodes[self._nodes[node]].ports
        return [channels[port.number] for port in self._topology.parallel(node, peer)]

    def _link(self, name: str, port: Port) -> CData:
        ends = {"node": self._nodes[name], "port": port.number, "peer": self._nodes[port.peer]}
        wire = {field: getattr(port.wire, field) for field in ("mtu", "rate", "delay", "loss")}
        wire["vlan"] = self._plan.interface(name).vlan
        internal = is_internal(name, port.peer)
        return self._ffi.new("sim_link *", {**ends, **wire, "peer_port": port.peer_port, "internal": internal})

    def _cpu(self, endpoint: str) -> Cpu:
        return IDEAL if self.has_ideal_hosts else self._topology.cpu(endpoint)

    def _min_retransmit_ns(self, planned_ns: int) -> int:
        """As the library chooses it for a real interface."""
        return int(self._lab.port_retransmit_ns(planned_ns, self._floor_ns)) if self._floor_ns else 0

    def _start(self) -> None:
        self._ranks: dict[tuple[str, int], CData] = {}
        self._operations: list[Operation] = []
        settings = {
            "faults": self._settings.faults,
            "buffer_bytes": self._settings.buffer,
            "switch_latency_ps": round(SWITCH_LATENCY * 1e12),
            "marking": self._settings.marking,
            "pause_bytes": self._settings.pfc,
        }
        pcap = self._settings.start_capture() or self._ffi.NULL
        self._handle = self._lab.sim_create(library().new("sim_settings", settings), len(self._nodes), pcap)
        if not self._handle:
            raise ToolError(f"cannot start the simulator: {library().strerror()}")
        self._destroy = weakref.finalize(self, self._lab.sim_destroy, self._handle)
        self._markers.set(self._settings.marking)
        for name, switch in self.switches.items():
            self._lab.sim_add_switch(self._handle, self._nodes[name], switch.handle, name in self._markers)
        for name, config in self._processors.items():
            nodes = self._nodes[processor_node(self._topology, name)], self._nodes[name]
            timeout = self._min_retransmit_ns(self._planned_ns[name])
            _allocated(self._lab.sim_add_processor(self._handle, *nodes, config, timeout))
        for name in self._plan.fabric.endpoints:
            if (cpu := self._cpu(name)).takes_time:
                own = self._handle.nodes[self._nodes[name]].cpu
                own.takes_time, own.message_ps = True, 1e12 * cpu.message_seconds
                own.byte_ps, own.copied_byte_ps = 1e12 * cpu.reducer_byte_seconds, 1e12 * cpu.byte_seconds(True)
        for link in self._links:
            _allocated(self._lab.sim_connect(self._handle, link))

    def call(
        self,
        group: str,
        rank: int,
        call: Call | CData,
        input: Array,
        output: Array,
        pause: float = 0.0,
        after: Operation | None = None,
    ) -> Operation:
        """Queues a call, which the rank makes `pause` seconds after its previous one.

        It also waits for `after`, a call of the same host in any group, and is not made if that fails.
        """
        handle = self._rank(group, rank)
        c_call = _c_call(call) if isinstance(call, Call) else self._ffi.addressof(call)
        costs = _byte_costs(self._cpu(self.composition.groups[group].hosts[rank]), c_call)
        struct = self._ffi.new("sim_operation *", {"call": c_call[0], "pause_ps": round(pause * 1e12), **costs})
        struct.input, struct.output = (self._ffi.cast("void *", address_of(each)) for each in (input, output))
        if after:
            struct.after = after._struct
        self._operations.append(Operation(struct, handle, (input, output, c_call, after and after._struct)))
        self._lab.sim_enqueue(self._handle, handle, struct)
        return self._operations[-1]

    def run(self) -> None:
        """Runs until every queued call has returned."""
        while (state := self._lab.sim_run(self._handle, _EVENTS_PER_TURN)) == self._lab.SIM_RUNNING:
            if not self._handle.events.count:
                waiting = sum(not operation.is_done for operation in self._operations)
                raise CollectiveError(f"the simulation came to a standstill with {waiting} of its calls unfinished")
        _allocated(state != self._lab.SIM_OUT_OF_MEMORY)
        if state != self._lab.SIM_FINISHED:
            raise ToolError(f"cannot write the capture: {library().strerror()}")
        while self._operations:
            self._operations.pop()._collect()

    def run_events(self, count: int) -> None:
        """Runs a little, so that something can be done to the fabric in mid-call."""
        self._lab.sim_run(self._handle, count)

    def advance(self, seconds: float) -> None:
        """Runs for so long, whether or not the calls finish."""
        end = self._handle.now + round(seconds * 1e12)
        self._lab.sim_run_until(self._handle, end)
        self._handle.now = end

    def counters(self, group: str, rank: int) -> Counters:
        return Counters(**library().as_dict(self._ffi.addressof(self._rank(group, rank), "counters")))

    def nic_counters(self, group: str, rank: int) -> NicCounters:
        """All zero for a rank on the software transport."""
        return NicCounters(**library().as_dict(self._ffi.addressof(self._rank(group, rank), "nic_counters")))

    @property
    def queues(self) -> QueueCounters:
        return QueueCounters(**library().as_dict(self._ffi.addressof(self._handle, "queues")))

    def _rank(self, name: str, rank: int) -> CData:
        """A rank's process starts when it is first used."""
        if (name, rank) not in self._ranks:
            group = self.composition.groups[name]
            if name not in self._groups:
                numbered = naming_nics(self.composition.group_config(name), group.hosts, self._settings.nics)
                self._groups[name] = library().new("epic_group", numbered)
            node, config = self._nodes[group.hosts[rank]], self._groups[name]
            planned_ns = max(config.members[rank].tree.retransmit_ns, config.everyone.retransmit_ns)
            options = library().new("epic_options", _options(self._settings, self._min_retransmit_ns(planned_ns)))
            if nic := self._settings.nics.get(group.hosts[rank]):
                handle = self._lab.sim_add_nic_rank(self._handle, node, config, rank, options, c_settings(nic))
            else:
                handle = self._lab.sim_add_rank(self._handle, node, config, rank, options)
            self._ranks[name, rank] = _allocated(handle)
        return self._ranks[name, rank]
