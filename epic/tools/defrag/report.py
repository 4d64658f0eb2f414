"""A defragmentation as plain data, with hosts called what the fabric's file calls them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from epic.tools.cluster.racks import Racks
from epic.tools.defrag.placement import Segment
from epic.tools.defrag.planner import Defragmentation, Flow

REPORT_VERSION = 1


def describe(
    plan: Defragmentation, old: Sequence[Segment], flows: Sequence[Flow], racks: Racks, spelling: Mapping[str, str]
) -> dict[str, Any]:
    def spell(nodes: Sequence[str]) -> list[str]:
        return [spelling.get(node, node) for node in nodes]

    def between(segment: Segment, *hosts: str) -> dict[str, Any]:
        ends = zip(("from", "to", "from_rack", "to_rack"), [*spell(hosts), *map(racks.of.get, hosts)], strict=True)
        return {"job": segment.job, "stage": segment.stage, **dict(ends)}

    return {
        "version": REPORT_VERSION,
        "ok": not plan.over_bound,
        "method": plan.method,
        "rounds": max((move.round for move in plan.moves), default=0),
        "moves": [
            between(move.segment, move.source, move.destination) | {"round": move.round, "swap": move.swap}
            for move in plan.moves
        ],
        "ranks": [
            {"job": new.job, "stage": new.stage, "hosts": spell(new.hosts), "changed": new != before}
            for before, new in zip(old, plan.segments, strict=True)
        ],
        "flows": [
            between(segment, hop.source, hop.destination)
            | {"ring": ring, "spine": hop.path[2] if len(hop.path) > 4 else None, "path": spell(hop.path)}
            for segment, ring, hop in flows
        ],
        "fragmentation": {"before": max(plan.before.values(), default=0), "after": max(plan.after.values(), default=0)},
        "racks": {
            rack: {"bound": bound, "before": plan.before[rack], "after": plan.after[rack]}
            for rack, bound in plan.bounds.items()
        },
        "safe_bound": 2 * max(segment.rings for segment in old),
    }
