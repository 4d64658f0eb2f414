"""What is held fixed in a comparison, and what is varied."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import NamedTuple

from epic.control.manager.policies import Policy
from epic.ir.fabric import Fabric
from epic.ir.types import Word
from epic.ir.units import format_size
from epic.tools.cluster.racks import Racks
from epic.tools.simulate.jobs import Model, Server, ideal_seconds
from epic.tools.simulate.network import Wires


class Routing(Word):
    ECMP = "ecmp"
    COLOURING = "colouring"


class Scenario(NamedTuple):
    policy: Policy | None = None
    """None offloads nothing."""
    memory: int | None = None
    """Of each switch; None for what the fabric says."""
    routing: Routing = Routing.ECMP
    defrag: bool = False

    @property
    def words(self) -> tuple[str, str, str, str]:
        memory = "-" if not self.policy else "fabric's" if self.memory is None else format_size(self.memory)
        return str(self.policy or "none"), memory, str(self.routing), "on" if self.defrag else "off"


def combine(
    policies: Sequence[Policy | None], sizes: Sequence[int | None], routings: Sequence[Routing], defrags: Sequence[bool]
) -> list[Scenario]:
    every = product(defrags, routings, policies, sizes)
    scenarios = (Scenario(policy, size if policy else None, routing, on) for on, routing, policy, size in every)
    return list(dict.fromkeys(scenarios))


@dataclass(frozen=True)
class Setup:
    fabric: Fabric
    server: Server = Server()  # noqa: RUF009 (a tuple)
    seed: int = 0
    is_artifact: bool = False
    """Trees go by group number, a refused group moves twice the bytes on its tree, and packets are all payload."""
    is_exact: bool = False
    """Every iteration is simulated."""
    bound: int | None = None
    move_seconds: float = 9.0
    solver_seconds: float = 10.0

    @property
    def gpus(self) -> int:
        return len(self.fabric.hosts) * self.server.gpus

    @cached_property
    def racks(self) -> Racks:
        return Racks(self.fabric)

    @cached_property
    def wires(self) -> Wires:
        return Wires(self.fabric, self.is_artifact)

    def ideal(self, model: Model) -> float:
        return ideal_seconds(model, self.server, self.wires.goodput)
