"""Ranks that compute for longer than the others, and keep them waiting."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from epic.ir.units import format_duration
from epic.support.phrases import counted, name_ranks
from epic.tools.diagnose.findings import Finding, Verdict
from epic.tools.diagnose.rounds import FEWEST_SLOW_CALLS, Floats, Rounds, slow_stretch


def find_late_ranks(every: Sequence[Rounds], slowdown: float) -> list[Finding]:
    alone = list(_late_ranks(every, slowdown))
    blamed = {rank for each in alone for rank in each.ranks}
    together = []
    for rounds in every:
        if (finding := _slowed_together(rounds, slowdown)) and not blamed.issuperset(finding.ranks):
            blamed.update(finding.ranks)
            together.append(finding)
    covered = {rank for each in together for rank in each.ranks}
    return together + [each for each in alone if covered.isdisjoint(each.ranks)]


def _late_ranks(every: Sequence[Rounds], slowdown: float) -> Iterator[Finding]:
    """A rank is late by what it computes longer than the others, as far as they then wait for it.

    So one that is late because it was itself kept waiting, in a call, is not blamed.
    """
    calls: dict[int, list[Floats]] = {}
    for rounds in every:
        durations, longer = rounds.durations, np.nan_to_num(rounds.gaps - rounds.usual_gaps)
        late = np.minimum(longer, durations.max(0) - durations)
        usual = rounds.usual_gaps + np.minimum(durations.min(0), rounds.baselines.max(0))
        late[late <= (slowdown - 1) * usual] = 0
        table = np.stack(np.broadcast_arrays(rounds.records["entered"], late, usual, rounds.gaps, rounds.usual_gaps), 1)
        for log, rows in zip(rounds.communicator.logs, table, strict=True):
            calls.setdefault(log.rank, []).append(rows)
    for rank, parts in sorted(calls.items()):
        rows = np.concatenate(parts, axis=1)
        _, late, usual, gaps, usual_gaps = rows[:, np.argsort(rows[0])]
        if stretch := slow_stretch(late, usual, slowdown):
            chosen = stretch.start + np.flatnonzero(late[stretch])
            own, others, wait = (format_duration(float(np.median(each[chosen]))) for each in (gaps, usual_gaps, late))
            lines = (
                f"rank {rank} came late to {len(chosen)} of {counted(stretch.stop - stretch.start, 'call')} in a row",
                f"it computed for {own} before each where the others took {others}, and they waited {wait}",
            )
            yield Finding(Verdict.COMPUTATION, (rank,), lines)


def _slowed_together(rounds: Rounds, slowdown: float) -> Finding | None:
    """When most ranks are slow, so is the median. These are held to the quickest rank instead.

    A rank may also have less work than the others by design, so each must have been quicker itself before.
    """
    known = ~np.isnan(rounds.in_calls).any(0)
    computing, waiting = rounds.computing[:, known], rounds.in_calls[:, known]
    quickest = computing.min(0)
    usual = quickest + waiting.min(0)
    late = np.minimum(computing - quickest, waiting.max(0) - waiting)
    late[late <= (slowdown - 1) * usual] = 0
    shared = np.sort(late, axis=0)[-2]
    stretch = slow_stretch(shared, usual, slowdown)
    if not stretch or stretch.start < FEWEST_SLOW_CALLS - 1:
        return None
    past = computing[:, : stretch.start]
    # One long pause must not make a rank's past look slow.
    before, after = np.minimum(past, np.sort(past)[:, -2:-1]).mean(1), computing[:, stretch].mean(1)
    is_often_late = np.count_nonzero(late[:, stretch], axis=1) > np.count_nonzero(shared[stretch]) / 2
    rows = np.flatnonzero(is_often_late & (after - before > (slowdown - 1) * usual[stretch].mean()))
    if len(rows) < 2:
        return None
    ranks = tuple(sorted(rounds.communicator.logs[row].rank for row in rows))
    now, then, others = (format_duration(each.mean()) for each in (after[rows], before[rows], quickest[stretch]))
    lines = (
        f"{name_ranks(ranks)} slowed down together, and kept the others in {rounds.communicator.name} waiting",
        f"they compute for {now} from one call to the next where they took {then}, and the quickest takes {others}",
    )
    return Finding(Verdict.COMPUTATION, ranks, lines)
