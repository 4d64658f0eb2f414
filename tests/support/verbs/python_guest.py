"""A guest that runs this machine's own programs, from its root file system, which 9p shares read-only."""

import os
import shlex
import sys
import tempfile
from pathlib import Path

from epic.support import native
from tests.support.common import ROOT
from tests.support.verbs.guest import Guest

HOST_ADDRESS = "198.18.0.2"
"""At which QEMU gives a guest the loopback of the namespace that QEMU runs in."""
_PROGRAM_SECONDS = 900
_PREPARE = f"""set -e
ip link set eth1 up
ip address add 198.18.0.15/24 dev eth1
mkdir /host
options=trans=virtio,version=9p2000.L,msize=512000
mount -t 9p -o $options,ro,cache=loose root /host
for each in proc sys dev; do mount --bind /$each /host/$each; done
mount -t 9p -o $options scratch /host$1
mount --bind /host$1/cpuinfo /host/proc/cpuinfo
ping -c 1 -W 60 {HOST_ADDRESS}
"""
_WARM_UP = """
import epic.cli.main, epic.cli.join, epic.runtime.communicator, numpy.random
from epic.runtime.binding import library
library()
"""


def environment():
    """In which this machine builds what an emulated processor can run, and a guest then finds it in the cache."""
    return {
        "PATH": os.environ["PATH"],
        "PYTHONPATH": str(ROOT),
        "PYTHONPYCACHEPREFIX": str(native.cache_root() / "guest-bytecode"),
        "EPICC_CACHE": str(native.cache_root()),
        "EPICC_CFLAGS": "-march=x86-64",
        "EPIC_JOIN": shlex.join([sys.executable, "-m", "epic", "join"]),
        "OPENBLAS_NUM_THREADS": "1",
    }


def in_environment(command, **more):
    return ["env", "-i", *(f"{name}={value}" for name, value in (environment() | more).items()), *map(str, command)]


def warm_up():
    """A guest cannot write to the cache, and would take many minutes to compile."""
    native.run_tool(in_environment([sys.executable, "-c", _WARM_UP]))


class PythonGuest(Guest):
    """It can write only in the temporary directory, which has the same path there."""

    patience_seconds = _PROGRAM_SECONDS

    def hardware(self):
        shares = "security_model=none,multidevs=remap"
        return [
            *("-m", "768", "-cpu", "Nehalem"),  # NumPy needs x86-64-v2.
            *("-virtfs", f"local,path=/,mount_tag=root,readonly=on,{shares}"),
            *("-virtfs", f"local,path={tempfile.gettempdir()},mount_tag=scratch,{shares}"),
            *("-netdev", "user,id=management,net=198.18.0.0/24,ipv6=off"),
            *("-device", "virtio-net-pci,netdev=management,romfile="),
        ]

    def prepare(self):
        """Waits until the guest has booted."""
        self.queue_pairs()
        # The cache's keys hold the processor's flags, so the guest must claim this machine's.
        Path(tempfile.gettempdir(), "cpuinfo").write_text(Path("/proc/cpuinfo").read_text())
        self.shell(shlex.join(["sh", "-c", _PREPARE, "sh", tempfile.gettempdir()]))

    def run(self, command, **variables):
        self.shell(shlex.join(["chroot", "/host", "/usr/bin/env", *in_environment(command, **variables)[1:]]))
