"""What one rank's Flight Recorder dump says that it has entered, finished and still to do."""

from __future__ import annotations

from epic.cluster.diagnose.dumps import Dump, Entry, GroupStatus


class Backlog:
    def __init__(self, dump: Dump) -> None:
        self._dump = dump
        self._newest = {entry.group: entry for entry in dump.entries}
        self.entered: dict[str, int] = {}
        """By group, the latest collective."""
        self.completed: dict[str, int] = {}
        """By group, the latest that is known to have succeeded."""
        self.pending = [entry for entry in dump.entries if self._is_pending(entry)]
        self.collectives = {(each.group, each.number): each for each in dump.entries if not each.is_point_to_point}
        for (group, number), entry in self.collectives.items():
            self.entered[group] = max(self.entered.get(group, 0), number)
            if entry.state == "completed":
                self.completed[group] = max(self.completed.get(group, 0), number)
        # A group's collectives finish in order, and a dump may leave out those that have.
        oldest = {entry.group: entry for entry in reversed(self.pending) if not entry.is_point_to_point}
        self.oldest = list(reversed(oldest.values()))
        for entry in self.oldest:
            if self._status(entry).last_completed_collective == entry.number - 1:
                self.completed[entry.group] = entry.number - 1
        self.shows_every_group = self._shows_every_group()
        """Whether a group without a collective here is one in which the rank has never made any."""

    def _status(self, entry: Entry) -> GroupStatus:
        return self._dump.pg_status.get(-1 if entry.pg_id is None else entry.pg_id) or GroupStatus()

    def _is_pending(self, entry: Entry) -> bool:
        """NCCL's watchdog retires an operation that has timed out, too."""
        if entry.state == "completed" or not entry.retired:
            return entry.state != "completed"
        status = self._status(entry)
        completed, enqueued = status.last_completed_collective, status.last_enqueued_collective
        if entry.is_point_to_point:  # Their numbers are not those of the status.
            return entry.state == "started" or (completed < enqueued and entry is self._newest[entry.group])
        # -1 is both "none yet" and "not counted".
        return completed < entry.number and (completed >= 0 or enqueued >= entry.number)

    def _shows_every_group(self) -> bool:
        """The recorder is a ring, so an old call may have been overwritten."""
        entries, statuses = self._dump.entries, self._dump.pg_status
        used = {key for key, status in statuses.items() if status.last_enqueued_collective > 0}
        if entries and entries[0].record_id == 0:
            return used <= {entry.pg_id for entry in entries}
        return bool(statuses or not entries) and used <= {entry.pg_id for entry in self.collectives.values()}
