"""Jobs from a CSV."""

from __future__ import annotations

import random
import re
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime, timezone
from functools import partial
from pathlib import Path
from typing import NamedTuple

from epic.formats.sheets import Row, count, quantity, read_sheet, warn_of_gaps
from epic.tools.simulate.jobs import Job, Model
from epic.tools.simulate.mixes import Mix, draw

_HEADINGS = {
    "job": "job jobid jobname name id",
    "arrival": "arrival arrivaltime submissiontime submittime submit submitted starttime start",
    "gpus": "gpus numgpu numgpus gpunum gpucount ngpus gpu",
    "duration": "duration runtime elapsed",
    "iterations": "iterations numiterations numiteration iteration steps",
    "tp": "tp tensorparallel",
    "pp": "pp pipelineparallel stages",
    "compute": "compute computetime",
    "dp_bytes": "dpbytes bytes",
    "tp_bytes": "tpbytes",
    "pp_bytes": "ppbytes",
}
_VOLUMES = ("dp_bytes", "tp_bytes", "pp_bytes")
_SECONDS = {"": 1, "us": 1e-6, "ms": 1e-3, "s": 1, "sec": 1, "seconds": 1, "min": 60, "h": 3600, "hours": 3600}
_BYTES = {"": 1.0, "b": 1.0, "bytes": 1.0} | {
    prefix + suffix: float(base**power)
    for power, prefix in enumerate("kmgt", start=1)
    for suffix, base in (("b", 1000), ("ib", 1024))
}
_CLOCK = re.compile(r"(?:(\d{1,6})-)?(\d{1,6}):([0-5]\d):([0-5]\d(?:\.\d+)?)")
_LONGEST = 1e10


class Trace(NamedTuple):
    jobs: list[Job]
    """By arrival, the first at time 0."""
    drawn: int
    """How many gave no traffic, and had it drawn from the mix."""
    unused: list[str]
    has_arrivals: bool


def read_trace(path: Path, mix: Mix, most_gpus: int, ideal: Callable[[Model], float], seed: int) -> Trace:
    rows, unused = read_sheet(path, _HEADINGS, ("gpus",), "job")
    has_arrivals, chance, jobs = "arrival" in rows[0].fields, random.Random(seed), []
    for row in rows:
        if row is rows[-1] and "job" in row and re.fullmatch(r"(grand )?totals?:?|sum", row.text("job"), re.I):
            raise row.error("job", "this looks like a row of totals", "remove it, or give the job another name")
        model = _model(row, mix, most_gpus, chance)
        if not ideal(model):
            raise row.error("compute", "this job's iterations would take no time", "give it a compute time above 0")
        if "iterations" in row:
            iterations = float(row.value("iterations", partial(count, most=10**12)))
        elif "duration" in row:
            iterations = row.value("duration", _seconds) / ideal(model)
        else:
            raise row.error("duration", "this job has neither a duration nor a number of iterations", "give one")
        if has_arrivals and _is_date(row.text("arrival")) != _is_date(rows[0].text("arrival")):
            raise row.error("arrival", "some arrivals are dates and others are not", "write them all the same way")
        arrival = row.value("arrival", _moment) if has_arrivals else 0.0
        jobs.append(Job(row.text("job") if "job" in row else f"row{row.start.line}", arrival, iterations, model))
    given = [row for row in rows if "compute" in row]  # The others are drawn from the mix, which the caller says.
    warn_of_gaps(given, dict.fromkeys(_VOLUMES, "0") | {"tp": "1", "pp": "1"})
    jobs.sort(key=lambda job: job.arrival)
    jobs = [replace(job, arrival=job.arrival - jobs[0].arrival) for job in jobs]
    return Trace(jobs, sum("compute" not in row for row in rows), unused, has_arrivals)


def _model(row: Row, mix: Mix, most_gpus: int, chance: random.Random) -> Model:
    gpus = row.value("gpus", count)
    if gpus > most_gpus:
        message = f"this job needs {gpus} GPUs, and the fabric has {most_gpus}"
        raise row.error("gpus", message, "check --gpus-per-host, or remove the row")
    tp, pp = (row.value(column, count) if column in row else None for column in ("tp", "pp"))
    if gpus % ((tp or 1) * (pp or 1)):
        raise row.error("gpus", f"{gpus} GPUs are not a multiple of tp × pp, {tp or 1} × {pp or 1}")
    volumes = {column: row.value(column, partial(quantity, units=_BYTES)) for column in _VOLUMES if column in row}
    if bool(volumes) != ("compute" in row):
        hint = "give compute and at least one of dp_bytes, tp_bytes and pp_bytes; or none, to draw them from the mix"
        raise row.error(next(iter(volumes), "compute"), "this job's traffic is only partly given", hint)
    if not volumes:
        return draw(mix, gpus, tp, pp, chance)
    dp_bytes, tp_bytes, pp_bytes = (volumes.get(column, 0.0) for column in _VOLUMES)
    return Model(gpus, row.value("compute", _seconds), dp_bytes, tp or 1, tp_bytes, pp or 1, pp_bytes)


def _seconds(text: str) -> float:
    """Also as Slurm writes them: 1-02:03:04."""
    if clock := _CLOCK.fullmatch(text):
        return sum(float(part or 0) * scale for part, scale in zip(clock.groups(), (86400, 3600, 60, 1), strict=True))
    seconds = quantity(text, _SECONDS)
    if seconds > _LONGEST:
        raise ValueError(f"{text[:40]!r} is over 300 years; if it is not in seconds, put its unit in the heading: (ms)")
    if 0 < seconds < 1e-9:
        raise ValueError(f"{text[:40]!r} is less than a nanosecond")
    return seconds


def _is_date(text: str) -> bool:
    return bool(re.match(r"\d+([-/.])\d+\1\d+(?<!\.\d{3})(?![\d.])", text))


def _moment(text: str) -> float:
    if not _is_date(text):
        return _seconds(text)
    try:
        moment = datetime.fromisoformat(text.replace("Z", "+00:00"))
    except ValueError:
        raise ValueError(f"{text[:40]!r} is neither seconds nor a date such as 2026-01-31T09:30:00") from None
    return moment.replace(tzinfo=moment.tzinfo or timezone.utc).timestamp()
