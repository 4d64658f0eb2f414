"""Follows flows hop by hop, all in step, so that a switch is asked about many at once."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from epic.ir.types import Word
from epic.lower.links import Links, Way
from epic.tools.trace.flows import Flow
from epic.tools.trace.network import Answer, Arrival, Switches


class Fate(Word):
    DELIVERED = "delivered"
    LOOP = "loop"
    BLACK_HOLE = "black hole"


class Trace(NamedTuple):
    flow: Flow
    way: Way
    """For a loop, until it would cross a link for the second time."""
    end: str
    fate: Fate = Fate.DELIVERED
    reason: str = ""

    @property
    def path(self) -> list[str]:
        return [*(node for node, _ in self.way), self.end]

    @property
    def is_lost(self) -> bool:
        return self.fate is not Fate.DELIVERED


def walk(flows: Sequence[Flow], switches: Switches, links: Links) -> list[Trace]:
    traces = [Trace(flow, (), flow.source.node) for flow in flows]
    waiting: dict[str, dict[int, Arrival]] = {}

    def advance(index: int, answer: Answer) -> None:
        flow, way, node, _, _ = trace = traces[index]
        if isinstance(answer, str) or (node, answer) not in links.ports:
            reason = answer if isinstance(answer, str) else f"it is sent to port {answer}, which has no link"
            traces[index] = trace._replace(fate=Fate.BLACK_HOLE, reason=reason)
        elif (node, answer) in way:
            reason = " > ".join(trace.path[way.index((node, answer)) :])
            traces[index] = trace._replace(fate=Fate.LOOP, reason=reason)
        else:
            port = links.ports[node, answer]
            traces[index] = trace = Trace(flow, (*way, (node, answer)), port.peer)
            if port.peer == flow.destination:
                return
            if port.peer in links.topology.switches:
                waiting.setdefault(port.peer, {})[index] = Arrival(flow.key, port.peer_port)
            else:
                traces[index] = trace._replace(fate=Fate.BLACK_HOLE, reason="this host is not its destination")

    for index, flow in enumerate(flows):
        if flow.source.node == flow.destination:
            continue
        if flow.source.port:
            advance(index, flow.source.port)
        else:
            waiting.setdefault(flow.source.node, {})[index] = Arrival(flow.key, 0)
    while waiting:
        asked, waiting = waiting, {}
        answers = switches.ask({switch: list(arrivals.values()) for switch, arrivals in asked.items()})
        for switch, arrivals in asked.items():
            for index, answer in zip(arrivals, answers[switch], strict=True):
                advance(index, answer)
    return traces


def routed_ends(flow: Flow, links: Links) -> tuple[str, str]:
    """The first switch that routes a flow, and the last that it should reach."""
    start = links.ports[flow.source].peer if flow.source in links.ports else flow.source.node
    return links.topology.home(start), links.topology.home(flow.destination or start)
