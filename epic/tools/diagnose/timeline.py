"""`epicc diagnose --html`: each rank's latest calls, on one page that needs no other file."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from epic.control.telemetry.records import UNFINISHED
from epic.ir.units import format_duration
from epic.support.render import render
from epic.tools.diagnose.dumps import Dump
from epic.tools.diagnose.evidence import Evidence
from epic.tools.diagnose.findings import Diagnosis
from epic.tools.diagnose.history import present_operations
from epic.tools.diagnose.job import Communicator, describe
from epic.tools.diagnose.rounds import Rounds, gaps_between_calls

_RANKS_DRAWN, _GUILTY_FIRST, _CALLS_DRAWN, _COLOURS, _TICKS = 64, 12, 48, 4, 4
_PROBLEMS_SHOWN = 5
_ROOM_FOR_HANGS = 1.15


@dataclass(frozen=True)
class Bar:
    start: float
    end: float | None
    """None if the call never finished."""
    colour: int
    title: str


class Row(NamedTuple):
    rank: int
    bars: list[Bar]
    state: str


def timeline_page(evidence: Evidence, diagnosis: Diagnosis) -> str:
    everyone = sorted({rank for each in evidence.communicators for rank in each.members} or evidence.dumps)
    guilty = set(diagnosis.ranks)
    drawn = _drawn_ranks(everyone, diagnosis)
    rows = list(
        _probe_rows(evidence.communicators, drawn)
        if evidence.communicators
        else _dump_rows(present_operations(evidence.dumps), drawn)
    )
    firsts = [row.bars[0].start for row in rows if len(row.bars) == _CALLS_DRAWN]
    start = max(firsts) if firsts else min((bar.start for row in rows for bar in row.bars), default=0.0)
    bars = [bar for row in rows for bar in row.bars]
    span = max((bar.start if bar.end is None else bar.end for bar in bars), default=start) - start or 1e-6
    span *= _ROOM_FOR_HANGS if any(bar.end is None for bar in bars) else 1

    def placed(bar: Bar) -> Bar:
        """In percent of the width."""
        end = None if bar.end is None else 100 * (bar.end - start) / span
        return replace(bar, start=max(0.0, 100 * (bar.start - start) / span), end=end)

    return render(
        "diagnose.html.j2",
        diagnosis=diagnosis,
        guilty=guilty,
        rows=[
            row._replace(bars=[placed(bar) for bar in row.bars if bar.end is None or bar.end > start]) for row in rows
        ],
        ticks=[(100 * n / _TICKS, format_duration(span * n / _TICKS) if n else "0") for n in range(_TICKS)],
        left_out=len(everyone) - len(drawn),
        guilty_left_out=len(guilty.difference(drawn)),
        problems=diagnosis.problems[:_PROBLEMS_SHOWN],
        is_from_probes=bool(evidence.communicators),
    )


def _drawn_ranks(everyone: list[int], diagnosis: Diagnosis) -> list[int]:
    """If they do not fit on a screen, some of those at fault come first, and then others to compare them with."""
    if len(everyone) <= _GUILTY_FIRST:
        return everyone
    findings, known = sorted(diagnosis.findings, key=lambda each: each.verdict.code), set(everyone)
    guilty = dict.fromkeys(rank for each in findings for rank in each.ranks if rank in known)
    first = list(guilty)[:_GUILTY_FIRST]
    others = [rank for rank in everyone if rank not in guilty]
    return [*first, *others, *list(guilty)[_GUILTY_FIRST:]][:_RANKS_DRAWN]


def _probe_rows(communicators: list[Communicator], ranks: list[int]) -> Iterator[Row]:
    origins = _origins(communicators)
    for rank in ranks:
        bars, state = [], "between calls" if rank in origins else "no records"
        for colour, communicator in enumerate(communicators):
            for log in (log for log in communicator.logs if log.rank == rank):
                for record in log.records[-_CALLS_DRAWN:]:
                    start, end = ((int(record[name]) - origins[rank]) / 1e9 for name in ("entered", "finished"))
                    is_open = record["finished"] == UNFINISHED
                    title = f"{communicator.call(record['number'])}: {describe(record)}, "
                    title += "unfinished" if is_open else format_duration(end - start)
                    title += f"; {record['sent']} packets sent, {record['retransmissions']} of them again"
                    title += f", {record['received']} received"
                    bars.append(Bar(start, None if is_open else end, colour % _COLOURS, title))
                if log.is_inside:
                    waited = f", for {format_duration(log.stalled_seconds)}" * bool(log.header.has_asked)
                    state = f"in {communicator.call(log.latest)}{waited}"
        yield Row(rank, sorted(bars, key=lambda bar: bar.start)[-_CALLS_DRAWN:], state)


def _origins(communicators: list[Communicator]) -> dict[int, int]:
    """Each rank's clock at about the same moment: the end of the shortest of the latest calls that all finished."""
    origins: dict[int, int] = {}
    gaps = gaps_between_calls(communicators)
    for communicator in communicators:
        rounds, logs = Rounds(communicator, gaps), communicator.logs
        if rounds.count:
            shortest = rounds.durations[:, -_CALLS_DRAWN:].max(0).argmin()
            moments = rounds.records["finished"][:, -_CALLS_DRAWN:][:, shortest].tolist()
        else:
            moments = [int(log.records["entered"][-1]) if len(log.records) else log.header.now for log in logs]
        ends = {log.rank: moment for log, moment in zip(logs, moments, strict=True)}
        shift = next((end - origins[rank] for rank, end in ends.items() if rank in origins), 0)
        origins = {rank: end - shift for rank, end in ends.items()} | origins
    return origins


def _dump_rows(dumps: dict[int, Dump], ranks: list[int]) -> Iterator[Row]:
    origin = min((entry.time_created_ns for dump in dumps.values() for entry in dump.entries[:1]), default=0)
    for rank in ranks:
        bars = []
        for entry in dumps[rank].entries[-_CALLS_DRAWN:]:
            start, end = entry.time_created_ns, entry.time_discovered_completed_ns or entry.time_created_ns
            is_open = entry.state != "completed" and not entry.retired
            title = f"{entry.operation} in group {entry.group} ({entry.process_group[1]}), {entry.state}"
            bars.append(Bar((start - origin) / 1e9, None if is_open else (end - origin) / 1e9, 0, title))
        unfinished = [bar.title for bar in bars if bar.end is None]
        yield Row(
            rank, bars, f"{len(unfinished)} unfinished, from {unfinished[0].split(' (')[0]}" if unfinished else "idle"
        )
