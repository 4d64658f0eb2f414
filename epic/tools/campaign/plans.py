"""Plans with a layout of our choosing. Left alone, the cost model would pick few of the mixes that it can emit."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any
from unittest import mock

from epic.compiler import plan_source
from epic.ir.plan import Plan
from epic.lower import choice
from epic.lower.layouts import Layout, candidate_layouts
from epic.support.source import Source


def is_hybrid(layout: Layout) -> bool:
    return bool(layout.leaders.paths)


def plan_with_layout(spec: str, rating: Callable[[Layout], float]) -> Plan:
    """Each group gets the highest rated of the layouts that the compiler offers it, however slow that is."""

    def only_the_best(*arguments: Any) -> Any:
        layouts, refusals = candidate_layouts(*arguments)
        return sorted(layouts, key=rating)[-1:], refusals

    with (
        mock.patch.object(choice, "candidate_layouts", only_the_best),
        mock.patch.object(choice.GroupChooser, "_total_seconds", lambda _, layout: -len(layout.trees)),
    ):
        return plan_source(Source("campaign.epic", spec))
