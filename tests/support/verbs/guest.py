"""A QEMU guest with Soft-RoCE, in which rank.c runs. Start one only under `isolated`, which also ends it."""

import socket
import struct
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from epic.ir import wire
from epic.ir.entries import format_mac
from epic.ir.host import Counters
from epic.runtime.binding import library
from epic.support import native

PATIENCE_SECONDS = 240


def as_bytes(struct, value):
    return library().ffi.buffer(library().new(struct, value))[:]


class Guest:
    patience_seconds = PATIENCE_SECONDS

    def __init__(self, kernel, root, plan, topology, host):
        self.host, self._tap = host, f"tap{plan.fabric.hosts.index(host)}"
        self._console = Path(tempfile.gettempdir(), f"{self._tap}.log")
        self._mtu, gateway = topology.ports[host][0].wire.mtu, topology.home(host)
        self._mac, gateway_mac = (format_mac(wire.mac_of(plan.address(node))) for node in (host, gateway))
        settings = (
            f"ADDRESS={plan.addresses[host]} GATEWAY={plan.addresses[gateway]} GATEWAY_MAC={gateway_mac} "
            f"MTU={self._mtu} RANKS={len(plan.fabric.hosts)}"
        )
        near, far = socket.socketpair()
        near.settimeout(self.patience_seconds)
        self._port = near.makefile("rwb")
        options = {
            "-accel": "tcg",  # KVM can hang inside another virtual machine.
            "-display": "none",
            "-serial": "stdio",
            "-kernel": kernel,
            "-initrd": root,
            "-append": f"console=ttyS0 quiet panic=-1 mitigations=off cryptomgr.notests no_timer_check {settings}",
            "-netdev": f"tap,id=link,ifname={self._tap},script=no,downscript=no",
            "-chardev": f"socket,id=test,fd={far.fileno()}",
        }
        devices = (
            f"virtio-net-pci,netdev=link,mac={self._mac},romfile=",
            "virtio-serial",
            "virtserialport,chardev=test",
        )
        command = ["qemu-system-x86_64", "-nodefaults", "-no-reboot"]
        command += [word for pair in (*options.items(), *(("-device", each) for each in devices)) for word in pair]
        command += self.hardware()
        with far, self._console.open("w") as console:
            subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=console, stderr=console, pass_fds=[far.fileno()])

    def hardware(self):
        """More of QEMU's options."""
        return ["-m", "256"]

    def queue_pairs(self):
        """Waits until the guest has booted."""
        return {index: int(qpn) for index, qpn in enumerate(np.frombuffer(self._take(), np.uint32)) if qpn}

    def take_place_in(self, network):
        """The host's node gives up its addresses, and becomes a bridge between its link and the guest's tap."""
        native.run_tool(["ip", "link", "set", self._tap, "netns", str(network.pid(self.host))])
        commands = [
            "address flush dev eth1",
            "link set eth1 address 06:00:00:00:00:01",
            "link add name br0 type bridge",
        ]
        commands += [f"link set {name} mtu {self._mtu} master br0 up" for name in ("eth1", self._tap)]
        network.configure(self.host, "ip", [*commands, "link set br0 up"])

    def open(self, config, rank, options):
        """Returns the error, if any."""
        arrays = (
            ("epic_seat", config.everyone.seats),
            ("epic_seat", config.leaders.seats),
            ("epic_member", config.members),
        )
        self._give(b"o", np.uint32(rank), as_bytes("epic_options", options), as_bytes("epic_group", config))
        self._give(*(b"".join(as_bytes(name, each) for each in array) for name, array in arrays))
        self._give(*(np.array(member.qpns, np.uint32) for member in config.members))
        return self._take().decode()

    def start(self, job, rank):
        self._give(
            b"x",
            as_bytes("epic_call", job.call),
            job.inputs[rank],
            np.uint64(job.output_shape[1] * job.inputs.itemsize),
        )

    def finish(self):
        """The error, if any, and the output."""
        return self._take().decode(), self._take()

    def shell(self, command):
        """It runs in a child of the rank, with the variables of init.sh."""
        self._give(b"s", command.encode() + b"\0")
        self._take()

    def counters(self):
        self._give(b"c")
        return Counters(**library().as_dict(library().ffi.from_buffer("epic_counters *", self._take())))

    def close(self):
        self._give(b"q")
        self._take()

    def _give(self, *messages):
        for message in (memoryview(each).tobytes() for each in messages):
            self._port.write(struct.pack("Q", len(message)) + message)
        self._port.flush()

    def _take(self):
        try:
            return self._port.read(*struct.unpack("Q", self._port.read(8)))
        except (OSError, struct.error):
            raise RuntimeError(f"{self.host} does not answer. Its console:\n{self._console.read_text()}") from None
