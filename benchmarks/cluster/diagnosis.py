"""How often `epicc diagnose` is right about seeded faults in real runs, and how often it cries wolf."""

from __future__ import annotations

import argparse
import pickle
import tempfile
import time
from collections import Counter
from dataclasses import replace
from itertools import count
from pathlib import Path

from benchmarks.report import Figure, conclude
from epic.cli.output import print_table
from epic.tools.diagnose.evidence import diagnose, read_evidence
from epic.tools.diagnose.findings import Diagnosis, Verdict
from tests.support.scenarios.diagnosis_labs import emulate, simulate
from tests.support.scenarios.diagnosis_scenarios import SLOWING, Scenario, Truth, draw

HELD_OUT = 400_000
"""Thresholds were chosen on lower seeds."""
LEAST_SLOWDOWN = 2.0
Result = tuple[Scenario, Truth, Diagnosis, Diagnosis]


def play(scenario: Scenario, on: str, directory: Path) -> Result:
    """With the switches' counters, and without. A directory that has been played in is only diagnosed again."""
    saved = directory / ".truth"
    if not saved.exists():
        directory.mkdir(parents=True, exist_ok=True)
        truth = simulate(scenario, directory) if on == "sim" else emulate(scenario, directory, on)
        saved.write_bytes(pickle.dumps(truth))
    evidence = read_evidence(directory)
    return (
        scenario,
        pickle.loads(saved.read_bytes()),
        diagnose(evidence),
        diagnose(replace(evidence, counter_samples=None)),
    )


def is_incident(scenario: Scenario, truth: Truth) -> bool:
    """A slow link that a job does not feel is nothing to diagnose."""
    return not {fault.kind for fault in scenario.faults} <= SLOWING or truth.slowdown >= LEAST_SLOWDOWN


def campaign(on: str, on_tofinos: bool, first: int, wanted: int, is_faulty: bool, keep: Path | None) -> list[Result]:
    results: list[Result] = []
    for seed in count(first):
        if len(results) == wanted:
            print(f"seeds {first} to {seed - 1}: {wanted} {'incidents' if is_faulty else 'healthy runs'}", flush=True)
            break
        with tempfile.TemporaryDirectory(prefix="epicc-") as scratch:
            name = f"{'tofino' if on_tofinos else on}-{'faulty' if is_faulty else 'healthy'}-{seed}"
            scenario = draw(seed, is_faulty, on != "sim", on_tofinos)
            _, truth, diagnosis, _ = result = play(scenario, on, (keep or Path(scratch)).absolute() / name)
        if not is_faulty or is_incident(scenario, truth):
            results.append(result)
            if not truth.is_told_by(diagnosis):
                print(f"seed {seed}: {scenario.layout}, {scenario.name}, {truth}")
                print("\n".join(f"    {line}" for line in diagnosis.lines()), flush=True)
    return results


def report(results: list[Result]) -> None:
    matrix = Counter((truth.verdict, diagnosis.verdict) for _, truth, diagnosis, _ in results)
    rows = [(truth, *(matrix[truth, said] or "." for said in Verdict)) for truth in Verdict if truth != "undecided"]
    print_table(("truth \\ said", *(f">{each.partition('_')[2] or each}" for each in Verdict)), rows)
    groups: dict[tuple[int, object], list[Result]] = {}
    for result in (result for result in results if result[0].faults):
        layout = result[0].layout
        for key in enumerate(("all", result[0].name, layout.mode, f"{layout.ranks:3} ranks")):
            groups.setdefault(key, []).append(result)
    print_table(
        ("incidents", ">runs", ">class and culprit right", ">without the switches"),
        (
            (name, len(each), sum(t.is_told_by(d) for _, t, d, _ in each), sum(t.is_told_by(d) for _, t, _, d in each))
            for (_, name), each in sorted(groups.items())
        ),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--on", choices=("sim", "mininet", "bmv2"), default="sim")
    parser.add_argument("--tofinos", action="store_true", help="simulated, with their ports' counters alone")
    parser.add_argument("--first-seed", type=int, default=HELD_OUT)
    parser.add_argument("--incidents", type=int, default=300)
    parser.add_argument("--healthy", type=int, default=300)
    parser.add_argument("--keep", type=Path, help="a directory of your own for the records, which a later run reuses")
    chosen = parser.parse_args()
    if chosen.tofinos and chosen.on != "sim":
        parser.error("only the simulator gives a Tofino's port counters")
    incidents = campaign(chosen.on, chosen.tofinos, chosen.first_seed, chosen.incidents, True, chosen.keep)
    healthy = campaign(chosen.on, chosen.tofinos, chosen.first_seed, chosen.healthy, False, chosen.keep)
    report(incidents + healthy)
    print(f"{time.process_time():.0f} s of this process's CPU time")
    right = sum(truth.is_told_by(diagnosis) for _, truth, diagnosis, _ in incidents)
    alarms = sum(any(each.verdict is not Verdict.HEALTHY for each in result[2:]) for result in healthy)
    target = 0.92 if chosen.tofinos else 0.97 if chosen.on == "sim" else 0.95
    conclude(
        *[Figure("share of incidents with class and culprit right", right / max(len(incidents), 1), target)]
        * bool(incidents),
        Figure("alarms in healthy runs, with the switches' counters or without", alarms, 0, at_most=True),
    )


if __name__ == "__main__":
    main()
