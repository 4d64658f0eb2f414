"""A study of Linux's ECMP for those who have no routers at hand: the fabric is started in Mininet."""

from __future__ import annotations

from epic.cluster.trace.linux import LinuxNetwork
from epic.cluster.trace.study import Request, Study, study
from epic.ir.plan import Plan
from epic.lab.isolation import isolated
from epic.lab.network import require_mininet
from epic.lab.routers import RoutedNetwork
from epic.lab.settings import Settings


def study_in_mininet(plan: Plan, request: Request, seconds: float) -> Study:
    require_mininet(plan, {})
    return isolated(_in_lab, plan, request, seconds)


def _in_lab(plan: Plan, request: Request, seconds: float) -> Study:
    return study(plan, LinuxNetwork(plan, RoutedNetwork(plan, Settings()).prefix, seconds=seconds), request)
