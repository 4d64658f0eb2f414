"""Writes an archive with a sample of every stored format: python -m tests.samples tests/data/stored/N.tar.xz

An archive that has been released is never written again. When a format gains something, add one.
"""

import shutil
import sys
import tarfile
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np

import epic
from epic.control.manager.ledger import Terms
from epic.control.manager.policies import Policy
from epic.control.manager.service import Manager
from epic.control.messages import Join, MemberId, Part, Proposal, Turn
from epic.labs.local.fabric import LocalFabric
from epic.labs.managed import Managed
from epic.labs.settings import Settings
from epic.labs.workload.jobs import make_jobs, write_arrays
from tests.support.common import epicc
from tests.support.managed import join_all

RACKS = """fabric racks {{
    switch top[2] : {0}
    switch left : {1}
    switch right : {2}
    host h[6]
    link h[0:3] -- left
    link h[3:6] -- right
    link left, right -- top[*] {{ rate = 40Gbps }}
}}
group everyone = h[*] {{ first_psn = 16777210, window = 8, dscp = 26{3} }}
group rack = h[0:3] {{ window = 4 }}
collective total = allreduce(sum) of int32[100] over everyone
collective mean = allreduce(avg) of bfloat16[70] over rack {{ tolerance = 0.01 }}
collective peak = reduce(max) of int32[*] over rack to 1
collective step = barrier over everyone
collective shards = reduce_scatter(sum) of bfloat16[3000] over everyone {{ tolerance = ring }}
collective weights = allgather of bfloat16[500] over everyone {{ overlaps = shards }}
collective tokens = alltoall of int32[30] over rack
"""
SERVERS = """fabric servers {
    switch rail[2] : plain
    host h[3]
    host spare : reducer
    link h[*] -- rail[0] { address = "192.0.2.10/24", gateway = "192.0.2.1", vlan = 7, mac = "02:00:5e:10:00:01" }
    link h[*] -- rail[1]
    link spare -- rail[0] { rate = 400Gbps }
    link rail[0] -- rail[1] { cables = 2 }
}
group job = h[*] { ranks_per_host = 2, mesh = (across = 3, inside = 2) }
group nodes = h[*]
collective total = allreduce(sum) of int32[9000] over job
collective mean = allreduce(avg) of bfloat16[70] over job.inside
collective peak = reduce(max) of int32[*] over nodes to 1
collective step = barrier over job.across
"""
BUNDLES = {
    "servers": (SERVERS, "auto"),
    "translated": (RACKS.format("bmv2", "tofino", "bmv2", ""), "translated"),
    "augmented": (RACKS.format("bmv2", "bmv2", "bmv2", ""), "augmented"),
    "mixed": (RACKS.format("plain", "engine", "plain", ", multipath = cells"), "auto"),
}
# Records number the words of the language in order, so these are among the last of theirs.
RECORDED = """group pair = 2 ranks
group trio = 3 ranks
collective bits = allreduce(xor) of uint64[5] over pair
collective joined = allgather of float64[3] over pair
collective step = barrier over trio
"""


def write_bundle(directory, text, mode):
    directory.mkdir()
    (directory / "spec.epic").write_text(text)
    epicc("compile", "spec.epic", "--mode", mode, "-o", ".", cwd=directory)
    for sources in (path for path in (directory / "host").iterdir() if path.is_dir()):
        shutil.rmtree(sources)  # Long, and nothing but a C compiler reads them.
    peaks = np.random.default_rng(1).integers(-99, 99, (3, 33), np.int32)
    jobs = make_jobs(epic.Bundle.read(directory).plan, {"peak": peaks}, 1)
    write_arrays(directory / "input.npz", {job.spec.name: job.inputs for job in jobs})
    epicc("run", ".", "--input", "input.npz", "--output", "output.npz", cwd=directory)


def write_state(path, bundle, scratch):
    """Group a is in the middle of a turn, and group b of a migration."""
    managed = Managed.of(bundle, Terms(Policy.TEMPORAL))
    with closing(LocalFabric(managed, Settings(), scratch / "fabric")) as fabric:
        manager = Manager(managed.bundle.plan, managed.hosts, managed.terms, fabric.agents, scratch / "state")
        for group, hosts in (("a", (0, 1, 2)), ("b", (3, 4))):
            members = [MemberId(group, rank, f"{group}{rank}") for rank in range(len(hosts))]
            join_all(manager, [Join(member, len(hosts), hosts[member.rank]) for member in members])
        assert manager.begin_turn(Turn(MemberId("a", 0, "a0"), 0))
        manager.propose(Proposal(Part(MemberId("b", 0, "b0"), 0), {1: "h5"}, 60))
    shutil.copy(scratch / "state", path)


def write_samples(root, scratch):
    for name, (text, mode) in BUNDLES.items():
        write_bundle(root / name, text, mode)
    write_state(root / "manager.json", epic.Bundle.read(root / "translated"), scratch)
    (scratch / "spec.epic").write_text(RECORDED)
    options = "--mode", "translated", "--absent", 2, "--records", root / "records"
    epicc("run", scratch / "spec.epic", *options, status=1)


def anonymous(member):
    member.uid = member.gid = member.mtime = 0
    member.uname = member.gname = ""
    return member


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as root, tempfile.TemporaryDirectory() as scratch:
        write_samples(Path(root), Path(scratch))
        with tarfile.open(sys.argv[1], "w:xz") as archive:
            archive.add(root, ".", filter=anonymous)
