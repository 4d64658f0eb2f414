"""The calls that every rank of a communicator has finished, side by side, and stretches in which they were slow."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from epic.control.telemetry.records import UNFINISHED, Records, signatures
from epic.tools.diagnose.job import Communicator, RankLog

Floats = np.ndarray[Any, np.dtype[np.float64]]
FEWEST_SLOW_CALLS = 4
_LEAST_SHARE_OF_CALLS = 1 / 8


class Rounds:
    """Arrays have a row for each log and a column for each call, and are in seconds."""

    def __init__(self, communicator: Communicator, gaps: dict[RankLog, Floats]) -> None:
        self.communicator, logs = communicator, communicator.logs
        last = min(log.latest - log.is_inside for log in logs)
        unbroken = [_unbroken(log) for log in logs]
        self.first = max(log.latest - length + 1 for log, length in zip(logs, unbroken, strict=True))
        self.count = max(0, last - self.first + 1)
        starts = [len(log.records) - 1 - (log.latest - self.first) for log in logs]
        self.records: Records = np.empty((len(logs), self.count), logs[0].records.dtype)
        self.gaps: Floats = np.empty(self.records.shape)
        """Between the process's previous call, on any communicator, and this one. NaN where there is none."""
        self.computing: Floats = np.empty(self.records.shape)
        """All its gaps since its previous call on this communicator."""
        for row, (log, start) in enumerate(zip(logs, starts, strict=True)):
            self.records[row] = log.records[start : start + self.count]
            self.gaps[row], self.computing[row] = gaps[log][:, start : start + self.count]
        self.durations: Floats = (self.records["finished"] - self.records["entered"]) / 1e9
        self.baselines: Floats = np.where(self.records["usual"], self.records["usual"] / 1e9, self.durations)
        """What the same call has taken the same rank at its best."""
        self.usual_gaps: Floats = np.nan_to_num(lower_median(self.gaps))

    @cached_property
    def signatures(self) -> list[str]:
        return signatures(self.records[0])

    @cached_property
    def in_calls(self) -> Floats:
        """On any communicator, since the end of its previous call on this one."""
        periods: Floats = np.diff(self.records["finished"] / 1e9, prepend=np.nan)
        return periods - self.computing

    @cached_property
    def resent_share(self) -> float:
        """Of the rank that resent most."""
        return float((self.records["retransmissions"].sum(1) / np.maximum(1, self.records["sent"].sum(1))).max())

    def numbers(self, stretch: slice) -> tuple[int, int]:
        """Of its first and last calls."""
        return self.first + stretch.start, self.first + stretch.stop - 1

    def name(self, stretch: slice) -> str:
        first, last = self.numbers(stretch)
        return f"calls {first} to {last} of {self.communicator.name}"


def _unbroken(log: RankLog) -> int:
    """How many of its latest records follow each other. A live rank may have lapped us as we read."""
    (breaks,) = np.nonzero(np.diff(log.records["number"]) != 1)
    return len(log.records) - (int(breaks[-1]) + 1 if len(breaks) else 0)


def gaps_between_calls(communicators: Sequence[Communicator]) -> dict[RankLog, Floats]:
    """Each log has two rows, for `Rounds.gaps` and `Rounds.computing`."""
    by_rank: dict[int, list[RankLog]] = {}
    for log in (log for each in communicators for log in each.logs):
        by_rank.setdefault(log.rank, []).append(log)
    gaps: dict[RankLog, Floats] = {}
    partly_recorded = set[int]().union(*(each.unrecorded for each in communicators))
    for rank, logs in by_rank.items():
        if rank in partly_recorded:  # Its calls on that communicator would pass for computing.
            gaps |= {log: np.full((2, len(log.records)), np.nan) for log in logs}
            continue
        entered, finished = (np.concatenate([log.records[end] for log in logs]) for end in ("entered", "finished"))
        order = np.argsort(entered, kind="stable")
        busy_until = np.maximum.accumulate(np.where(finished == UNFINISHED, np.inf, finished)[order])
        own = np.full(len(order), np.nan)
        own[order[1:]] = np.maximum(0, entered[order[1:]] - busy_until[:-1]) / 1e9
        # Before the oldest record of a ring that has gone round, the process made calls that we do not see.
        blind = [log.records["entered"][0] for log in logs if len(log.records) and log.records["number"][0] > 1]
        own[entered <= max(blind, default=0)] = np.nan
        ends = np.cumsum([len(log.records) for log in logs])
        so_far = np.empty(len(order))
        so_far[order] = np.cumsum(np.nan_to_num(own[order]))
        so_far[entered < max(blind, default=0)] = np.nan
        for log, end in zip(logs, ends, strict=True):
            part = slice(end - len(log.records), end)
            gaps[log] = np.stack((own[part], np.diff(so_far[part], prepend=np.nan)))
    return gaps


def lower_median(values: Floats) -> Any:
    """Of each column. Half of the ranks may be slow without moving it."""
    return np.sort(values, axis=0)[(len(values) - 1) // 2]


def slow_stretch(lost: Floats, usual: Floats, slowdown: float) -> slice | None:
    """The run of calls that loses most time, if that slows it by this factor and is no passing hiccup."""
    if np.count_nonzero(lost) < FEWEST_SLOW_CALLS:
        return None
    # One long pause must not carry a stretch of ordinary calls.
    capped = np.minimum(lost, np.sort(lost)[-FEWEST_SLOW_CALLS])
    totals = np.concatenate(([0], np.cumsum(capped - (slowdown - 1) * usual)))
    end = int(np.argmax(totals - np.minimum.accumulate(totals)))
    start = int(np.argmin(totals[: end + 1]))
    is_lasting = np.count_nonzero(lost[start:end]) >= FEWEST_SLOW_CALLS and end - start >= _LEAST_SHARE_OF_CALLS * len(
        lost
    )
    return slice(start, end) if is_lasting else None
