"""A manager and the embedded switch, with guests as ranks 0 and 2 and a rank on the software transport between them."""

import tempfile
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait

from epic.control.agents.service import Agents
from epic.control.manager.service import Manager
from epic.control.rpc import Security
from epic.labs.mininet.emulation import Emulation
from epic.labs.settings import Settings
from epic.support import native
from tests.support.verbs.cluster import SOFT_RANK
from tests.support.verbs.python_guest import HOST_ADDRESS, PythonGuest, in_environment


class ManagedCluster:
    """Make one only under `isolated`."""

    def __init__(self, image, managed):
        plan, self._hosts = managed.bundle.plan, managed.hosts
        emulation = Emulation(managed.bundle, Settings(), managed.processors)
        self._network = emulation.network
        self._agents = Agents(plan, emulation.switches, emulation.processors, None, emulation.min_retransmit_ns)
        self.manager = Manager(plan, managed.hosts, managed.terms, self._agents)
        native.run_tool(["ip", "link", "set", "lo", "up"])
        self._server, address = self.manager.serve("127.0.0.1:0", Security())
        self._from_guests = f"{HOST_ADDRESS}:{address.rpartition(':')[2]}"
        self._local_server, self._from_host = self.manager.serve(f"unix:{tempfile.gettempdir()}/manager", Security())
        self._guests = {
            rank: PythonGuest(*image, plan, self._network.topology, host)
            for rank, host in enumerate(managed.hosts)
            if rank != SOFT_RANK
        }
        for guest in self._guests.values():
            guest.prepare()
            guest.take_place_in(self._network)

    def start(self, command):
        """Runs it as each rank. Nothing tells a rank its host or its transport."""
        threads = ThreadPoolExecutor(len(self._hosts))
        self._ranks = [threads.submit(self._run, rank, command) for rank in range(len(self._hosts))]

    def forget_trees(self):
        """The switch goes on routing, and the manager is not told."""
        self._agents.hold([])

    def is_running(self):
        return not any(each.done() for each in self._ranks)

    def finish(self):
        """The manager's last status."""
        for each in wait(self._ranks, return_when=FIRST_EXCEPTION).done:
            each.result()
        return self.manager.status(None)

    def _run(self, rank, command):
        job = {"RANK": rank, "WORLD_SIZE": len(self._hosts), "EPIC_JOB": "job"}
        if rank in self._guests:
            self._guests[rank].run(command, EPIC_MANAGER=self._from_guests, **job)
        else:
            words = in_environment(command, EPIC_MANAGER=self._from_host, **job)
            native.run_tool([*self._network.prefix(self._hosts[rank]), *words], PythonGuest.patience_seconds)
