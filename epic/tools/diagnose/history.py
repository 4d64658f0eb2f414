"""A dump's entries as the operations that they stand for: of the groups that exist now, and with batches resolved."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from itertools import groupby

from epic.tools.diagnose.dumps import DEFAULT_GROUP, Dump, Entry, GroupConfig

_BATCH_ENDS = ("coalesced", "ALLGATHER_coalesced", "REDUCE_SCATTER_coalesced")


def present_operations(dumps: Mapping[int, Dump]) -> dict[int, Dump]:
    """Leaves out the ranks that are not known to be in the latest default group."""
    worlds = {rank: _lives(dump.entries).get(DEFAULT_GROUP, []) for rank, dump in dumps.items()}
    # A process's first default group has the id 0, which tells it from later ones when the ring has forgotten it.
    ages = {rank: (own[-1][0].pg_id or 0, len(own)) if own else (0, 0) for rank, own in worlds.items()}
    restarted = {rank for rank, age in ages.items() if age > (0, 1)}
    if not restarted:
        return _latest_lives(dumps, is_restarted=False)
    most = max(worlds.values(), key=len)
    behind = {rank for rank, own in worlds.items() if own and _is_behind(dumps[rank], own, most)}
    ahead = restarted - behind
    config = dumps[max(ahead, key=ages.__getitem__)].pg_config.get(DEFAULT_GROUP, GroupConfig())
    members = set(config.members)
    if not members or (ahead - members and members - ahead):  # The second: the files have the ranks' old numbers.
        members, config = ahead | {rank for rank in dumps if dumps[rank].entries and not worlds[rank]}, GroupConfig()
    trimmed = {}
    for rank in members & dumps.keys():
        # Destroying the default group destroys all, and the next one is made before any other.
        dump, first_id = dumps[rank], math.inf if rank in behind else ages[rank][0]
        trimmed[rank] = replace(
            dump,
            entries=[entry for entry in dump.entries if (entry.pg_id or 0) >= first_id],
            pg_status={key: status for key, status in dump.pg_status.items() if key >= first_id},
            pg_config=dump.pg_config | {DEFAULT_GROUP: config},
        )
    return _latest_lives(trimmed, is_restarted=True)


def _latest_lives(dumps: Mapping[int, Dump], is_restarted: bool) -> dict[int, Dump]:
    lives = {rank: _lives(dump.entries) for rank, dump in dumps.items()}
    most: dict[str, list[list[Entry]]] = {}
    for own in lives.values():
        most |= {group: each for group, each in own.items() if len(each) > len(most.get(group, ()))}
    present = {}
    for rank, dump in dumps.items():
        current = {group: each[-1] for group, each in lives[rank].items() if not _is_behind(dump, each, most[group])}
        kept = {id(entry) for life in current.values() for entry in life}
        entries = _without_batches(dump, [entry for entry in dump.entries if id(entry) in kept])
        ended = {entry.pg_id for entry in dump.entries} - {entry.pg_id for entry in entries}
        statuses = {key: each for key, each in dump.pg_status.items() if key not in ended}
        # If a name has been used before, only a rank that has called in its latest group is sure to know the members.
        configs = {
            name: config
            for name, config in dump.pg_config.items()
            if name in current or not (is_restarted or len(most.get(name, ())) > 1)
        }
        present[rank] = replace(dump, entries=entries, pg_status=statuses, pg_config=configs)
    return present


def _lives(entries: list[Entry]) -> dict[str, list[list[Entry]]]:
    """A group that is destroyed and made again may have the same name, but has a new id and counts from 1 again."""
    lives: dict[str, list[list[Entry]]] = {}
    numbers: dict[str, int] = {}
    for entry in entries:
        own = lives.setdefault(entry.group, [])
        counts_again = not entry.is_point_to_point and entry.number < numbers.get(entry.group, 0)
        if not own or own[-1][-1].pg_id != entry.pg_id or counts_again:
            own.append([])
            numbers[entry.group] = 0
        own[-1].append(entry)
        if not entry.is_point_to_point:
            numbers[entry.group] = entry.number
    return lives


def _is_behind(dump: Dump, own: list[list[Entry]], most: list[list[Entry]]) -> bool:
    """Whether the rank has made no call in the group's latest life. A full recorder may just have forgotten some."""
    if len(own) == len(most):
        return False
    return dump.is_whole or own[-1][-1].number == most[-2][-1].number > most[-1][-1].number


def _without_batches(dump: Dump, entries: list[Entry]) -> list[Entry]:
    """The members of a batch stay `scheduled` for ever, and only the entry that ends it completes.

    Sends and receives take its state. Collectives become its parts.
    """
    operations: list[Entry] = []
    for entry in entries:
        if entry.operation not in _BATCH_ENDS:
            operations.append(entry)
            continue
        members: list[Entry] = []
        while operations and _is_member(operations[-1], entry, members):
            members.insert(0, operations.pop())
        if members and members[0].is_point_to_point:
            state = {"state": entry.state, "retired": entry.retired, "shifts_numbers": not entry.is_p2p}
            operations += (replace(member, is_batched=True, **state) for member in members)  # type: ignore[arg-type]
        else:
            operations.append(replace(entry, parts=members))
    return operations if dump.is_gapless else _without_finished_batches(dump, operations)


def _is_member(entry: Entry, end: Entry, later: list[Entry]) -> bool:
    if entry.pg_id != end.pg_id or entry.retired or entry.state == "completed" or entry.is_batched or entry.parts:
        return False
    is_same_kind = (
        entry.is_point_to_point == later[0].is_point_to_point if later else entry.is_point_to_point >= end.is_p2p
    )
    return is_same_kind and (entry.number, entry.p2p_seq_id) == (end.number, end.p2p_seq_id)


def _without_finished_batches(dump: Dump, operations: list[Entry]) -> list[Entry]:
    """A dump of only the active entries lacks the end of a finished batch, but still has its members."""
    recorded, kept = {entry.record_id for entry in dump.entries}, []
    for _, run in groupby(operations, lambda each: (each.pg_id, each.is_p2p, each.number, each.p2p_seq_id)):
        members = list(run)
        last, status = members[-1], dump.status(members[-1])
        is_idle = status.last_completed_collective == status.last_enqueued_collective
        is_idle &= status.last_completed_collective >= (last.p2p_seq_id if last.is_p2p else last.number)
        is_unended = not last.is_batched and not last.retired and last.record_id + 1 not in recorded
        if not (is_unended and last.state == "scheduled" and (len(members) > 1 or is_idle) and last.record_id):
            kept += members
    return kept
