"""The little of HiGHS that we need: whole-number variables, rows, and a time limit."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from epic.support.errors import ToolError

Terms = Iterable[tuple[int, float]]
"""Variables and their coefficients."""


def require_highs() -> Any:
    try:
        import highspy
    except ImportError:
        raise ToolError("defragmenting needs the HiGHS solver: pip install '.[cluster]'") from None
    return highspy


class IntegerProgram:
    def __init__(self) -> None:
        self._costs: list[float] = []
        self._tops: list[float] = []
        self._ranges: list[tuple[float, float]] = []
        self._starts: list[int] = [0]
        self._terms: list[tuple[int, float]] = []

    def variable(self, top: float = 1, cost: float = 0) -> int:
        self._costs.append(cost)
        self._tops.append(top)
        return len(self._costs) - 1

    def require(self, terms: Terms, least: float = -math.inf, most: float = math.inf) -> None:
        self._terms += terms
        self._starts.append(len(self._terms))
        self._ranges.append((least, most))

    def minimise(self, seconds: float) -> tuple[list[int] | None, bool]:
        """The best values that were found, if any, and whether the search was complete."""
        if seconds <= 0:
            return None, False
        highspy = require_highs()
        model = highspy.HighsLp()
        model.num_col_, model.num_row_ = len(self._costs), len(self._ranges)
        model.col_cost_, model.col_lower_, model.col_upper_ = self._costs, [0] * len(self._tops), self._tops
        model.row_lower_, model.row_upper_ = map(list, zip(*self._ranges, strict=True))
        model.integrality_ = [highspy.HighsVarType.kInteger] * len(self._costs)
        model.a_matrix_.format_, model.a_matrix_.start_ = highspy.MatrixFormat.kRowwise, self._starts
        model.a_matrix_.index_, model.a_matrix_.value_ = map(list, zip(*self._terms, strict=True))
        solver = highspy.Highs()

        # Costs are whole numbers, so a gap below 1 is none.
        options = {"output_flag": False, "time_limit": float(seconds), "mip_rel_gap": 0.0, "mip_abs_gap": 0.99}
        for name, value in (options | {"threads": 1}).items():
            solver.setOptionValue(name, value)
        if solver.passModel(model) == highspy.HighsStatus.kError:
            raise ToolError("HiGHS refused the integer program")
        _run(solver)
        status, statuses = solver.getModelStatus(), highspy.HighsModelStatus
        has_values = solver.getInfo().primal_solution_status == highspy.kSolutionStatusFeasible
        values = np.rint(solver.getSolution().col_value).astype(int).tolist() if has_values else None
        return values, status in (statuses.kOptimal, statuses.kInfeasible)


def _run(solver: Any) -> None:
    """In a thread, so that Ctrl-C need not wait for the time limit."""
    solver.HandleUserInterrupt = True
    thread = solver.startSolve()
    try:
        while not solver.wait(0.1)[0]:
            pass
    finally:
        solver.cancelSolve()
        thread.join()
