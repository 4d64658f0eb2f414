"""The lab of `--on local`."""

from __future__ import annotations

import socket
import tempfile
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from epic.labs.lab import Hosts, Lab, T, Testbed
from epic.labs.local.fabric import LocalFabric
from epic.labs.managed import Managed
from epic.labs.settings import Settings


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
