"""The local fabric: the simulator on the real clock, with ranks on shared memory. It needs no root."""

from __future__ import annotations

import socket
import tempfile
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path

from epic.control.agents.service import Agents
from epic.labs.lab import Hosts, Lab, T, Testbed
from epic.labs.managed import Managed
from epic.labs.processors import Processors
from epic.labs.settings import Settings
from epic.labs.sim.simulator import Simulator
from epic.labs.turns import Turns
from epic.labs.wiring import processor_node
from epic.support.errors import ToolError
from epic.support.proxies import through


class LocalFabric(Simulator):
    """One thread runs it, and also makes every change to it, between packets."""

    has_ideal_hosts = True

    def __init__(self, managed: Managed, settings: Settings, path: Path) -> None:
        super().__init__(managed.bundle, settings, managed.processors)
        plan, self._path = managed.bundle.plan, path
        self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK)
        try:
            self._listener.bind(str(path))
        except OSError as error:
            self._listener.close()
            raise ToolError(f"cannot listen on {path}: {error.strerror or error}") from None
        self._listener.listen(socket.SOMAXCONN)
        hosts = {*plan.fabric.hosts, *(nic.name for nic in plan.fabric.nics)}
        self._addresses = self._ffi.new("uint32_t[]", [plan.address(n) if n in hosts else 0 for n in self._nodes])
        if not self._lab.sim_listen(self._handle, self._listener.fileno(), self._addresses):
            raise ToolError("there is not enough memory for the local fabric")
        self._turns = Turns("the local fabric", partial(self._lab.sim_serve, self._handle))
        self.between_packets = self._turns.call
        firsts = {
            name: self._handle.nodes[self._nodes[processor_node(self._topology, name)]].processor
            for name in managed.processors
        }
        processors = {name: through(self.between_packets, Processors.behind(first)) for name, first in firsts.items()}
        switches = {name: through(self.between_packets, each) for name, each in self.switches.items()}
        self.agents = Agents(plan, switches, processors, str(path))

    def close(self) -> None:
        self._turns.stop()
        self._listener.close()
        self._path.unlink(missing_ok=True)


class LocalLab(Lab):
    description = "emulated on the local fabric"

    def manage(self, managed: Managed, settings: Settings, work: Callable[[Testbed], T]) -> T:
        with (
            tempfile.TemporaryDirectory(prefix="epicc-") as scratch,
            closing(LocalFabric(managed, settings, Path(scratch) / "fabric")) as fabric,
        ):
            with socket.socket() as probe:
                probe.bind(("127.0.0.1", 0))
                hosts = Hosts([()] * len(managed.hosts), {}, probe.getsockname())
            return work(Testbed(fabric.agents, hosts, scratch, (1, 2)))
