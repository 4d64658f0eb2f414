"""What one rank's Flight Recorder dump says that it has entered, finished and still to do."""

from __future__ import annotations

from epic.tools.diagnose.dumps import Dump, Entry


class Backlog:
    def __init__(self, dump: Dump, is_whole: bool) -> None:
        self._dump, self.is_whole = dump, is_whole
        self._newest = {entry.group: entry for entry in dump.entries}
        self.entered: dict[str, int] = {}
        """By group, the latest collective."""
        self.completed: dict[str, int] = {}
        """By group, the latest that is known to have succeeded."""
        self.pending = [entry for entry in dump.entries if self._is_pending(entry)]
        self.collectives = {(each.group, each.number): each for each in dump.entries if not each.is_point_to_point}
        self.messages: dict[tuple[str, str], list[Entry]] = {}
        """By group and operation, such as "send 0->1"."""
        for entry in (entry for entry in dump.entries if entry.is_point_to_point):
            self.messages.setdefault((entry.group, entry.operation), []).append(entry)
        for (group, number), entry in self.collectives.items():
            self.entered[group] = max(self.entered.get(group, 0), number)
            if entry.state == "completed":
                self.completed[group] = max(self.completed.get(group, 0), number)
        # A group's collectives finish in order, and a dump may leave out those that have.
        oldest = {entry.group: entry for entry in reversed(self.pending) if not entry.is_point_to_point}
        self.oldest = list(reversed(oldest.values()))
        for entry in self.oldest:
            if dump.status(entry).last_completed_collective == entry.number - 1:
                self.completed[entry.group] = entry.number - 1
        self.shows_every_group = self._shows_every_group()
        """Whether a group without a collective here is one in which the rank has never made any."""

    @property
    def has_unrecorded_work(self) -> bool:
        recorded = {entry.pg_id for entry in self._dump.entries}
        statuses = (status for key, status in self._dump.pg_status.items() if key not in recorded)
        return any(status.last_completed_collective < status.last_enqueued_collective for status in statuses)

    def _is_pending(self, entry: Entry) -> bool:
        """NCCL's watchdog retires an operation that has timed out, too."""
        if entry.state == "completed" or not entry.retired:
            return entry.state != "completed"
        if entry.is_gloo:  # Its status counts other things, and failures as finished.
            return False
        status = self._dump.status(entry)
        completed, enqueued = status.last_completed_collective, status.last_enqueued_collective
        if entry.is_point_to_point:  # Their numbers are not those of the status.
            return entry.state == "started" or (completed < enqueued and self._is_newest(entry))
        # -1 is both "none yet" and "not counted".
        return completed < entry.number and (completed >= 0 or enqueued >= entry.number)

    def _is_newest(self, entry: Entry) -> bool:
        newest = self._newest[entry.group]
        return entry is newest or (entry.is_batched and newest.is_batched and entry.p2p_seq_id == newest.p2p_seq_id)

    def _shows_every_group(self) -> bool:
        """The recorder is a ring, so an old call may have been overwritten."""
        entries, statuses = self._dump.entries, self._dump.pg_status
        used = {key for key, status in statuses.items() if status.last_enqueued_collective > 0}
        if entries and (self.is_whole or entries[0].record_id == 0):
            return used <= {entry.pg_id for entry in entries}
        return bool(statuses or not entries) and used <= {entry.pg_id for entry in self.collectives.values()}
