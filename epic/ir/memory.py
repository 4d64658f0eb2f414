"""How a switch's aggregation memory is divided, and how much of it a tree takes."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

from epic.ir import wire
from epic.ir.plan import Tree
from epic.ir.types import Mode

MAX_MEMORY = 1 << 30
REDUCER_MEMORY = 256 << 20


class Footprint(NamedTuple):
    """Entries in each of a switch's arrays."""

    slots: int = 0
    words: int = 0
    arrivals: int = 0
    edges: int = 0
    trees: int = 0

    @property
    def size(self) -> int:
        return sum(count * size for count, size in zip(self, _ENTRY_BYTES, strict=True))

    def plus(self, other: Footprint) -> Footprint:
        return Footprint(*(mine + theirs for mine, theirs in zip(self, other, strict=True)))

    def times(self, count: int) -> Footprint:
        return Footprint(*(count * mine for mine in self))

    def fits(self, room: Footprint) -> bool:
        return all(mine <= theirs for mine, theirs in zip(self, room, strict=True))


_ENTRY_BYTES = Footprint(slots=16, words=wire.WORD_BYTES, arrivals=8, edges=16, trees=32)
_SIXTY_FOURTHS = Footprint(slots=1, words=53, arrivals=8, edges=1, trees=1)


@lru_cache(maxsize=256)
def fixed_split(memory: int) -> Footprint:
    """Divides so many bytes among the arrays, such that the P4 does not depend on the groups that use it."""
    room = Footprint(*(memory * share // 64 // size for share, size in zip(_SIXTY_FOURTHS, _ENTRY_BYTES, strict=True)))
    return room._replace(edges=min(room.edges, wire.ACK_REPLICA - 1), trees=min(room.trees, wire.MAX_TREES - 1))


def footprints(tree: Tree) -> dict[str, Footprint]:
    """What a tree takes on each of its switches."""
    children, needs = tree.children(), {}
    for node in tree.aggregators:
        below, above = len(children[node.switch]), int(node.switch != tree.root)
        if node.mode is Mode.TERMINATED:
            # A window to receive into on each edge, and two to send from in each direction.
            buffers = tree.window * (below + above + 2 * (1 + above))
            needs[node.switch] = Footprint(0, buffers * wire.words(tree.payload), 0, below + above, 1)
        else:
            words = tree.slots * wire.words(tree.payload)
            # A pipe hears from its own children, and at most from every other pipe.
            pipes = node.pipe_children or (below,)
            peers = min(below, max(pipes) + len(pipes) - 1) + above
            needs[node.switch] = Footprint(tree.slots, words, tree.slots * peers, below + above, len(pipes))
    return needs
