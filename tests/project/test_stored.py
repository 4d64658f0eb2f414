"""What any release has stored must open, whole, and work. tests/samples.py wrote the archives.

If one of these fails, mend the reader. Writing a released archive again would hide what users will meet.
"""

import json
import re
import tarfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
import numpy as np
import pytest

import epic
from epic.control.manager.journal import StateFile
from epic.control.manager.ledger import Terms
from epic.control.manager.policies import Policy
from epic.control.manager.service import Manager
from epic.control.messages import MemberId, Turn
from epic.control.rpc import Security
from epic.emit.entries import switch_entries
from epic.ir import memory
from epic.labs.local.fabric import LocalFabric
from epic.labs.managed import Managed
from epic.labs.settings import Settings
from epic.labs.workload.jobs import read_arrays
from epic.support.stored import parse_versioned
from epic.targets.registry import capacity_of
from epic.tools.diagnose.evidence import diagnose, read_evidence
from epic.tools.diagnose.job import describe, read_log
from tests.support.common import DATA, run_right
from tests.support.managed import groups_in

BUNDLES = ["translated", "augmented", "mixed"]


@pytest.fixture(params=sorted((DATA / "stored").iterdir()), ids=lambda path: path.name)
def samples(request, tmp_path):
    with tarfile.open(request.param) as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            (tmp_path / member.name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / member.name).write_bytes(archive.extractfile(member).read())
    return tmp_path


def edit(path, change):
    document = json.loads(path.read_text())
    change(document)
    path.write_text(json.dumps(document))


def holds(whole, part):
    if isinstance(part, dict):
        return all(key in whole and holds(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(holds, whole, part))
    return whole == part


def stored_bundles():
    """Each archive with each of its bundles. Those with servers came with version 3."""
    archives = sorted((DATA / "stored").iterdir())
    pairs = [(path, name) for path in archives for name in BUNDLES + ["servers"] * (int(path.name[0]) >= 3)]
    ids = [f"{path.name}-{name}" for path, name in pairs]
    return pytest.mark.parametrize(("samples", "name"), pairs, ids=ids, indirect=["samples"])


@stored_bundles()
def test_a_bundle_opens_whole_and_is_written_back_the_same(samples, name):
    bundle = epic.Bundle.read(samples / name)
    assert holds(json.loads(msgspec.json.encode(bundle.plan)), json.loads(bundle.files["plan.json"]))
    bundle.write(samples / "copy")
    for path in (samples / name / "plan.json", *filter(Path.is_file, (samples / name).glob("*/**/*"))):
        assert (samples / "copy" / path.relative_to(samples / name)).read_bytes() == path.read_bytes()


def test_a_stored_plan_gives_the_entries_that_its_programs_take(samples):
    """The model checker writes them anew, and this bundle has a Tofino."""
    bundle = epic.Bundle.read(samples / "translated")
    for switch, entries in switch_entries(bundle.plan).items():
        assert entries == bundle.entries(switch)


@stored_bundles()
def test_a_bundle_gives_the_results_that_it_gave(samples, name):
    inputs = read_arrays(samples / name / "input.npz")
    outcomes = run_right(epic.Bundle.read(samples / name), inputs)
    assert (outcomes["total"].outputs == inputs["total"].sum(axis=0, dtype=np.int32)).all()
    with np.load(samples / name / "output.npz") as before:
        assert outcomes["mean"].outputs.tobytes() == before["mean"].tobytes()
        assert outcomes["peak"].outputs[1].tolist() == before["peak"][1].tolist() == inputs["peak"].max(axis=0).tolist()


def test_a_manager_gives_out_no_more_than_a_stored_program_has(samples):
    bundle = epic.Bundle.read(samples / "augmented")
    sizes = {name: int(size) for size, name in re.findall(r"register<.*>\((\d+)\) (\w+);", bundle.program("left"))}
    words = sizes.get("words") or sizes["cells"]  # Its name in version 1.
    room = sizes["slot_tags"], words, sizes["arrival_tags"], sizes["inputs"] - 1, sizes["edges_behind"] - 1
    assert capacity_of(bundle.plan.fabric.switches[0]).fits(memory.Footprint(*room))


@pytest.mark.parametrize("name", BUNDLES)
def test_a_manager_serves_new_groups_on_stored_programs(samples, name):
    managed = Managed.of(epic.Bundle.read(samples / name), Terms())
    hosts = ["h0", "h1", "h2"] if name == "mixed" else ["h3", "h4", "h5"]

    def add(rank):
        with epic.connect(rank=rank, size=3, group="g", manager=address, timeout=60) as comm:
            return set(comm.allreduce(np.full(3000, rank + 1, np.int32))), comm.uses_switches

    with closing(LocalFabric(managed, Settings(), samples / "f")) as fabric, ThreadPoolExecutor(3) as pool:
        manager = Manager(managed.bundle.plan, hosts, managed.terms, fabric.agents)
        server, address = manager.serve("127.0.0.1:0", Security())
        try:
            assert list(pool.map(add, range(3))) == [({6}, True)] * 3
        finally:
            server.stop(None)


def test_a_manager_takes_up_its_groups_turns_and_migrations(samples):
    path, managed = (
        samples / "manager.json",
        Managed.of(epic.Bundle.read(samples / "translated"), Terms(Policy.TEMPORAL)),
    )
    before = groups_in(path)
    with closing(LocalFabric(managed, Settings(), samples / "f")) as fabric:
        manager = Manager(managed.bundle.plan, managed.hosts, managed.terms, fabric.agents, path)
        assert [(group.key, group.hosts) for group in manager.status(None).groups] == [
            ("a", ("h0", "h1", "h2")),
            ("b", ("h3", "h4")),
        ]
        assert manager.begin_turn(Turn(MemberId("a", 1, "a1"), 0))
    after = groups_in(path)
    assert holds(after["a"], before["a"])
    assert holds(after["b"]["migration"], {"moves": {"1": "h5"}, "verdict": "called off"})


def test_records_tell_the_same_story(samples):
    logs = [read_log(path) for path in sorted((samples / "records").glob("10.0.0.2-*.probe"))]
    assert [describe(record) for log in logs for record in log.records] == [
        "allreduce(xor) of uint64[5] by tree",
        "allgather of float64[3] by tree",
        "barrier by tree",
    ]
    (finding,) = diagnose(read_evidence(samples / "records")).findings
    assert (finding.verdict, finding.ranks) == ("hang_not_entered", (2,))
    assert "the oldest open slot of switch0 lacks rank 2" in finding.evidence


def test_a_later_version_of_any_format_asks_for_an_upgrade(samples):
    for path in ("mixed/plan.json", "augmented/switch/top1.entries.json", "manager.json", "records/switches.json"):
        (samples / path).write_text(json.dumps({"version": 99}))
    probe = min((samples / "records").glob("*.probe"))
    probe.write_bytes(probe.read_bytes()[:8] + (99).to_bytes(4, "little") + probe.read_bytes()[12:])
    advice = r"has format version 99, but this epicc reads \d+: upgrade epicc"
    for name in ("mixed", "augmented"):
        with pytest.raises(epic.InputError, match=advice):
            epic.Bundle.read(samples / name)
    with pytest.raises(epic.InputError, match=advice):
        StateFile(samples / "manager.json").load(0)
    assert len(re.findall(advice, "\n".join(read_evidence(samples / "records").problems))) == 2


@dataclass
class Later:
    version: int
    sizes: list[dict[str, int]] = field(default_factory=list)
    added: str = "as before"


def test_a_later_release_reads_an_earlier_version():
    assert parse_versioned('{"sizes": [{"a": 1}], "version": 1}', Later, 2, "f") == Later(1, [{"a": 1}], "as before")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"version": 0}', "f is damaged: there is no format version 0"),
        ('{"sizes": []}', "missing required field `version`"),
        (
            '{"version": 1, "size": []}',
            "unknown field 'size' at `$`: if a later epicc wrote it, upgrade; otherwise, did",
        ),
        ('{"version": 1, "sizes": [{"a": 1, "a": 2}]}', "gives 'a' twice at `$.sizes[0]`"),
    ],
)
def test_nothing_is_passed_over(text, message):
    with pytest.raises(epic.InputError, match=re.escape(message)):
        parse_versioned(text, Later, 1, "f")


def first(document, table):
    return next(entry for entry in document["tables"] if entry["table"] == table)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda entries: entries["tables"].append(entries["tables"][0]), "has two entries for"),
        (lambda entries: first(entries, "routing.routes")["match"].update(destination="10.0.0.9/24"), "not a prefix"),
        (lambda entries: first(entries, "translation.edges")["parameters"].update(peer="10.0.0.0/8"), "be a prefix"),
        (lambda entries: entries["multicast"][0].update(id=0), "numbered from 1"),
        (lambda entries: entries["multicast"].append(entries["multicast"][0]), "given twice"),
        (lambda entries: (replicas := entries["multicast"][0]["replicas"]).append(replicas[0]), "given twice"),
        (lambda entries: entries.update(multicasts=entries.pop("multicast")), "did you mean 'multicast'"),
    ],
)
def test_entries_that_a_real_switch_would_refuse_are_refused(samples, damage, message):
    edit(samples / "augmented/switch/left.entries.json", damage)
    with pytest.raises(epic.InputError, match=rf"left\.entries\.json .*{message}"):
        epic.Bundle.read(samples / "augmented")


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("notes.txt", b"these are my arrays", "'notes.txt' in .* is not an array"),
        ("other.npy", b"\x93NUMPY\x01\x00\x04\x00{'a\n", "'other.npy' in .* is not an array"),
        ("total", b"", "has two arrays named 'total'"),
    ],
)
def test_an_archive_with_more_than_arrays_is_refused(tmp_path, name, data, message):
    np.savez(tmp_path / "in.npz", total=np.zeros(3))
    with zipfile.ZipFile(tmp_path / "in.npz", "a") as archive:
        archive.writestr(name, data)
    with pytest.raises(epic.InputError, match=message):
        read_arrays(tmp_path / "in.npz")
