"""From numbers of hosts to moves between named ones, in an order that can be carried out."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from epic.tools.defrag.placement import Segment
from epic.tools.defrag.problem import Spread


class Move(NamedTuple):
    segment: Segment
    source: str
    destination: str
    round: int
    """From 1. The destination is free when the round begins, unless the move is part of a swap."""
    swap: int | None = None
    """Moves with the same number form a cycle, and must be made at once."""


class _Wish(NamedTuple):
    segment: Segment
    source: str
    rack: str


def schedule(
    segments: Sequence[Segment], spreads: Sequence[Spread], free: Mapping[str, Sequence[str]], racks: Mapping[str, str]
) -> list[Move]:
    """`free` lists each rack's idle hosts, and `racks` gives each host's rack."""
    wishes = [wish for pair in zip(segments, spreads, strict=True) for wish in _wishes(*pair, racks)]
    idle = {rack: deque(hosts) for rack, hosts in free.items()}
    queues: dict[str, deque[int]] = {rack: deque() for rack in idle}
    for index, wish in enumerate(wishes):
        queues[wish.rack].append(index)
    moves: list[Move] = []
    with_room, number = set(idle), 0
    while with_room:
        number += 1
        granted = (queues[rack].popleft() for rack in with_room for _ in range(min(len(queues[rack]), len(idle[rack]))))
        chosen = (wishes[index] for index in sorted(granted))
        made = [Move(wish.segment, wish.source, idle[wish.rack].popleft(), number) for wish in chosen]
        for move in made:
            idle[racks[move.source]].append(move.source)
        moves += made
        with_room = {racks[move.source] for move in made}
    waiting = [wishes[index] for index in sorted(chain.from_iterable(queues.values()))]
    # What is left goes round among full racks. It touches no host of the other moves, and so need not wait for them.
    for swap, cycle in enumerate(_cycles(waiting, racks), start=1):
        following = [*cycle[1:], cycle[0]]
        moves += (Move(a.segment, a.source, b.source, 1, swap) for a, b in zip(cycle, following, strict=True))
    return sorted(moves, key=lambda move: move.round)


def _wishes(segment: Segment, spread: Spread, racks: Mapping[str, str]) -> Iterator[_Wish]:
    """The first ranks in a rack stay, so that rank 0 moves only if it must."""
    wanted, leaving = Counter(spread), []
    for host in segment.hosts:
        if wanted[racks[host]]:
            wanted[racks[host]] -= 1
        else:
            leaving.append(host)
    return (_Wish(segment, host, rack) for host, rack in zip(leaving, wanted.elements(), strict=True))


def _cycles(wishes: list[_Wish], racks: Mapping[str, str]) -> Iterator[list[_Wish]]:
    """As many of these enter each rack as leave it, so a walk along them always comes round."""
    leaving: dict[str, list[_Wish]] = {}
    for wish in wishes:
        leaving.setdefault(racks[wish.source], []).append(wish)
    for start in leaving:
        walk, visited = [], [start]
        while options := leaving[visited[-1]]:
            # Closing the shortest cycle keeps few jobs waiting for one another.
            wish = max(options, key=lambda each: visited.index(each.rack) if each.rack in visited else -1)
            options.remove(wish)
            walk.append(wish)
            if wish.rack in visited:
                first = visited.index(wish.rack)
                yield walk[first:]
                del walk[first:], visited[first + 1 :]
            else:
                visited.append(wish.rack)
