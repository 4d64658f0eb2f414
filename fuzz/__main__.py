"""Runs fuzz targets side by side, and reports what each got done."""

from __future__ import annotations

import os
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click

from fuzz import frames, texts

_TARGETS = (*frames.TARGETS, *texts.TARGETS)


def prepare(target: str, directory: Path) -> list[str]:
    """Builds a target, adds its seeds to the corpus, and returns the command that fuzzes it."""
    if target in frames.TARGETS:
        command, seeds = [str(frames.build(target)), "-max_len=256", "-len_control=0"], list(frames.seeds())
    else:
        command, seeds = [sys.executable, "-m", "fuzz.guided", target, "-max_len=12000"], texts.TARGETS[target].seeds()
    (directory / "corpus").mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds):
        (directory / "corpus" / f"seed{number}").write_bytes(seed)
    return [*command, "-print_final_stats=1", f"-artifact_prefix={directory}/", str(directory / "corpus")]


def fuzz(target: str, command: list[str], log: Path) -> bool:
    started = time.monotonic()
    with log.open("wb") as output:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
    text = log.read_text(errors="replace")
    runs, edges = (["?", *re.findall(each, text)][-1] for each in (r"executed_units: (\d+)", r"cov: (\d+)"))
    times = f"{time.monotonic() - started:.0f} s wall, {usage.ru_utime + usage.ru_stime:.0f} s CPU"
    click.echo(f"{target}: {times}, {runs} executions, {edges} edges: {f'FAILED, see {log}' if status else 'no crash'}")
    return not status


@click.command()
@click.argument("targets", nargs=-1, type=click.Choice(_TARGETS))
@click.option("--seconds", type=click.IntRange(1), default=1800, show_default=True, help="For each target.")
@click.option("--output", type=Path, default="build/fuzz", show_default=True, help="For corpora, logs and crashes.")
def main(targets: tuple[str, ...], seconds: int, output: Path) -> None:
    """Fuzzes TARGETS, or all of them. Exits with 1 if any crashes."""
    commands = {target: prepare(target, output / target) for target in targets or _TARGETS}
    with ThreadPoolExecutor(len(commands)) as pool:
        runs = [
            pool.submit(fuzz, target, [*command, f"-max_total_time={seconds}"], output / target / "log")
            for target, command in commands.items()
        ]
    sys.exit(not all(each.result() for each in runs))


if __name__ == "__main__":
    main()
