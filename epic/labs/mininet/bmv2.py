"""Real BMv2: compiling with p4c, and starting and programming simple_switch_grpc."""

from __future__ import annotations

import subprocess
import tempfile
from collections.abc import Iterable
from functools import cache, partial
from multiprocessing.connection import wait
from pathlib import Path

from epic.control.agents.keeper import Keeper
from epic.emit.bundle import Bundle
from epic.ir import wire
from epic.ir.entries import SwitchEntries, TableEntry
from epic.ir.fabric import Switch
from epic.ir.plan import Plan
from epic.labs.library import library
from epic.labs.mininet.emulation import Emulation
from epic.labs.mininet.lab import MininetLab
from epic.labs.mininet.network import require_mininet
from epic.labs.mininet.processes import START_SECONDS, Remote
from epic.labs.settings import Settings
from epic.labs.switches import build_programs
from epic.support.errors import ToolError
from epic.targets.bmv2.compiler import compile_program
from epic.targets.bmv2.target import Bmv2, require_p4runtime
from epic.targets.connection import Connection
from epic.targets.registry import target_of

TOOLS = {
    "p4c-bm2-ss": "install p4c as https://github.com/p4lang/p4c describes, or use --on mininet",
    "simple_switch_grpc": "install BMv2 as https://github.com/p4lang/behavioral-model describes, or use --on mininet",
}
_GRPC_ADDRESS = "127.0.0.1:9559"  # In the switch's own namespace.
_DEVICE = 1
_PACKET_NS = 2_000_000
# A tree has up to two multicast groups, and each replica id in each takes an entry of both levels.
_MULTICAST_LIMITS = {
    "--max-mc-groups": 2 * wire.MAX_TREES,
    "--max-l1-entries": 3 * wire.ACK_REPLICA,
    "--max-l2-entries": 3 * wire.ACK_REPLICA,
}


def can_run(switch: Switch) -> bool:
    """Whether BMv2 can run this switch's program. Beside BMv2, the others run on the embedded switch."""
    return target_of(switch).architecture == "v1model"


def compile_programs(bundle: Bundle) -> dict[str, Path]:
    names = (switch.name for switch in bundle.plan.fabric.switches if can_run(switch))
    return {name: compile_program(bundle.program(name), bundle.includes(name)) for name in names}


@cache
def _multicast_options() -> list[str]:
    """By default BMv2 holds 4,096 groups and as many replicas. Not every release can be told otherwise."""
    usage = subprocess.run(["simple_switch_grpc", "--help"], capture_output=True, text=True, timeout=START_SECONDS)
    known = usage.stdout + usage.stderr
    return [word for option, limit in _MULTICAST_LIMITS.items() if option in known for word in (option, str(limit))]


def _most_in_flight(plan: Plan) -> int:
    """Of one tree's packets. A timer that fires before BMv2 has worked through them only lengthens its queues."""
    most = 0
    for collective in plan.collectives:
        group = plan.group(collective.spec.group)
        size = collective.spec.nominal_length(len(group.hosts)) * collective.spec.dtype.size
        for tree in group.trees:
            most = max(most, min(tree.window, size // tree.payload) * len(tree.edges))
    return most


class Bmv2Switch(Keeper):
    """Starts on the interfaces of the calling process's namespace, and is kept as `epicc agent` keeps a switch."""

    def __init__(self, name: str, ports: list[int], compiled: Path, entries: SwitchEntries) -> None:
        self._name, self._compiled = name, compiled
        self._log = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        interfaces = [argument for port in ports for argument in ("-i", f"{port}@eth{port}")]
        command = ["simple_switch_grpc", "--no-p4", "--device-id", str(_DEVICE), *interfaces]
        command += ["--", "--grpc-server-addr", _GRPC_ADDRESS, *_multicast_options()]
        self._process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=self._log, stderr=self._log)
        try:
            super().__init__(name, self._open, entries)
            self.settle()  # It started empty, so no earlier agent has left anything.
        except ToolError as error:
            raise self._failure(str(error)) from None

    def _open(self) -> Connection:
        from epic.control.agents.p4runtime import connect  # gRPC does not survive a fork, so it is loaded after.

        pipeline = self._compiled / "p4info.txtpb", self._compiled / "program.json"
        self._client = connect(_GRPC_ADDRESS, _DEVICE, *pipeline, lambda: self._process.poll() is None)
        return self._client

    def direct_count(self, entry: TableEntry) -> tuple[int, int]:
        return self._client.direct_count(entry)

    def work_until(self, control: int) -> None:
        while not wait([control], 1):  # Not select(), which takes only descriptors below 1024.
            if self._process.poll() is not None:
                raise self._failure(f"it ended with status {self._process.returncode}")

    def _failure(self, what: str) -> ToolError:
        self._log.seek(0)
        return ToolError(f"BMv2 failed on {self._name}: {what}\n{self._log.read()[-2000:]}".strip())


class Bmv2Emulation(Emulation):
    takes_gso_batches = False

    def __init__(self, bundle: Bundle, settings: Settings, idle_processors: Iterable[str] = ()) -> None:
        self.min_retransmit_ns = max(Bmv2.min_retransmit_ns, _PACKET_NS * _most_in_flight(bundle.plan))
        super().__init__(bundle, settings, idle_processors)

    @classmethod
    def prepare(cls, bundle: Bundle) -> None:
        require_mininet(bundle.plan, TOOLS)
        library()
        require_p4runtime()
        build_programs(bundle, skipped=compile_programs(bundle))

    def _start_switches(self, gso_batches: bool) -> None:
        network, remotes = self.network, []
        _multicast_options()  # Asked once, before the forks.
        for name, compiled in compile_programs(self._bundle).items():
            # With offloads on, libpcap sizes its buffer for 64 KiB frames and holds only a few.
            network.disable_offloads(name)
            ports = [port.number for port in network.topology.ports[name]]
            make = partial(Bmv2Switch, name, ports, compiled, self._bundle.entries(name))
            remotes.append(Remote.fork(f"switch {name}", network.pid(name), make))
            self.switches[name] = remotes[-1].proxy
        network.start_services(remotes)
        for remote in remotes:
            self._switch_pids.append(int(Path(f"/proc/{remote.pid}/task/{remote.pid}/children").read_text().split()[0]))
        super()._start_switches(gso_batches)


class Bmv2Lab(MininetLab):
    description = "emulated in Mininet on BMv2"
    emulation = Bmv2Emulation
