"""PyTorch Flight Recorder dumps as evidence."""

import json
import os
import pickle
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from epic.tools.diagnose.evidence import diagnose, read_evidence
from tests.support.common import ROOT, epicc, need

INCIDENTS = Path(os.environ.get("EPIC_SHARED", ROOT.parent / "shared")) / "data" / "flight-recorder"


def entry(number, name="all_reduce", group="0", state="scheduled", size=8):
    return {
        "process_group": (group, ""),
        "pg_id": int(group),
        "collective_seq_id": number,
        "profiling_name": f"nccl:{name}",
        "is_p2p": name.startswith(("send", "recv")),
        "input_sizes": [[size]],
        "input_dtypes": ["Float"],
        "state": state,
        "retired": state == "completed",
    }


def done(number, **more):
    return entry(number, state="completed", **more)


def write(directory, ranks, groups=None, as_json=False, statuses=None):
    config = {
        name: {"ranks": str(members)} for name, members in ({"0": list(range(len(ranks)))} | (groups or {})).items()
    }
    for rank, entries in enumerate(ranks):
        dump = {"version": "2.9", "entries": entries, "pg_config": config}
        for group, (enqueued, completed) in (statuses[rank] if statuses else {}).items():
            status = {"last_enqueued_collective": enqueued, "last_completed_collective": completed}
            dump.setdefault("pg_status", {})[group] = status
        if entries is not None:
            (directory / f"trace_{rank}").write_bytes(json.dumps(dump).encode() if as_json else pickle.dumps(dump, 2))


def verdict(directory):
    diagnosis = diagnose(read_evidence(directory))
    return diagnosis.verdict, diagnosis.ranks


@pytest.mark.parametrize("name", ["gpu_error_1st", "lock_gil_1st"])
def test_public_incidents_name_the_injected_ranks(name, tmp_path):
    if not (INCIDENTS / name).is_dir():
        pytest.skip("needs NVIDIA's dumps")
    injected = json.loads(re.search(r"\[.*\]", (INCIDENTS / name / "fault_injection.log").read_text())[0])
    for dump in (INCIDENTS / name).glob("_dump_*"):
        shutil.copy(dump, tmp_path)
    assert verdict(tmp_path)[1] == injected
    (tmp_path / "_dump_3").write_bytes((tmp_path / "_dump_3").read_bytes()[:1000])
    (tmp_path / "_dump_5").unlink()
    assert verdict(tmp_path)[1] == injected


STUCK = [done(1), entry(2)]


@pytest.mark.parametrize("as_json", [False, True])
@pytest.mark.parametrize(
    ("ranks", "expected"),
    [
        ([[done(1)]] * 3, ("healthy", [])),
        ([STUCK, [done(1)], STUCK], ("hang_not_entered", [1])),
        ([STUCK, STUCK, [done(1), entry(2, "broadcast")]], ("hang_inconsistent", [2])),
        ([[done(1), entry(2, size=9)], STUCK, STUCK], ("hang_inconsistent", [0])),
        ([[entry(1, "all_to_all", size=size)] for size in (1, 2, 2)], ("undecided", [])),
        ([STUCK, [done(1), done(2), entry(3)], [done(1), done(2), entry(3)]], ("hang_hardware", [0])),
        ([STUCK, STUCK, None], ("undecided", [])),
        ([[entry(0, "recv 0<-1")], [entry(0, "recv 1<-0")]], ("undecided", [])),
    ],
)
def test_classes(ranks, expected, as_json, tmp_path):
    write(tmp_path, ranks, as_json=as_json)
    assert verdict(tmp_path) == expected


def test_blame_follows_the_waits_across_groups_and_peers_are_local(tmp_path):
    ranks = [[entry(1, group="1")], [entry(0, "recv 0<-1", "2")], [], []]
    write(tmp_path, ranks, {"1": [0, 1], "2": [1, 3]})
    assert verdict(tmp_path) == ("hang_not_entered", [3])


def retired(number, name="all_reduce", state="started", **more):
    return entry(number, name, state=state, **more) | {"retired": True}


@pytest.mark.parametrize(
    ("ranks", "counts", "expected"),
    [
        ([[retired(1)], [], [retired(1)]], [(1, -1), (-1, -1), (1, -1)], ("hang_not_entered", [1])),
        ([[retired(1)]] * 3, [(1, -1)] * 3, ("undecided", [])),
        ([[retired(1)], [retired(1, "broadcast")], [retired(1)]], [(1, -1)] * 3, ("hang_inconsistent", [1])),
        ([[done(1), retired(1, "recv 0<-1")], [done(1)]], [(1, 1)] * 2, ("hang_not_entered", [1])),
        ([[done(1), retired(1, "recv 0<-1", "scheduled")], [done(1)]], [(2, 1), (1, 1)], ("hang_not_entered", [1])),
        ([[done(1), retired(1, "recv 0<-1", "scheduled")], [done(1)]], [(2, 2)] * 2, ("healthy", [])),
        ([[retired(1, state="scheduled")]] * 2, [(1, 1)] * 2, ("healthy", [])),
        ([[retired(1, state="scheduled")]] * 2, [(-1, -1)] * 2, ("healthy", [])),
    ],
)
def test_operations_that_were_retired_unfinished(ranks, counts, expected, tmp_path):
    write(tmp_path, ranks, statuses=[{"0": each} for each in counts])
    assert verdict(tmp_path) == expected


@pytest.mark.parametrize(("more", "expected"), [({"0": (1, 1)}, ("healthy", [])), ({}, ("hang_not_entered", [1]))])
def test_a_call_that_the_ring_has_overwritten_was_not_skipped(more, expected, tmp_path):
    ranks = [[retired(1, state="scheduled")], [retired(9, state="scheduled", group="1") | {"record_id": 9}]]
    write(tmp_path, ranks, {"1": [1]}, statuses=[{"0": (1, 1)}, {"1": (9, 9)} | more])
    assert verdict(tmp_path) == expected


WORLD, PART = entry(1), entry(1, group="1")
SEND, RECEIVE = entry(0, "send 0->1"), entry(0, "recv 1<-0")


@pytest.mark.parametrize(
    ("ranks", "members", "expected"),
    [
        ([[PART, WORLD], [WORLD, PART], [PART, WORLD]], [0, 1, 2], ("hang_not_entered", [1])),
        ([[PART, WORLD], [WORLD, PART]], [0, 1], ("undecided", [])),
        ([[PART, WORLD], [WORLD], [PART, WORLD], [WORLD]], [0, 1, 2], ("hang_not_entered", [1])),
        ([[PART, WORLD], [WORLD], [WORLD], [WORLD]], [0, 1], ("hang_not_entered", [1])),
        ([[WORLD], [PART, WORLD], [WORLD]], [0, 1, 2], ("hang_not_entered", [1])),
        ([[PART, WORLD], [PART, WORLD], [WORLD]], [0, 1], ("undecided", [])),
        ([[PART], [PART], [WORLD]], [0, 1], ("undecided", [])),
        ([[SEND, WORLD], [RECEIVE, WORLD], [WORLD]], [0], ("undecided", [])),
        ([[WORLD], [RECEIVE, WORLD], [WORLD]], [0], ("undecided", [])),
    ],
)
def test_groups_that_wait_for_each_other(ranks, members, expected, tmp_path):
    write(tmp_path, ranks, {"1": members})
    assert verdict(tmp_path) == expected


def numbered(ranks):
    return [[each | {"record_id": index} for index, each in enumerate(entries)] for entries in ranks]


def batch(rank, state, ranks=3):
    names = f"send {rank}->{(rank + 1) % ranks}", f"recv {rank}<-{(rank - 1) % ranks}"
    end = entry(1, "coalesced", state=state) | {"is_p2p": True}
    return [each | {"p2p_seq_id": 1} for each in (*(entry(1, name) for name in names), end)]


@pytest.mark.parametrize(
    ("tails", "expected"),
    [
        ([[done(2)]] * 3, ("healthy", [])),
        ([[entry(2)], [entry(2)], []], ("hang_not_entered", [2])),
        ([[entry(2)]] * 3, ("undecided", [])),
    ],
)
@pytest.mark.parametrize("only_active", [False, True])
def test_a_finished_batch_waits_for_nobody(tails, expected, only_active, tmp_path):
    ranks = numbered([[done(1), *batch(rank, "completed"), *tail] for rank, tail in enumerate(tails)])
    if only_active:
        ranks = [[each for each in entries if each["state"] != "completed"] for entries in ranks]
    write(tmp_path, ranks, statuses=[{"0": (1 + len(tail), 1 + (expected[0] == "healthy"))} for tail in tails])
    assert verdict(tmp_path) == expected


def test_a_rank_that_left_out_a_batch(tmp_path):
    write(tmp_path, numbered([[done(1), *batch(0, "scheduled")], [done(1), *batch(1, "scheduled")], [done(1)]]))
    assert verdict(tmp_path) == ("hang_not_entered", [2])


OLD_LIFE = [done(number) for number in range(1, 6)]


@pytest.mark.parametrize(
    ("lives", "expected"),
    [
        ([[done(1)]] * 3, ("healthy", [])),
        ([STUCK, STUCK, [done(1)]], ("hang_not_entered", [2])),
        ([[entry(1)], [entry(1)], []], ("hang_not_entered", [2])),
        ([[entry(1, "broadcast")]] * 3, ("undecided", [])),
    ],
)
def test_a_group_that_was_made_again(lives, expected, tmp_path):
    write(tmp_path, numbered([OLD_LIFE + [each | {"pg_id": 1} for each in life] for life in lives]))
    assert verdict(tmp_path) == expected


def write_lives(directory, ranks):
    """Each rank gives its entries, and the members that it last knew each group to have."""
    for rank, (entries, groups) in enumerate(ranks):
        config = {name: {"ranks": str(members)} for name, members in groups.items()}
        start = 1000 * (entries[0]["collective_seq_id"] > 1)  # The ring has gone round.
        entries = [each | {"record_id": start + index} for index, each in enumerate(entries)]
        dump = {"version": "2.9", "entries": entries, "pg_config": config}
        (directory / f"trace_{rank}").write_bytes(pickle.dumps(dump, 2))


def anew(entries, pg_id=2):
    return [each | {"pg_id": pg_id} for each in entries]


@pytest.mark.parametrize("members", [[0, 1], []])  # PyTorch may list none for a second default group.
@pytest.mark.parametrize("leaver", [0, 2])
@pytest.mark.parametrize(("before", "first"), [(OLD_LIFE, 1), ([], 900)])
@pytest.mark.parametrize("states", [("completed",) * 2, ("scheduled",) * 2, ("scheduled", None)])
def test_a_job_that_went_on_with_fewer_ranks(members, leaver, before, first, states, tmp_path):
    tails = [[entry(first + 1, state=state)] if state else [] for state in states]
    ranks = [(before + anew([done(first), *tail]), {"0": members, "1": [0, 1, 2]}) for tail in tails]
    ranks.insert(leaver, (OLD_LIFE, {"0": [0, 1, 2], "1": [0, 1, 2]}))
    write_lives(tmp_path, ranks)
    expected = {"completed": ("healthy", []), "scheduled": ("undecided", [])}
    assert verdict(tmp_path) == expected.get(states[1], ("hang_not_entered", [1 if leaver else 2]))
    assert f"rank {leaver} is left out" in diagnose(read_evidence(tmp_path)).problems[0]


@pytest.mark.parametrize(("old", "restarts"), [([0, 1, 2], False), ([0, 1, 2], True), ([0, 1], True)])
@pytest.mark.parametrize(("state", "expected"), [("completed", "healthy"), ("scheduled", "undecided")])
def test_a_subgroup_that_was_made_again_of_other_ranks(old, restarts, state, expected, tmp_path):
    def dump(rank):
        entries = [done(1), *[done(1, group="1")] * (rank in old), *anew([done(1)] * restarts)]
        later = anew([entry(1, group="1", state=state)], 3) if rank else []
        return entries + later, {"0": [0, 1, 2], "1": [1, 2] if rank else old}

    write_lives(tmp_path, list(map(dump, range(3))))
    assert verdict(tmp_path) == (expected, [])


def shaped(name, inputs, outputs, state="scheduled"):
    sides = {"input_sizes": [[n] for n in inputs], "output_sizes": [[n] for n in outputs]}
    return [
        entry(1, name, state=state)
        | sides
        | {"input_dtypes": ["Float"] * len(inputs), "output_dtypes": ["Float"] * len(outputs)}
    ]


@pytest.mark.parametrize("state", ["scheduled", "completed"])
@pytest.mark.parametrize(
    ("name", "first", "usual", "odd"),
    [
        ("all_gather", ([4], [12]), ([4], [12]), ([5], [15])),
        ("all_gather_into_tensor_coalesced", ([4, 1], [12, 3]), ([4, 1], [12, 3]), ([4, 2], [12, 6])),
        ("reduce_scatter", ([12], [4]), ([12], [4]), ([15], [5])),
        ("allreduce_coalesced", ([4, 4], [4, 4]), ([4, 4], [4, 4]), ([4], [4])),
        ("gather", ([4], [4, 4, 4]), ([4], []), ([5], [])),
        ("scatter", ([4, 4, 4], [4]), ([], [4]), ([], [5])),
        ("all_gather", ([4], [12]), ([4], [12]), ([4], [15])),
        ("reduce_scatter", ([12], [4]), ([12], [4]), ([12], [5])),
        ("all_reduce", ([4], [4]), ([4], [4]), ([4], [5])),
        ("gather", ([4], []), ([4], []), ([4], [4, 4, 5])),
        ("scatter", ([], [4]), ([], [4]), ([5, 5, 5], [4])),
    ],
)
def test_sizes(name, first, usual, odd, state, tmp_path):
    write(tmp_path, [shaped(name, *each, state) for each in (first, usual, usual)])
    assert verdict(tmp_path) == ("healthy" if state == "completed" else "undecided", [])
    write(tmp_path, [shaped(name, *each, state) for each in (first, usual, odd)])
    assert verdict(tmp_path) == ("hang_inconsistent", [2])


@pytest.mark.parametrize("name", ["all_gather", "all_to_all"])
def test_output_types(name, tmp_path):
    usual = shaped(name, [3], [3])
    write(tmp_path, [usual, [usual[0] | {"output_dtypes": ["Half"]}], usual])
    assert verdict(tmp_path) == ("hang_inconsistent", [1])


@pytest.mark.parametrize(
    ("sides", "expected"),
    [
        ([([3], [6]), ([6], [6]), ([9], [6])], ("undecided", [])),
        ([([3], [6]), ([6], [6]), ([9], [7])], ("hang_inconsistent", [])),
        ([([n] * 3, [1, 2, 3]) for n in (1, 2, 3)], ("undecided", [])),
        ([([n] * 3, [2, 1, 3] if n == 3 else [1, 2, 3]) for n in (1, 2, 3)], ("hang_inconsistent", [2])),
    ],
)
def test_splits(sides, expected, tmp_path):
    write(tmp_path, [shaped("all_to_all", *each) for each in sides])
    assert verdict(tmp_path) == expected


@pytest.mark.parametrize(
    "ranks",
    [
        [[done(1), done(2)], STUCK, None],  # The rank that left no dump may have died half-way through the call.
        [[done(1, name="broadcast")], [entry(1, "broadcast")], [done(1, name="broadcast")]],
        [[done(1), done(2)], [done(1)], [done(1), done(2)]],
        [[done(1), done(1, name="send 0->1")], [done(1), entry(1, "recv 1<-0")]],
        [[], []],
    ],
)
def test_what_has_no_evidence_is_undecided(ranks, tmp_path):
    write(tmp_path, [each and numbered([each])[0] for each in ranks])
    assert verdict(tmp_path) == ("undecided", [])


def test_a_send_and_its_receive_differ(tmp_path):
    write(tmp_path, [[entry(0, "send 0->1")], [entry(0, "recv 1<-0", size=9)]])
    assert verdict(tmp_path) == ("hang_inconsistent", [])


def test_incidents_on_gloo(tmp_path):
    need(modules=("torch",))
    expected = {
        "absent_after_restart": ("hang_not_entered", [2]),
        "no_sender": ("undecided", []),
        "healthy_with_fewer_ranks": ("undecided", []),
        "all_to_all_splits": ("hang_inconsistent", []),
    }
    subprocess.run(
        [sys.executable, ROOT / "tests/programs/flight_incidents.py", "gloo", tmp_path, *expected], check=True
    )
    assert {name: verdict(tmp_path / name) for name in expected} == expected
    (tmp_path / "absent_after_restart" / "trace_2.json").unlink()
    assert verdict(tmp_path / "absent_after_restart") == ("undecided", [])


def test_a_pickle_never_runs_and_bad_files_do_not_stop_the_rest(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    write(tmp_path, [STUCK, [done(1)], STUCK, STUCK, STUCK, None, STUCK])
    (tmp_path / "trace_3").write_bytes(pickle.dumps({"version": "2.9", "entries": [Trap()]}))
    (tmp_path / "trace_4").write_bytes((tmp_path / "trace_4").read_bytes()[:50])
    (tmp_path / "trace_6").write_bytes(pickle.dumps({"version": "2.9", "entries": [7]}))
    (tmp_path / "notes.txt").write_text("hello")
    (tmp_path / "config.json").write_text("{}")
    said = json.loads(epicc("diagnose", tmp_path, "--json", status=1).stdout)
    assert not (tmp_path / "sprung").exists()
    assert (said["verdict"], said["ranks"]) == ("hang_not_entered", [1])
    for problem in ("trace_3 is a pickle that asks for", "trace_4 is a truncated", "trace_6 is not a", "notes.txt is"):
        assert any(each.startswith(problem) for each in said["problems"])
    assert {"config.json is not a Flight Recorder dump", "there is no dump of ranks 3-6"} <= set(said["problems"])


def test_part_of_the_dumps_is_not_called_healthy(tmp_path):
    write(tmp_path, [[done(1)], [done(1)]])
    (tmp_path / "notes_7").write_text("hello")
    assert verdict(tmp_path) == ("healthy", [])
    (tmp_path / "trace_2").touch()
    assert verdict(tmp_path) == ("undecided", [])


def test_names_in_dumps_stay_text(tmp_path):
    write(tmp_path, [[entry(1, "<script>\x1b[2J")], []])
    done = epicc("diagnose", tmp_path, "--html", tmp_path / "page.html", status=1)
    page = (tmp_path / "page.html").read_text()
    assert "\x1b" not in done.stdout and "<script>" not in page and "&lt;script&gt;" in page


def test_nothing_to_read_is_bad_input(tmp_path):
    assert "holds no probe records" in epicc("diagnose", tmp_path, status=2).stderr


@pytest.mark.parametrize("calls_before", [0, 1])
def test_pytorch_s_own_dumps(calls_before, tmp_path):
    need(modules=("torch",))
    script = """import contextlib, json, os, pathlib, sys, time, torch, torch.distributed as dist
rank, home = int(sys.argv[1]), sys.argv[2]
dist.init_process_group("gloo", f"file://{home}/.store", rank=rank, world_size=2)
c10d = torch._C._distributed_c10d
if int(sys.argv[3]):
    dist.all_reduce(torch.ones(4))
    # Gloo's thread wakes the caller before it records the call as finished.
    deadline = time.monotonic() + 60
    while not json.loads(c10d._dump_fr_trace_json())["entries"][0]["retired"]:
        assert time.monotonic() < deadline
        time.sleep(0.01)
with contextlib.suppress(RuntimeError):
    rank or dist.all_reduce(torch.ones(4))
dump = c10d._dump_fr_trace_json() if rank else c10d._dump_fr_trace(True, False, False)
pathlib.Path(home, f"trace_{rank}").write_bytes(dump)
# PyTorch may abort if the interpreter shuts down under that thread.
os._exit(0)"""
    environment = os.environ | {"TORCH_FR_BUFFER_SIZE": "100", "GLOO_SOCKET_IFNAME": "lo"}
    commands = ([sys.executable, "-c", script, str(rank), tmp_path, str(calls_before)] for rank in (0, 1))
    ranks = [subprocess.Popen(command, env=environment) for command in commands]
    assert [rank.wait(200) for rank in ranks] == [0, 0]
    assert verdict(tmp_path) == ("hang_not_entered", [1])
