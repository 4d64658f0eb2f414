"""A small switch that runs BMv2's program within tighter limits. See docs/how-to/add-a-target.md."""

from epic.ir.capabilities import Capabilities, Operation
from epic.ir.fabric import Switch
from epic.ir.latency import Latency
from epic.ir.topology import Topology
from epic.ir.types import Mode
from epic.targets.bmv2.target import Bmv2
from epic.targets.interface import Misfit

PORTS = 16


class Toy(Bmv2):
    capabilities = Capabilities((Mode.TRANSLATED,), frozenset({Operation.ADD}), lane_bits=(32,), largest_payload=512)
    default_memory = 512 << 10

    def misfit(self, switch: Switch, highest_port: int) -> Misfit | None:
        if highest_port > PORTS:
            return Misfit(f"'{switch.name}' has {PORTS} ports, and no port {highest_port}", "add a tier of switches")
        return None

    def latency(self, topology: Topology, switch: str, mode: Mode) -> Latency:
        return Latency(2e-6)
