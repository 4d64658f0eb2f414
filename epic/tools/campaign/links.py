"""The links that a campaign may cut."""

from __future__ import annotations

from functools import cache
from itertools import permutations

from epic.ir.topology import Topology


def spare_links(topology: Topology) -> list[tuple[str, str]]:
    """Those between switches without which ECMP still has a way between any two hosts."""
    racks = topology.racks(topology.fabric.hosts)
    trunks = {(a, b) for a in topology.switches for b in topology.adjacent[a] if b in topology.switches and a < b}

    @cache
    def reaches(switch: str, goal: str, dead: tuple[str, str]) -> bool:
        if switch == goal:
            return True
        peers = (port.peer for port in topology.ports_toward(switch, racks[goal][0]))
        return any({switch, peer} != set(dead) and reaches(peer, goal, dead) for peer in peers)

    return [trunk for trunk in sorted(trunks) if all(reaches(*ends, trunk) for ends in permutations(racks, 2))]
