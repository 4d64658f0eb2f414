"""Seeded fault campaigns in the simulator: `python -m epic.tools.campaign`. See docs/design/campaigns.md."""

from __future__ import annotations

import multiprocessing
import os
import signal
import sys
import time
import traceback
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

import click

from epic.emit.bundle import Bundle
from epic.ir.printer import format_plan
from epic.targets.registry import BUILT_IN, DEFAULT_TARGET, find_target, target_names
from epic.tools.campaign.runs import SEEDS_PER_SCENARIO, Bench

DEFAULT_KINDS = tuple(
    name for name in BUILT_IN if find_target(name).architecture == find_target(DEFAULT_TARGET).architecture
)
_SEEDS_PER_PROCESS = 1000


@dataclass
class Report:
    tally: Counter[str] = field(default_factory=Counter)
    failures: dict[int, str] = field(default_factory=dict)
    """By seed."""
    announce: Callable[[str], object] = lambda _: None

    def fail(self, seed: int, fault: str) -> None:
        self.failures[seed] = fault
        self.announce(f"seed {seed}: {fault}")


@dataclass(frozen=True)
class Campaign:
    kinds: Sequence[str] = DEFAULT_KINDS
    edit: Callable[[Bundle], Bundle] | None = None
    """Changes each bundle before it runs, to plant a bug."""
    cpu_seconds_per_run: float = 60.0
    """Ranks time out of a hang by themselves. This ends a loop in which virtual time stands still."""

    def run(self, seeds: Sequence[int], jobs: int = 1, report: Report | None = None) -> Report:
        """Runs them in child processes, so that even a crash in C is put down to its seed."""
        context, report = multiprocessing.get_context("fork"), report or Report()
        shares = [seeds[at : at + _SEEDS_PER_PROCESS] for at in range(0, len(seeds), _SEEDS_PER_PROCESS)][::-1]
        running: dict[Any, tuple[Any, Sequence[int]]] = {}
        while shares or running:
            while shares and len(running) < jobs:
                (reader, writer), share = context.Pipe(duplex=False), shares.pop()
                process = context.Process(target=self._serve, args=(share, writer), daemon=True)
                process.start()
                writer.close()
                running[reader] = process, share
            for ready in wait(list(running)):
                shares += _receive(ready, running, report)
        return report

    def _serve(self, seeds: Sequence[int], pipe: Connection) -> None:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        for outcome in self._outcomes(seeds):
            pipe.send(outcome)

    def _outcomes(self, seeds: Sequence[int]) -> Iterator[tuple[str, Counter[str]]]:
        for block, members in groupby(seeds, lambda seed: seed // SEEDS_PER_SCENARIO):
            bench = None
            for seed in members:
                tally: Counter[str] = Counter()
                try:
                    bench = bench or Bench(block, self.kinds, self.edit)
                    signal.setitimer(signal.ITIMER_PROF, self.cpu_seconds_per_run)
                    fault = bench.run(seed, tally)
                except Exception:
                    fault = traceback.format_exc()
                signal.setitimer(signal.ITIMER_PROF, 0)
                yield fault, tally


def _receive(reader: Any, running: dict[Any, tuple[Any, Sequence[int]]], report: Report) -> list[Sequence[int]]:
    """Takes a process's next outcome. If it has died, returns the seeds that it did not get to."""
    process, left = running.pop(reader)
    try:
        fault, tally = reader.recv()
    except EOFError:
        reader.close()
        process.join()
        if left:
            spun = process.exitcode == -signal.SIGPROF
            report.fail(left[0], "it never ended" if spun else f"it crashed, with status {process.exitcode}")
        return [left[1:]] if left[1:] else []
    running[reader] = process, left[1:]
    report.tally.update(tally)
    if fault:
        report.fail(left[0], fault)
    return []


def replay(seed: int, kinds: Sequence[str], pcap: Path | None) -> bool:
    bench = Bench(seed // SEEDS_PER_SCENARIO, kinds)
    click.echo(f"{bench.scenario.spec}\n{format_plan(bench.scenario.plan)}")
    fault = bench.run(seed, Counter(), pcap)
    damage = f"wiped: {bench.wiped}, cut: {bench.cut}"
    click.echo("\n".join(map(str, (bench.settings, damage, *bench.trials, fault or "all is well"))))
    return not fault


@click.command()
@click.option("--runs", type=click.IntRange(1), default=100_000, show_default=True)
@click.option("--first", type=click.IntRange(0), default=0, show_default=True, help="The first seed.")
@click.option("--jobs", type=click.IntRange(1), default=1, show_default=True, help="Processes.")
@click.option("--kind", "kinds", type=click.Choice(target_names(), False), multiple=True, help="Of switch; repeatable.")
@click.option("--replay", "seed", type=click.IntRange(0), help="Run this seed alone, and show what it does.")
@click.option("--pcap", type=Path, help="With --replay, capture every link.")
def main(runs: int, first: int, jobs: int, kinds: Sequence[str], seed: int | None, pcap: Path | None) -> None:
    """Runs random collectives on random faulty fabrics. Exits with 1 if any fails."""
    kinds = [kind for kind in target_names() if kind in (kinds or DEFAULT_KINDS)]
    if seed is not None:
        sys.exit(not replay(seed, kinds, pcap))
    started, report = (
        time.monotonic(),
        Campaign(kinds).run(range(first, first + runs), jobs, Report(announce=click.echo)),
    )
    for name, count in sorted(report.tally.items()):
        click.echo(f"{count:>14,}  {name}")
    times = f"{time.monotonic() - started:.0f} s wall, {sum(os.times()[:4]):.0f} s CPU"
    click.echo(f"{len(report.failures):,} of {runs:,} runs failed; {times}")
    sys.exit(bool(report.failures))


if __name__ == "__main__":
    main()
