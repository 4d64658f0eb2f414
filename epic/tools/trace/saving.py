"""`epicc trace --output`: the flows with their source ports, or the static routes."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from epic.emit.bundle import Bundle
from epic.formats.sheets import write_sheet
from epic.support.files import read_text
from epic.tools.trace.p4 import P4Network
from epic.tools.trace.study import Study
from epic.tools.trace.table import write_flows

_SETUP = "switch/setup_tofino.py"


def save_table(study: Study, path: Path) -> None:
    if study.pin == "routes":
        write_sheet(path, ("router", "command"), ((route.switch, line) for route, line in study.routes.items()))
    else:
        write_flows(path, (trace.flow for trace in (study.after or study.before).traces))


def save_bundle(study: Study, bundle: Bundle, source: Path | None, directory: Path) -> None:
    """With the routes among its entries. `source` is the spec or the directory that it came from."""
    routed = P4Network(bundle).with_routes(list(study.routes)).bundle
    if source and (source / _SETUP).is_file():  # Opening a directory does not read it.
        routed = replace(routed, files=routed.files | {_SETUP: read_text(source / _SETUP)})
    routed.write(directory)
