"""Numbers as a grid of colours, for a fabric that has too many links to draw."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import ceil

from epic.emit.drawing import find_tiers
from epic.ir.topology import Topology

_MOST_ENDPOINTS, _MOST_TRUNKS = 128, 256
_MOST_ROWS, _MOST_COLUMNS, _SHADES = 32, 96, 8
_WIDEST, _LARGEST_CELL, _ROW_HEIGHT, _LABEL_PITCH = 960, 28, 14, 80


@dataclass(frozen=True)
class HeatMap:
    """Where neighbouring rows or columns share a cell, it shows their largest number."""

    caption: str
    rows: list[tuple[int, str]]
    """The labels, each with the middle of its cell."""
    columns: list[tuple[int, str]]
    width: int
    height: int
    shades: dict[int, str]
    """An SVG path of cells for each shade, by the largest number that has it."""
    top: int
    is_folded: bool


def is_too_large_to_draw(topology: Topology) -> bool:
    trunks = sum(link.a in topology.switches and link.b in topology.switches for link in topology.fabric.links)
    return len(topology.fabric.endpoints) > _MOST_ENDPOINTS or trunks > _MOST_TRUNKS


def heat_map(
    caption: str, rows: Sequence[str], columns: Sequence[str], numbers: Mapping[tuple[str, str], int], top: int
) -> HeatMap:
    """`numbers` is by row and column. `top` gets the darkest shade, so that maps can share a scale."""
    tall, wide = ceil(len(rows) / _MOST_ROWS), ceil(len(columns) / _MOST_COLUMNS)
    row_of = {name: index // tall for index, name in enumerate(rows)}
    column_of = {name: index // wide for index, name in enumerate(columns)}
    cells: dict[tuple[int, int], int] = {}
    for (row, column), number in numbers.items():
        if number and row in row_of and column in column_of:
            cell = row_of[row], column_of[column]
            cells[cell] = max(cells.get(cell, 0), number)
    row_names, column_names = rows[::tall], columns[::wide]
    size, step = min(_LARGEST_CELL, _WIDEST // len(column_names)), ceil(max(top, 1) / _SHADES)
    shades = {min(bound, top): "" for bound in range(step, top + step, step)}
    for (y, x), number in sorted(cells.items()):
        square = f"M{x * size} {y * _ROW_HEIGHT}h{size - 1}v{_ROW_HEIGHT - 1}h{1 - size}"
        shades[min(ceil(number / step) * step, top)] += square
    return HeatMap(
        caption,
        [(index * _ROW_HEIGHT + _ROW_HEIGHT // 2, name) for index, name in enumerate(row_names)],
        [(index * size + size // 2, name) for index, name in enumerate(column_names)][:: ceil(_LABEL_PITCH / size)],
        size * len(column_names),
        _ROW_HEIGHT * len(row_names),
        shades,
        top,
        tall * wide > 1,
    )


def trunk_maps(topology: Topology, flows: Mapping[tuple[str, str], int], top: int) -> Iterator[HeatMap]:
    """Each way between each two tiers of switches, if anything flows there. `flows` is by sender and receiver."""
    downward = {(receiver, sender): number for (sender, receiver), number in flows.items()}
    for lower, upper in pairwise(find_tiers(topology)[1:]):
        for caption, numbers in (("Flows upward", downward), ("Flows downward", flows)):
            found = heat_map(caption, upper, lower, numbers, top)
            if any(found.shades.values()):
                yield found
