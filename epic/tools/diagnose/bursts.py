"""Ranks that never send or receive a few packets as quickly as the others can.

A slow link holds back every rank, so their average rates are alike. But the others still have bursts, as when a call
begins. If all hosts are slow, or a busy CPU stalls one now and then, nobody stands out in this way.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from epic.control.telemetry.records import BURST_PACKETS
from epic.ir.types import Algorithm, Kind
from epic.ir.units import format_duration
from epic.tools.diagnose.rounds import Floats, Rounds, lower_median

STANDS_OUT, ALIKE = 4, 2.5
"""Ratios of one burst's time to another's."""
_FEWEST_CALLS, _SHARE_OF_A_CALL, _OVER_EXPECTED = 3, 0.25, 1.5
_VERBS = {"send": "sent", "receive": "received"}


class Bursts:
    """Of one set of equal calls, in one direction. Arrays have a row for each log."""

    def __init__(self, rounds: Rounds, columns: list[int], side: str, expected: Floats) -> None:
        self._ranks, self._verb = [log.rank for log in rounds.communicator.logs], _VERBS[side]
        records, took = rounds.records[:, columns], np.median(rounds.durations[:, columns].min(0))
        seconds = np.where(records[f"{side}_burst"], records[f"{side}_burst"] / 1e9, np.inf)
        self.best, self.typical = seconds.min(1), lower_median(seconds.T)
        packets = np.maximum(1, np.median(records[self._verb], axis=1))
        self.pace = (
            max(_SHARE_OF_A_CALL * took, _OVER_EXPECTED * np.median(expected[columns])) / packets * BURST_PACKETS
        )
        """With bursts as slow as this, a rank's packets take much of a call's time, and more than it should take."""

    def outliers(self, seconds: Floats, peers: Iterable[list[int]]) -> dict[int, Outlier]:
        """By rank. `peers` are the sets of rows to compare."""
        found = {}
        for rows in peers:
            usual = lower_median(seconds[rows])
            for row in (row for row in rows if STANDS_OUT * usual <= seconds[row] < np.inf):
                rank, own, others = self._ranks[row], format_duration(seconds[row]), format_duration(usual)
                burst = f"{self._verb} {BURST_PACKETS} packets in {own}"
                line = f"at its quickest, rank {rank} {burst}, and the others in {others}"
                found[rank] = Outlier(line, seconds[row] >= self.pace[row], usual)
        return found


class Outlier(NamedTuple):
    line: str
    sets_pace: bool
    others: float


def ordinary_ranks(rounds: Rounds, stretch: slice, side: str, must_be_quick: bool) -> set[int]:
    """Those whose bursts are like the others'. If those are also far quicker than the calls, no link slows them."""
    is_ordinary = []
    for columns in (each for each in comparable_calls(rounds, stretch) if has_bursts(rounds, each)):
        bursts = Bursts(rounds, columns, side, np.zeros(rounds.count))
        is_alike = bursts.typical <= ALIKE * lower_median(bursts.typical)
        is_ordinary.append(is_alike & (bursts.typical < (bursts.pace if must_be_quick else np.inf)))
    logs = rounds.communicator.logs
    return {logs[row].rank for row in np.flatnonzero(np.all(is_ordinary, axis=0))} if is_ordinary else set()


def comparable_calls(rounds: Rounds, stretch: slice) -> Iterator[list[int]]:
    """Sets of equal calls in which every rank has packets of the same size.

    The first third is left out, since a stretch may begin a little before its fault.
    """
    columns: dict[str, list[int]] = {}
    for column in range(stretch.start, stretch.stop):
        columns.setdefault(rounds.signatures[column], []).append(column)
    for each in columns.values():
        kind, algorithm = rounds.records[0, each[0]][["kind", "algorithm"]]
        is_even = kind == Kind.ALLREDUCE.code and algorithm in (Algorithm.RING.code, Algorithm.TREE.code)
        is_even |= kind in (Kind.ALLGATHER.code, Kind.REDUCE_SCATTER.code) and algorithm == Algorithm.RING.code
        if is_even and len(later := each[len(each) // 3 :]) >= _FEWEST_CALLS:
            yield later


def is_ring(rounds: Rounds, columns: list[int]) -> bool:
    return bool(rounds.records["algorithm"][0, columns[0]] == Algorithm.RING.code)


def has_bursts(rounds: Rounds, columns: list[int]) -> bool:
    """A ring passes its data on in pieces, and waits for the next in between."""
    pieces = 2 * len(rounds.communicator.members) if is_ring(rounds, columns) else 2
    return bool(np.median(rounds.records["sent"][:, columns]) >= pieces * BURST_PACKETS)
