"""Places a fabric's nodes in tiers, with the hosts at the bottom."""

from __future__ import annotations

from dataclasses import dataclass
from statistics import fmean

from epic.ir.topology import Topology

_MARGIN, _TIER_HEIGHT, _LETTER_WIDTH, _SMALLEST_WIDTH = 30, 110, 7, 720
_MOST_LABELS = 40
_UNLABELLED_WIDTH = 1100


@dataclass(frozen=True)
class Box:
    x: float
    y: float
    width: float
    has_label: bool


@dataclass(frozen=True)
class Drawing:
    width: float
    height: float
    boxes: dict[str, Box]

    def line(self, a: str, b: str, shift: float = 0.0) -> str:
        """An SVG path. A link within a tier bows upward, so that it does not hide behind the nodes between its ends."""
        start, end = self.boxes[a], self.boxes[b]
        bend = f"Q{(start.x + end.x) / 2:g} {start.y - 50 + shift:g} " if start.y == end.y else "L"
        return f"M{start.x + shift:g} {start.y:g}{bend}{end.x + shift:g} {end.y:g}"


def draw(topology: Topology) -> Drawing:
    tiers = find_tiers(topology)
    label_widths = [_LETTER_WIDTH * max(map(len, tier)) + 16 for tier in tiers]
    needed = (
        len(tier) * (label + 8) if len(tier) <= _MOST_LABELS else _UNLABELLED_WIDTH
        for tier, label in zip(tiers, label_widths, strict=True)
    )
    width, height = max(_SMALLEST_WIDTH, *needed), 2 * _MARGIN + _TIER_HEIGHT * (len(tiers) - 1)
    boxes: dict[str, Box] = {}

    def above_its_neighbours(node: str) -> float:
        return fmean([boxes[port.peer].x for port in topology.ports[node] if port.peer in boxes] or [0.0])

    for level, (tier, label) in enumerate(zip(tiers, label_widths, strict=True)):
        pitch, has_label = width / len(tier), len(tier) <= _MOST_LABELS
        for index, node in enumerate(sorted(tier, key=above_its_neighbours)):
            y = height - _MARGIN - level * _TIER_HEIGHT
            boxes[node] = Box(
                round((index + 0.5) * pitch, 2), y, label if has_label else round(0.8 * pitch, 2), has_label
            )
    return Drawing(width, height, boxes)


def find_tiers(topology: Topology) -> list[list[str]]:
    """By distance from the nearest host."""
    order = {name: index for index, name in enumerate(topology.switches)}
    tiers = [sorted(topology.fabric.endpoints, key=lambda host: order[topology.home(host)])]
    left = dict(order)
    while left:
        reached = {port.peer for node in tiers[-1] for port in topology.ports[node]}
        tiers.append([name for name in left if name in reached] or list(left))
        for name in tiers[-1]:
            del left[name]
    return tiers
