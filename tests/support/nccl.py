"""Builds tests/programs/nccl_host, writes its scripts, and reads what it leaves."""

import json
import os
import subprocess
from functools import cache

import numpy as np

from epic.support import native
from tests.support.common import ROOT, epicc

HOST = ROOT / "tests" / "programs" / "nccl_host"
# In the order of NCCL's codes. A bfloat16 is kept as the float32 that begins with it.
TYPES = ["int8", "uint8", "int32", "uint32", "int64", "uint64", "float16", "float32", "float64", "bfloat16"]
OPS = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}
SANITIZERS = "-O1 -g1 -Werror -fsanitize=address,undefined -fno-sanitize-recover=all"


@cache
def host_command(flags=""):
    """The host and the plugin, both built with these flags."""
    plugin = epicc("flags", "--nccl", env=os.environ | {"EPICC_CFLAGS": flags}).stdout.strip()

    def build(directory):
        command = ["cc", "-Wall", "-Wextra", "-Werror", *flags.split(), f"-I{native.NCCL}", *HOST.glob("*.c")]
        subprocess.run([*command, "-o", directory / "host", "-pthread", "-ldl"], check=True)

    inputs = [flags, native.NCCL / "nccl_abi.h", *sorted(HOST.iterdir())]
    return native.cached("nccl-host", inputs, build) / "host", plugin


def encode(values, dtype):
    if dtype == "bfloat16":
        return (np.asarray(values, np.float32).view(np.uint32) >> 16).astype(np.uint16)
    return np.asarray(values).astype(dtype)


def decode(data, dtype):
    if dtype == "bfloat16":
        return (np.frombuffer(data, np.uint16).astype(np.uint32) << 16).view(np.float32)
    return np.frombuffer(data, dtype)


class Communicator:
    """`members` are ranks of the job, in the order of their ranks here."""

    def __init__(self, directory, members, version=12, net_channels=0, channels=9):
        self.directory, self.ranks, self._tasks = directory, len(members), []
        self._lines = [" ".join(map(str, (version, net_channels, channels, len(members), *members)))]
        directory.mkdir()
        self._save()

    def add(self, verb, rows=(), dtype="uint8", op="sum", parts=1, fate="none"):
        """Returns the task's name. `rows` has each rank's input."""
        name, data = f"{verb}-{dtype}-{op}-{len(self._lines)}", [encode(row, dtype) for row in rows]
        for rank, row in enumerate(data):
            (self.directory / f"{name}.in.{rank}").write_bytes(row.tobytes())
        codes = TYPES.index(dtype), list(OPS).index(op), encode([0], dtype).itemsize
        self._lines.append(" ".join(map(str, (verb, name, *codes, parts, fate))))
        self._save()
        if data:
            self._tasks.append((name, verb, dtype, op, [decode(row.tobytes(), dtype) for row in data]))
        return name

    def _save(self):
        (self.directory / "script").write_text("\n".join(self._lines) + "\n")

    def read(self, name, kind, rank, dtype):
        return decode((self.directory / f"{name}.{kind}.{rank}").read_bytes(), dtype)

    def results(self):
        """NCCL's code for each rank, or None if it did not come to its end."""
        ended = [(self.directory / f"script.result.{rank}").exists() for rank in range(self.ranks)]
        return [
            int(self.read("script", "result", rank, "int32")[0]) if is_there else None
            for rank, is_there in enumerate(ended)
        ]

    def check(self, names=None):
        """Every output, or those named, must be exactly NumPy's."""
        for name, verb, dtype, op, rows in self._tasks:
            for rank in range(self.ranks) if names is None or name in names else ():
                got = self.read(name, "out", rank, dtype)
                np.testing.assert_array_equal(
                    got, _expected(verb, OPS[op], np.array(rows), rank), f"{name}, rank {rank}"
                )


def _expected(verb, op, rows, rank):
    if verb == "messages":
        return rows[rank - 1]
    if verb == "allgather":
        return rows.ravel()
    total = op.reduce(rows, dtype=rows.dtype)
    return total if verb == "allreduce" else np.split(total, len(rows))[rank]


def launch_host(communicators, *fabric, flags="", status=0, **variables):
    """What the hosts printed, and the manager's report."""
    report = communicators[0].directory.parent / "report.json"
    command = *host_command(flags), *(each.directory for each in communicators)
    done = epicc("launch", *fabric, "--report", report, "--", *command, status=status, env=os.environ | variables)
    assert "Sanitizer" not in done.stderr and "runtime error" not in done.stderr, done.stderr
    return done, json.loads(report.read_text())
