"""A comparison as a picture."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np

from epic.ir.units import format_size
from epic.support.errors import InputError, ToolError
from epic.support.files import replacing, require_writable
from epic.tools.simulate.results import Result
from epic.tools.simulate.scenario import Scenario

_METADATA = {".svg": {"Date": None}, ".png": {}, ".pdf": {"CreationDate": None}}
_CURVE_POINTS = 200


def require_plottable(path: Path) -> None:
    if path.suffix.lower() not in _METADATA:
        raise InputError(f"cannot plot to {path}: its name must end in .svg, .png or .pdf")
    require_writable(path)
    try:
        import matplotlib  # noqa: F401
    except ImportError:
        raise ToolError("plots need matplotlib: pip install '.[plots]'") from None


def plot(path: Path, results: Sequence[Result]) -> None:
    """Over memory sizes if there are several; else scenario by scenario."""
    import matplotlib
    from matplotlib.figure import Figure

    with matplotlib.rc_context({"svg.hashsalt": "epicc", "svg.fonttype": "none", "axes.axisbelow": True}):
        sizes = sorted({result.scenario.memory for result in results if result.scenario.memory is not None})
        height = 3.6 if len(sizes) > 1 else max(3.6, 0.4 * len(results))
        figure = Figure(figsize=(10, height), layout="constrained")
        if len(sizes) > 1:
            _over_memory(figure, results, sizes)
        else:
            _side_by_side(figure, results)
        for axes in figure.axes:
            axes.grid(alpha=0.3)
        with replacing(path) as scratch:
            figure.savefig(scratch, format=path.suffix.lower()[1:], metadata=_METADATA[path.suffix.lower()])


def _label(scenario: Scenario, results: Sequence[Result]) -> str:
    """Says only what differs."""
    policy, _, routing, defrag = scenario.words
    words = {0: policy if scenario.policy else "no offload", 2: routing, 3: f"defrag {defrag}"}
    varied = [word for index, word in words.items() if len({each.scenario[index] for each in results}) > 1]
    return ", ".join(varied) or words[0]


def _over_memory(figure: Any, results: Sequence[Result], sizes: list[int]) -> None:
    series: dict[Scenario, dict[int | None, dict[str, Any]]] = {}
    for result in results:
        series.setdefault(result.scenario._replace(memory=None), {})[result.scenario.memory] = result.summary()
    panels = {"mean_slowdown": "Mean slowdown", "p99_slowdown": "p99 slowdown", "offloaded": "Share of bytes offloaded"}
    for axes, (key, title) in zip(figure.subplots(1, 3), panels.items(), strict=True):
        for (scenario, rows), marker in zip(series.items(), cycle("os^Dv")):
            values = [rows[size if scenario.policy else None][key] for size in sizes]
            axes.plot(values, f"-{marker}" if scenario.policy else "--", label=_label(scenario, results), mfc="none")
        axes.set_xticks(range(len(sizes)), map(format_size, sizes), rotation=45 if len(sizes) > 5 else 0)
        axes.set(xlabel="Memory of each switch", ylabel=f"{title} (simulated)")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False)


def _side_by_side(figure: Any, results: Sequence[Result]) -> None:
    bars, curves = figure.subplots(1, 2)
    labels, rows = [_label(result.scenario, results) for result in results], [result.summary() for result in results]
    for offset, name, colour in ((-0.2, "mean", "0.7"), (0.2, "p99", "0.35")):
        values = [row[f"{name}_slowdown"] for row in rows]
        drawn = bars.barh(np.arange(len(rows)) + offset, values, 0.4, label=name, color=colour)
        bars.bar_label(drawn, fmt="%.2f", padding=2, fontsize="small")
    bars.set_yticks(range(len(rows)), labels)
    bars.set(xlabel="Slowdown (simulated)", xmargin=0.12)
    bars.invert_yaxis()
    bars.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
    shares = np.linspace(0, 1, _CURVE_POINTS + 1)
    for result, label in zip(results, labels, strict=True):
        curves.plot(np.quantile([job.slowdown for job in result.measured], shares), shares, label=label)
    curves.set(xlabel="Slowdown (simulated)", ylabel="Share of jobs at or below it")
    curves.legend(loc="lower right", fontsize="small")
