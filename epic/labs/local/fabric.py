"""The local fabric: the simulator's switches and links on the real clock, with ranks on Unix sockets. Needs no root."""

from __future__ import annotations

import os
import queue
import socket
import tempfile
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import closing
from pathlib import Path
from typing import Any

from epic.control.agents.service import Agents
from epic.labs.lab import Hosts, Lab, T, Testbed
from epic.labs.managed import Managed
from epic.labs.processors import Processors
from epic.labs.settings import Settings
from epic.labs.sim.simulator import Simulator
from epic.labs.wiring import processor_of
from epic.support.errors import ToolError
from epic.support.proxies import through

_CALL_SECONDS = 30


class LocalFabric(Simulator):
    """One thread runs it, and also makes every change to it, between packets."""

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
        hosts = set(plan.fabric.hosts)
        self._addresses = self._ffi.new("uint32_t[]", [plan.address(n) if n in hosts else 0 for n in self._nodes])
        if not self._lab.sim_listen(self._handle, self._listener.fileno(), self._addresses):
            raise ToolError("there is not enough memory for the local fabric")
        self._work: queue.SimpleQueue[tuple[Future[Any], Any, tuple[Any, ...]] | None] = queue.SimpleQueue()
        self._wake = os.eventfd(0, os.EFD_SEMAPHORE | os.EFD_CLOEXEC)
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()
        firsts = {name: self._handle.nodes[self._nodes[processor_of(name)]].processor for name in managed.processors}
        processors = {name: through(self.between_packets, Processors(first, 0)) for name, first in firsts.items()}
        switches = {name: through(self.between_packets, each) for name, each in self.switches.items()}
        self.agents = Agents(plan, switches, processors, str(path))

    def between_packets(self, function: Any, *arguments: Any) -> Any:
        result: Future[Any] = Future()
        self._work.put((result, function, arguments))
        os.eventfd_write(self._wake, 1)
        if not wait([result], _CALL_SECONDS).done:
            raise ToolError("the local fabric has stopped")
        return result.result()

    def close(self) -> None:
        self._work.put(None)
        os.eventfd_write(self._wake, 1)
        self._thread.join()
        self._listener.close()
        self._path.unlink(missing_ok=True)

    def _serve(self) -> None:
        while True:
            self._lab.sim_serve(self._handle, self._wake)
            os.eventfd_read(self._wake)
            if (work := self._work.get()) is None:
                return
            result, function, arguments = work
            try:
                result.set_result(function(*arguments))
            except Exception as error:
                result.set_exception(error)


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
