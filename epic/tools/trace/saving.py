"""`epicc trace --output`: the flows with their source ports, or the static routes."""

from __future__ import annotations

from pathlib import Path

from epic.emit.bundle import Bundle
from epic.formats.sheets import write_sheet
from epic.tools.trace.p4 import P4Network
from epic.tools.trace.study import Study
from epic.tools.trace.table import write_flows


def save_table(study: Study, path: Path) -> None:
    if study.pin == "routes":
        write_sheet(path, ("router", "command"), ((route.switch, line) for route, line in study.routes.items()))
    else:
        write_flows(path, (trace.flow for trace in (study.after or study.before).traces))


def save_bundle(study: Study, bundle: Bundle, directory: Path) -> None:
    """With the routes among its entries."""
    P4Network(bundle).with_routes(list(study.routes)).bundle.write(directory)
