"""A study of Linux's ECMP for those who have no routers at hand: the fabric is started in Mininet."""

from __future__ import annotations

from epic.ir.plan import Plan
from epic.labs.mininet.isolation import isolated
from epic.labs.mininet.network import require_mininet
from epic.labs.mininet.routers import RoutedNetwork
from epic.labs.settings import Settings
from epic.tools.trace.linux import LinuxNetwork
from epic.tools.trace.study import Request, Study, study


def study_in_mininet(plan: Plan, request: Request, seconds: float) -> Study:
    require_mininet(plan, {})
    return isolated(_in_lab, plan, request, seconds)


def _in_lab(plan: Plan, request: Request, seconds: float) -> Study:
    return study(plan, LinuxNetwork(plan, RoutedNetwork(plan, Settings()).prefix, seconds=seconds), request)
