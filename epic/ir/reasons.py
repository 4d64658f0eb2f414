"""Why a collective stays on the hosts, from the alternatives that the compiler weighed."""

from __future__ import annotations

import re

from epic.ir.plan import Alternative, CollectivePlan
from epic.ir.types import Mode
from epic.ir.units import format_duration

SLOWER = "slower"
BY_DEFAULT_CPU = "no faster on the network; state cpu = measured to choose by the hosts' work too"
_LACKS_MODE = re.compile(r"no switch that .* reaches has \w+ mode")


def why_not_in_switches(mode: Mode, collective: CollectivePlan) -> str:
    if mode is Mode.HOST:
        return "host mode was asked for"
    others = [each for each in collective.alternatives if each.uses_switches]
    timed = {each: each.seconds for each in others if each.seconds is not None}
    # That the fabric lacks some mode is true of most plans, and the cause in none that has another.
    refused = [each for each in others if each.seconds is None and not _LACKS_MODE.fullmatch(each.reason)]
    if not timed:
        return refused[0].reason if refused else "no switch that the group reaches can aggregate"
    best = min(timed, key=timed.__getitem__)
    if timed[best] < collective.predicted_seconds:
        return best.reason
    if not any(map(_is_tree, timed)) and (tree := next(filter(_is_tree, refused), None)):
        return f"{tree.reason}; and the hosts are faster than a tree in each rack"
    limit = best.reason.removeprefix(SLOWER) if best.reason.startswith(SLOWER) else ""
    return f"the hosts are faster: the best use of switches takes {format_duration(timed[best])}{limit}"


def _is_tree(alternative: Alternative) -> bool:
    return " tree on " in alternative.name
