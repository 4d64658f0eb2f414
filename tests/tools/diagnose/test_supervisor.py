"""Jobs under a manager that collects their records, and gives each a verdict."""

import json
import subprocess
import sys
import time
import urllib.request
from contextlib import ExitStack, closing
from dataclasses import replace

import pytest

from epic.control.manager.ledger import Terms
from epic.control.manager.service import Manager
from epic.control.messages import RECORDS_BLOCK_BYTES, MemberId, RecordsPart
from epic.control.rpc import Security
from epic.control.telemetry import records
from epic.control.telemetry.inbox import Inbox, Sender
from epic.labs.local.fabric import LocalFabric
from epic.labs.managed import Managed
from epic.labs.settings import Settings
from epic.support.errors import InputError
from epic.tools.diagnose.evidence import Thresholds, diagnose, read_evidence
from epic.tools.diagnose.supervisor import Supervisor
from tests.support.common import compile_text, epicc
from tests.support.incidents import scenario
from tests.support.managed import ROOM_FOR_TWO, add_rightly, hang_without, job, service, start_rank
from tests.support.scenarios.diagnosis_labs import simulate

STUCK = """import epic, sys
with epic.connect() as comm:
    comm.barrier()
    sys.stdin.read() if comm.rank == 1 else comm.barrier()"""


def eventually(look, is_right):
    deadline = time.monotonic() + 60
    while not is_right(found := look()):
        assert time.monotonic() < deadline, found
        time.sleep(0.05)
    return found


@pytest.mark.slow
def test_two_jobs_get_a_verdict_each_and_no_directory_is_shared(tmp_path, monkeypatch):
    (spec := tmp_path / "f.epic").write_text(ROOM_FOR_TWO)
    with ExitStack() as stack:
        _, agents = stack.enter_context(service("fabric", spec))
        options = "--agents", agents, "--state", tmp_path / "state", "--records", tmp_path / "all", "--patience", "0.5s"
        listening = "--listen", "127.0.0.1:0", "--metrics", "127.0.0.1:0"
        manager, address = stack.enter_context(service("manager", spec, *options, *listening, stderr=subprocess.PIPE))
        url = f"http://{manager.stderr.readline().split()[-1]}/metrics"
        for rank in range(3):  # Each has a directory of its own, as on a machine of its own.
            monkeypatch.setenv("EPIC_RECORDS", str(tmp_path / f"machine{rank}"))
            start_rank(stack, address, rank, sys.executable, "-c", STUCK)
        monkeypatch.delenv("EPIC_RECORDS")
        add_rightly(stack.enter_context(job(address, "b")), 0)
        wanted = {
            'epicc_job_verdict{epic_job="a",verdict="hang_not_entered"} 1.0',
            'epicc_job_blamed_rank{epic_job="a",rank="1"} 1.0',
            'epicc_job_verdict{epic_job="b",verdict="healthy"} 1.0',
        }

        def scrape():
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=30) as page:
                lines = page.read().decode().splitlines()
            return {line for line in lines if line.startswith(("epicc_job_verdict", "epicc_job_blamed"))}

        eventually(scrape, wanted.__eq__)
        status = json.loads(epicc("manager", "status", "--manager", address, "--json").stdout)
        found = {each["job"]: each for each in status["diagnoses"]}
        assert found["a"]["lines"][0] == "hang, not entered: rank 1"
        assert diagnose(read_evidence(tmp_path / "all" / "a"), Thresholds(0.5)).ranks == [1]
        samples = read_evidence(tmp_path / "all" / "a").counter_samples
        assert len(samples.hops) == 6 and min(samples.samples[-1].sent + samples.samples[-1].received) > 0
        assert samples.predictions


def test_a_verdict_outlives_its_job_until_another_takes_the_name(tmp_path, monkeypatch):
    monkeypatch.setattr(Supervisor, "least_seconds", 0.1)
    monkeypatch.setenv("EPIC_JOB", "../x")
    managed, inbox = Managed.of(compile_text(ROOM_FOR_TWO), Terms()), Inbox(tmp_path / "all")
    with ExitStack() as stack:
        agents = stack.enter_context(closing(LocalFabric(managed, Settings(), tmp_path / "f"))).agents
        manager = Manager(managed.bundle.plan, managed.hosts, managed.terms, agents, inbox=inbox)
        server, address = manager.serve("127.0.0.1:0", Security())
        stack.callback(server.stop, None)
        stack.enter_context(Supervisor(managed.bundle.plan, manager, agents, inbox, Thresholds()).running())

        def verdicts():
            return [(each.job, each.verdict, each.ranks) for each in manager.status(None).diagnoses]

        with job(address, "first") as comms:
            hang_without(2, comms)
        eventually(verdicts, [("../x", "hang_not_entered", [2])].__eq__)
        with job(address, "second") as comms:
            add_rightly(comms, 0)
        eventually(verdicts, [("../x", "healthy", [])].__eq__)
    assert [path.name for path in (tmp_path / "all").iterdir()] == ["%2E%2E%2Fx"]


def whole(data, rank):
    starts = range(0, len(data), RECORDS_BLOCK_BYTES)
    return RecordsPart(
        MemberId("g", rank, "p"), {n: data[at : at + RECORDS_BLOCK_BYTES] for n, at in enumerate(starts)}
    )


@pytest.fixture(scope="module")
def hung(tmp_path_factory):
    """Each rank's file of the world's records, in which rank 5 is absent."""
    directory = tmp_path_factory.mktemp("hung")
    simulate(replace(scenario("translated", ("absent", 5, 0.1)), times_out=False), directory)
    return [log.path.read_bytes() for log in read_evidence(directory).communicators[0].logs]


def sender_of(data):
    header = records.parse_header(data)
    return Sender("j", header.address, header.ranks, [header.side_qpn], False)


def test_a_rank_whose_report_is_late_is_not_blamed(hung, tmp_path):
    header = records.parse_header(hung[3])
    place = records.HEADER.size + header.calls_started * records.RECORD.itemsize
    earlier = header._replace(calls_started=header.calls_finished, has_asked=0)
    stale = bytearray(records.HEADER.pack(*earlier) + hung[3][records.HEADER.size :])
    stale[place : place + records.RECORD.itemsize] = bytes(records.RECORD.itemsize)
    inbox = Inbox(tmp_path)
    assert inbox.take(sender_of(stale), whole(bytes(stale), 3))
    inbox.hold_round(0, 0)
    assert all(inbox.take(sender_of(data), whole(data, rank)) for rank, data in enumerate(hung) if rank != 3)
    assert diagnose(read_evidence(tmp_path / "j")).ranks == [3, 5]
    inbox.hide_outdated(*inbox.jobs())
    assert diagnose(read_evidence(tmp_path / "j")).ranks == [5]
    assert inbox.take(sender_of(hung[3]), whole(hung[3], 3))
    assert len(read_evidence(tmp_path / "j").communicators[0].logs) == 8


def test_the_inbox_takes_only_a_ranks_own_whole_records(hung, tmp_path):
    inbox, sender, part = Inbox(tmp_path), sender_of(hung[0]), whole(hung[0], 0)
    assert not inbox.take(sender, RecordsPart(part.member, {0: part.blocks[0]}))
    for blocks in (whole(hung[1], 0).blocks, part.blocks | {1 << 40: b"x"}, part.blocks | {1: b"x"}):
        with pytest.raises(InputError, match="not the records of rank 0"):
            inbox.take(sender, RecordsPart(part.member, blocks))
    with pytest.raises(InputError, match="is truncated"):
        inbox.take(sender, RecordsPart(part.member, {}))
    assert inbox.take(sender, part) and inbox.take(sender, RecordsPart(part.member, {0: part.blocks[0]}))
    assert [path.read_bytes() for path in (tmp_path / "j").iterdir()] == [hung[0]]
