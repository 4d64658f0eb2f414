"""Diagnosing a job while it runs."""

from __future__ import annotations

import time
from collections.abc import Iterator
from pathlib import Path

from epic.control.telemetry.records import CLOSED, SUFFIX, is_held
from epic.tools.diagnose.evidence import Evidence, NoRecords, Thresholds, diagnose, read_evidence
from epic.tools.diagnose.findings import Diagnosis, Verdict

_INTERVAL_SECONDS = 0.5
_START_SECONDS = 60.0
_LOOKS_TO_SETTLE = 3


def watch(path: Path, thresholds: Thresholds) -> Iterator[tuple[Evidence, Diagnosis]]:
    """Each look, until two in a row find the same fault, or the job has ended. It waits a minute for one to start.

    A live rank's record changes a hundred times a second, also between calls. One that has closed all its
    communicators may open another, so the job has ended only when its processes have.
    """
    changed, pulse, headline, still = time.monotonic(), None, "", 0
    most = 0
    while True:
        try:
            evidence = read_evidence(path)
        except NoRecords:
            if pulse is not None:  # A job that ends well removes the records that nobody asked it to keep.
                return
            if time.monotonic() - changed > _START_SECONDS:
                raise
        else:
            diagnosis = diagnose(evidence, thresholds)
            headers = [log.header for each in evidence.communicators for log in each.logs]
            most = max(most, len(headers))
            # Ranks that close remove their files one by one, which is no cause for doubt.
            if len(headers) == most or not evidence.problems or any(each.ranks for each in diagnosis.findings):
                yield evidence, diagnosis
            changed, still = (changed, still + 1) if headers == pulse else (time.monotonic(), 0)
            if all(header.flags & CLOSED for header in headers):
                has_ended = still >= _LOOKS_TO_SETTLE and not any(map(is_held, path.glob(f"*{SUFFIX}")))
            else:
                has_ended = still > 0 and time.monotonic() - changed > thresholds.patience
            is_fault = diagnosis.verdict not in (Verdict.HEALTHY, Verdict.UNDECIDED) and diagnosis.headline == headline
            if is_fault or has_ended:
                return
            pulse, headline = headers, diagnosis.headline
        time.sleep(_INTERVAL_SECONDS)
