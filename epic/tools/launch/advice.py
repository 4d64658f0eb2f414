"""What a launched job would gain from `tolerance = ring`, judged by the calls in its records."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from epic.control.telemetry.records import read_header, read_records
from epic.ir import wire
from epic.ir.printer import format_signature
from epic.ir.program import Collective, Group
from epic.ir.types import DType, Kind, Operator
from epic.labs.managed import Managed
from epic.lower.dynamic import plan_collective
from epic.support.errors import InputError

_WORTH_SAYING = 1.1


def ring_advice(managed: Managed, records: Path) -> str:
    """About the longest sum of narrow floats that named no tolerance, if it would gain."""
    sums = []
    for path in records.glob("*.probe"):
        with suppress(InputError, IndexError):  # `epicc diagnose` says what is wrong with such a file.
            if (header := read_header(path)).rank == 0:
                sums += [
                    (_spec(each), header.ranks)
                    for each in read_records(path, header)
                    if not each["lane_bits"] & wire.AS_RING
                ]
    longest = max(
        (each for each in sums if each[0].can_gain_from_ring), key=lambda each: each[0].length or 0, default=None
    )
    if not longest:
        return ""
    spec, ranks = longest
    planned = plan_collective(managed.bundle.plan, Group(spec.group, tuple(dict.fromkeys(managed.hosts))[:ranks]), spec)
    gain = planned.predicted_seconds / planned.seconds_as_ring if planned.seconds_as_ring else 1.0
    if gain < _WORTH_SAYING:
        return ""
    call = format_signature(replace(spec, group=f"{ranks} ranks"))
    return (
        f"with --tolerance ring, the job's {call} is predicted to be {gain:.1f} times as fast where links set the pace"
    )


def _spec(record: np.void) -> Collective:
    kind, dtype, operator = list(Kind)[record["kind"]], list(DType)[record["type"]], list(Operator)[record["op"]]
    return Collective("call", kind, "ranks", dtype, operator, int(record["count"]), int(record["root"]))
