"""A distribution of flow sizes, from a file with a size in bytes and a cumulative share on each line."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from epic.support.errors import InputError
from epic.support.files import read_text


@dataclass(frozen=True)
class FlowSizes:
    """Linear between its points."""

    sizes: NDArray[np.float64]
    shares: NDArray[np.float64]

    @classmethod
    def read(cls, path: Path) -> FlowSizes:
        """The shares end at 1 or at 100. A first line of words is a header, and # starts a comment."""
        points: list[tuple[float, float]] = []
        lines = [(n, line.partition("#")[0].strip(" \t,;")) for n, line in enumerate(read_text(path).splitlines(), 1)]
        for index, (number, line) in enumerate((n, line) for n, line in lines if line):
            if not index and not re.search(r"\d", line):
                continue
            try:
                size, share = (float(field.strip('"%')) for field in re.split(r"[\s,;]+", line))
            except ValueError:
                raise InputError(f"{path}:{number}: expected a size in bytes and a cumulative share") from None
            last_size, last_share = points[-1] if points else (0, 0)
            if not (last_size <= size < 2**40 and last_share <= share <= 100):
                raise InputError(f"{path}:{number}: sizes and shares must rise from 0, and shares end at 1 or 100")
            points.append((size, share))
        if not points or points[-1][1] not in (1, 100) or points[-1][0] < 1:
            raise InputError(f"{path}: the last line must have a size and the share 1 or 100")
        sizes, shares = np.array([(points[0][0], 0), *points]).T
        return cls(sizes, shares / shares[-1])

    @property
    def mean(self) -> float:
        return float(np.sum((self.sizes[1:] + self.sizes[:-1]) / 2 * np.diff(self.shares)))

    def draw(self, random: np.random.Generator, count: int) -> NDArray[np.int64]:
        return np.maximum(1, np.interp(random.random(count), self.shares, self.sizes)).astype(np.int64)
