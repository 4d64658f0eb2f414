"""What became of each job, and the figures by which scenarios are compared."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from epic.formats.sheets import write_sheet
from epic.tools.simulate.jobs import Job
from epic.tools.simulate.scenario import Scenario

RESULTS_VERSION = 1


class JobResult(NamedTuple):
    job: Job
    hosts: tuple[str, ...]
    """Where it ended, in rank order."""
    start: float
    finish: float
    ideal: float
    uses_network: bool
    payload: float
    """The bytes of its allreduces between hosts."""
    offloaded: float
    migrations: int

    @property
    def seconds(self) -> float:
        return self.finish - self.start

    @property
    def slowdown(self) -> float:
        return self.seconds / self.ideal if self.uses_network and self.ideal else 1.0

    def as_dict(self) -> dict[str, Any]:
        job = self.job
        return {
            "job": job.name,
            "gpus": job.model.gpus,
            "uses_network": self.uses_network,
            "arrival": job.arrival,
            "start": self.start,
            "seconds": self.seconds,
            "ideal_seconds": self.ideal,
            "slowdown": self.slowdown,
            "offloaded": self.offloaded / self.payload if self.payload else 0.0,
            "migrations": self.migrations,
        }


@dataclass(frozen=True)
class Result:
    scenario: Scenario
    jobs: list[JobResult]
    solves: Counter[str]
    """How many defragmentations ended by each method."""

    @property
    def measured(self) -> list[JobResult]:
        """Jobs inside one host would only dilute the figures."""
        return [each for each in self.jobs if each.uses_network] or self.jobs

    @property
    def settings(self) -> dict[str, Any]:
        policy, memory, routing, defrag = self.scenario
        return {"policy": str(policy or "none"), "memory": memory, "routing": str(routing), "defrag": defrag}

    def summary(self) -> dict[str, Any]:
        figures: dict[str, float] = {}
        for name in ("slowdown", "seconds"):
            values = [getattr(each, name) for each in self.measured]
            figures |= {f"mean_{name}": float(np.mean(values)), f"p99_{name}": float(np.percentile(values, 99))}
        payload = sum(each.payload for each in self.jobs)
        return {
            **self.settings,
            **figures,
            "mean_wait_seconds": float(np.mean([each.start - each.job.arrival for each in self.measured])),
            "offloaded": sum(each.offloaded for each in self.jobs) / payload if payload else 0.0,
            "migrations": sum(each.migrations for each in self.jobs),
            "defragmentations": self.solves.total(),
            "unproven": self.solves.total() - self.solves["optimal"],
        }


def summaries(results: Sequence[Result]) -> list[dict[str, Any]]:
    """Each with its gain over the first: the share by which it cuts the p99 job time."""
    rows = [result.summary() for result in results]
    base = rows[0]["p99_seconds"]
    return [row | {"p99_gain": 1 - row["p99_seconds"] / base if base else 0.0} for row in rows]


def write_csv(path: Path, results: Sequence[Result], per_job: bool) -> None:
    rows = [each.settings | job.as_dict() for each in results for job in each.jobs] if per_job else summaries(results)
    write_sheet(path, ["version", *rows[0]], ([RESULTS_VERSION, *row.values()] for row in rows))
