"""Takes a process's records to a manager that diagnoses its jobs. Only the blocks that have changed travel."""

from __future__ import annotations

import logging
import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from epic.control.messages import RECORDS_BLOCK_BYTES, MemberId, Receipt, RecordsPart
from epic.control.rpc import Client
from epic.control.telemetry import records
from epic.ir.host import GroupConfig
from epic.support.errors import EpicError, InputError

_CALL_SECONDS, _CONNECT_SECONDS, _RETRY_SECONDS = 2.0, 0.25, 1.0
_log = logging.getLogger(__name__)


@dataclass(eq=False)
class _File:
    member: MemberId
    path: Path
    first_psn: int
    latest: bytes = b""
    delivered: bytes = b""
    is_closed: bool = False

    def read(self) -> None:
        """A file that has gone was closed without an error. One that a C program has yet to make may be an old one."""
        try:
            data = self.path.read_bytes()
            header = records.parse_header(data)
            if header.first_psn == self.first_psn:
                self.latest = data
                self.is_closed |= bool(header.flags & records.CLOSED)
        except (OSError, InputError):
            self.is_closed |= bool(self.latest)
        if self.is_closed and self.latest:
            self.latest = records.as_closed(self.latest)

    def part(self) -> RecordsPart:
        blocks = {}
        for start in range(0, len(self.latest), RECORDS_BLOCK_BYTES):
            block = self.latest[start : start + RECORDS_BLOCK_BYTES]
            if not start or block != self.delivered[start : start + RECORDS_BLOCK_BYTES]:
                blocks[start // RECORDS_BLOCK_BYTES] = block
        return RecordsPart(self.member, blocks)


class Courier:
    def __init__(self, client: Client) -> None:
        self._client, self._lock = client, threading.RLock()
        self._files: list[_File] = []

    def add(self, member: MemberId, config: GroupConfig) -> None:
        """A striped group has no records of its own."""
        if not config.servers and (path := records.own_path(config.members[member.rank].address, config.side_qpn)):
            with self._lock:
                self._files.append(_File(member, path, config.first_psn))

    def finish(self, member: MemberId) -> None:
        """Before the rank leaves its group, since the manager takes only its members' records."""
        with self._lock:
            own = [each for each in self._files if each.member == member]
            for each in own:
                each.is_closed = True
            with suppress(EpicError):  # The job's last verdict then lacks them.
                if own and self._deliver(own).lacking:
                    self._deliver(own)
            self._files = [each for each in self._files if each not in own]

    def deliver(self) -> float:
        """Returns the seconds until the next delivery. The manager chooses them so that all ranks report at once."""
        with self._lock:
            try:
                return self._deliver(self._files).seconds if self._files else _RETRY_SECONDS
            except EpicError as error:
                _log.debug("the manager did not get this process's records: %s", error)
                return _RETRY_SECONDS

    def _deliver(self, files: list[_File]) -> Receipt:
        for each in files:
            each.read()
        found = [each for each in files if each.latest]
        parts = [each.part() for each in found]
        for each in found:
            each.delivered = b""  # If no answer comes, nobody knows what the manager has.
        receipt: Receipt = self._client.call("collect", parts, Receipt, _CALL_SECONDS, _CONNECT_SECONDS)
        for index, each in enumerate(found):
            each.delivered = b"" if index in receipt.lacking else each.latest
        self._files = [each for each in self._files if not (each.is_closed and each.delivered)]
        return receipt
