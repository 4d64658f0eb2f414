"""Tells a job's latest run from the processes that earlier runs under its name have left behind."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from epic.control.manager.gathering import require_current
from epic.control.manager.state import GroupRecord
from epic.control.messages import Join, MemberId, job_of
from epic.support.errors import InputError

_GROUPS_KEPT, _PROCESSES_KEPT = 1000, 1 << 16


class Runs:
    def __init__(self, groups: Mapping[str, GroupRecord]) -> None:
        self._groups = groups
        self._founders = OrderedDict((key, dict(record.members)) for key, record in groups.items())
        """The ranks' processes, in each group with which some process began its job. It outlasts the group."""
        self._causes: OrderedDict[tuple[str, str], str] = OrderedDict()
        """By job and process, why it was evicted."""

    def is_member(self, member: MemberId) -> bool:
        return member.group in self._groups and self._groups[member.group].members.get(member.rank) == member.process

    def cause(self, member: MemberId) -> str:
        """Why its process was evicted, if it was."""
        return self._causes.get((job_of(member.group), member.process), "")

    def require_latest(self, join: Join) -> None:
        member, earlier = join.member, join.earlier
        if running := self._groups.get(member.group):
            require_current(join.attempt, running.attempt)
        # One that asks again for the group with which it began starts a new run, as a new process would.
        if earlier and (earlier.group == member.group or self.is_member(earlier)):
            return
        cause = self.cause(member)
        # A manager that has restarted knows no causes, so it goes by what the process says of itself.
        if earlier and self._founders.get(earlier.group, {}).get(earlier.rank, member.process) != member.process:
            cause = cause or f"another process has become rank {earlier.rank} of {earlier.group!a}"
        if cause:
            raise InputError(f"this process is of an earlier run of its job: {cause}")

    def begin(self, key: str, joins: Collection[Join], holders: Iterable[str], cause: str) -> set[str]:
        """These take the name from its `holders`, and from those that have left it. Returns whom that evicts."""
        members = {join.member.rank: join.member.process for join in joins}
        evicted = {*holders, *self._founders.get(key, {}).values()} - set(members.values())
        if key in self._founders or not all(join.earlier and self.is_member(join.earlier) for join in joins):
            _keep(self._founders, key, members, _GROUPS_KEPT)
        for process in members.values():
            self._causes.pop((job_of(key), process), None)
        for process in evicted:
            _keep(self._causes, (job_of(key), process), cause, _PROCESSES_KEPT)
        return evicted


def _keep(latest: OrderedDict[Any, Any], key: object, value: object, most: int) -> None:
    latest[key] = value
    latest.move_to_end(key)
    if len(latest) > most:
        latest.popitem(last=False)
