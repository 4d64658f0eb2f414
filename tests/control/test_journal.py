"""The manager's state as a file: what survives a crash, and how large it gets."""

import errno
import json
import shutil
from contextlib import ExitStack, closing, suppress

import pytest

import epic
from epic.control.manager.policies import Policy
from epic.control.manager.service import Manager
from epic.control.manager.terms import Terms
from epic.control.messages import REVISION, Join, MemberId, Setback, Turn
from epic.labs.local.fabric import LocalFabric
from epic.labs.managed import Managed
from epic.labs.settings import Settings
from tests.support.common import compile_text
from tests.support.managed import ROOM_FOR_TWO, groups_in


class Site:
    def __init__(self, stack, directory, policy=Policy.SPATIAL):
        self.terms = Terms(policy)
        self.managed = Managed.of(compile_text(ROOM_FOR_TWO.replace("1300KiB", "64MiB"), mode="translated"), Terms())
        self.fabric = stack.enter_context(closing(LocalFabric(self.managed, Settings(), directory / "f")))
        self.path = directory / "state"
        self.manager = self._start()

    def _start(self):
        manager = Manager(self.managed.bundle.plan, self.managed.hosts, self.terms, self.fabric.agents, self.path)
        manager.poll_seconds = 0
        return manager

    def restart(self, edit=lambda text: text):
        """On a copy, since the first manager keeps its lock."""
        copy = shutil.copy(self.path, self.path.with_name(f"{self.path.name}+"))
        copy.write_bytes(edit(copy.read_bytes()))
        self.path = copy
        self.manager = self._start()

    def form(self, key):
        members = [MemberId(key, rank, f"{key}{rank}") for rank in range(3)]
        for each in members:
            self.manager.join(Join(each, 3, each.rank, revision=REVISION))
        return members

    def keys(self):
        status = self.manager.status(None)
        assert status.switches["s"].trees == len(self.fabric.agents._shares["s"])
        return [group.key for group in status.groups]


@pytest.fixture
def site(tmp_path):
    with ExitStack() as stack:
        yield Site(stack, tmp_path)


@pytest.fixture
def temporal(tmp_path):
    with ExitStack() as stack:
        yield Site(stack, tmp_path, Policy.TEMPORAL)


@pytest.mark.parametrize("lost", [2, 100])
def test_a_change_that_was_cut_short_never_happened(site, lost):
    for key in "abc":
        site.form(key)
    site.restart(lambda text: text[:-lost])
    assert site.keys() == ["a", "b"]
    site.form("d")
    site.restart()
    assert site.keys() == ["a", "b", "d"]


def test_a_damaged_line_that_is_not_the_last_is_refused(site):
    for key in "abc":
        site.form(key)
    with pytest.raises(epic.InputError, match=r"state\+ is damaged"):
        site.restart(lambda text: text.replace(b'"groups":{"b"', b'"groups":{b"'))


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: text.replace(b"\n", b"\r\n"),
        lambda text: text.replace(b"\n", b"\n\n"),
        lambda text: text.rstrip(),
        lambda text: b"\n" + text,
    ],
    ids=["CRLF", "blank lines", "no last newline", "a blank first line"],
)
def test_it_opens_as_an_editor_leaves_it(site, edit):
    for key in "ab":
        site.form(key)
    site.restart(edit)
    assert site.keys() == ["a", "b"]


def test_a_state_of_one_line_may_be_laid_out(site):
    site.form("a")
    site.restart(lambda text: json.dumps(json.loads(text), indent=2).encode())
    assert site.keys() == ["a"]


def test_each_group_adds_as_little_as_the_last(site):
    sizes = []
    for number in range(21):
        site.form(f"group{number:02}")
        sizes.append(site.path.stat().st_size)
    assert sizes[20] - sizes[10] <= 1.1 * (sizes[10] - sizes[0]) < 10 * 8000


def test_groups_that_have_ended_are_dropped_from_the_file(site, monkeypatch):
    monkeypatch.setattr("epic.control.manager.journal._SLACK_BYTES", 0)
    site.form("kept")
    alone, largest, lines = site.path.stat().st_size, 0, []
    for number in range(30):
        for member in site.form(f"group{number}"):
            site.manager.leave(member)
        largest = max(largest, site.path.stat().st_size)
        lines.append(site.path.read_text().count("\n"))
    assert largest < 3 * alone and lines != sorted(lines) and list(groups_in(site.path)) == ["kept"]


def test_a_rank_gets_its_new_tree_from_a_restarted_manager(site):
    wishes = [Setback(each, 0) for each in site.form("a")]
    *_, given = site.manager.go_back(wishes)
    site.restart()
    assert site.manager.go_back(wishes[:1]) == [given] and given.generation == 1 and site.keys() == ["a"]


def test_a_turn_that_could_not_be_saved_holds_no_place(temporal, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    turn = Turn(temporal.form("a")[0], 0)
    with monkeypatch.context() as patch, suppress(OSError):
        patch.setattr("epic.control.manager.journal.StateFile._append", fail)
        temporal.manager.begin_turn(turn)
    assert temporal.manager.begin_turn(turn) and len(temporal.fabric.agents._shares["s"]) == 1


def test_a_turn_is_refused_while_an_agent_is_down(temporal, monkeypatch):
    member = temporal.form("a")[0]
    with monkeypatch.context() as patch:
        patch.setattr(temporal.manager._ledger.planner, "_serving", set)
        assert not temporal.manager.begin_turn(Turn(member, 0))
    assert temporal.manager.begin_turn(Turn(member, 1))


def test_a_line_that_ends_inside_a_character_does_not_spoil_the_others(site):
    for key in ("caf\xe9", "tea\xe9"):
        site.form(key)
    site.restart(lambda text: text[: text.index(b'"tea') + 5])
    assert site.keys() == ["caf\xe9"]
