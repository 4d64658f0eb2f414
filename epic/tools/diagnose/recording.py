"""Where a launched job's records go, and how long they stay."""

from __future__ import annotations

import logging
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from epic.control.telemetry.records import default_home
from epic.control.telemetry.samples import fresh_directory
from epic.support.errors import InputError
from epic.tools.diagnose.evidence import diagnose, read_evidence
from epic.tools.diagnose.findings import Diagnosis, Verdict

FAILURES_KEPT = 16
_PREFIX, _ENDED = "launch-", ".ended"
_log = logging.getLogger(__name__)


@dataclass
class Recording:
    directory: Path | None
    is_kept: bool

    def keep_if_faulty(self) -> Diagnosis | None:
        with suppress(InputError):  # The job may never have opened a communicator.
            diagnosis = self.directory and diagnose(read_evidence(self.directory))
            if diagnosis and diagnosis.verdict is not Verdict.HEALTHY:
                self.is_kept = True
                return diagnosis
        return None


@contextmanager
def recording(chosen: Path | None) -> Iterator[Recording]:
    """In the chosen directory or that of EPIC_RECORDS; else in a new one, which stays only for a fault."""
    setting = os.environ.get("EPIC_RECORDS")
    if chosen or setting:
        yield Recording(
            None if not chosen and setting == "off" else fresh_directory(chosen or Path(setting or "")), True
        )
        return
    records = Recording(_new_directory(), False)
    try:
        yield records
    finally:
        if records.directory and records.is_kept:
            _retire(records.directory)
        elif records.directory:
            shutil.rmtree(records.directory, ignore_errors=True)  # It is in $TMPDIR, and the job has ended.


def _new_directory() -> Path | None:
    home = default_home().absolute()
    try:
        home.mkdir(0o700, exist_ok=True)
        status = home.lstat()
        if stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid():  # Others can write beside it.
            return Path(tempfile.mkdtemp(prefix=_PREFIX, dir=home))
        reason = "it is not this user's own directory"
    except OSError as error:
        reason = str(error.strerror)
    _log.warning("no records are kept for a diagnosis, since %s cannot hold them: %s", home, reason)
    return None


def _retire(directory: Path) -> None:
    """Only jobs that have ended make room. What cannot be removed now is tried again after the next failure."""
    with suppress(OSError):
        (directory / _ENDED).touch()
        ended = sorted(directory.parent.glob(f"{_PREFIX}*/{_ENDED}"), key=lambda mark: mark.stat().st_mtime_ns)
        for mark in ended[:-FAILURES_KEPT]:
            shutil.rmtree(mark.parent, ignore_errors=True)
