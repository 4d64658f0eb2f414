"""What the tracer needs of a network. Paths come from `ask` alone."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, Protocol

from epic.lower.links import Links
from epic.tools.trace.flows import FiveTuple, Place


class Arrival(NamedTuple):
    key: FiveTuple
    port: int
    """0 for the switch's own packets."""


Answer = int | str
"""The port by which the packet leaves, or why it does not."""
Questions = Mapping[str, Sequence[Arrival]]


class StaticRoute(NamedTuple):
    switch: str
    destination: int
    port: int


class Switches(Protocol):
    def ask(self, questions: Questions) -> dict[str, list[Answer]]:
        """What each switch would do with each of its packets. It is a batch, since a switch may be far away."""


class Network(Switches, Protocol):
    links: Links

    def locate(self, addresses: Collection[int]) -> dict[int, Place]:
        """Those that are in the fabric."""

    def address(self, node: str) -> int: ...

    def origin(self, key: FiveTuple, place: Place) -> Place:
        """Where a flow from this place starts. A switch may send some of its own packets without routing them."""

    def with_routes(self, routes: Sequence[StaticRoute]) -> Switches:
        """The switches as they would be with these routes. The real ones stay as they are."""

    def can_route(self, route: StaticRoute) -> bool: ...

    def commands(self, routes: Sequence[StaticRoute]) -> list[str]:
        """For each route, what installs it on its switch, if a command does."""

    def caveats(self, crossed: Collection[str]) -> list[str]:
        """Why real packets might not take the traced paths through these switches."""
