"""What a manager offers every group."""

from __future__ import annotations

from dataclasses import dataclass, field

from epic.control.manager.policies import Policy
from epic.ir.plan import Traffic
from epic.ir.types import Mode


@dataclass(frozen=True)
class Terms:
    policy: Policy = Policy.SPATIAL
    mode: Mode = Mode.AUTO
    tolerance: float | None = None
    payload: int | None = None
    window: int | None = None
    traffic: Traffic = field(default_factory=Traffic)
    quota: int | None = None
    """The bytes that one job may hold on each switch."""
