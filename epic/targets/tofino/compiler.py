"""The real Tofino compiler: running it, and reading what it reports."""

from __future__ import annotations

import json
import os
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from epic.ir import tofino
from epic.ir.entries import SwitchEntries, TableEntry, fitted, matching_names
from epic.ir.types import SwitchKind
from epic.support import native
from epic.support.errors import InputError

_HINT = "build p4c with -DENABLE_TOFINO=ON, as https://github.com/p4lang/p4c describes"
TOOLS = {"p4c-barefoot": _HINT, "bfas": _HINT}
SRAM_BLOCK_BYTES = 16 << 10
_COMPILE_SECONDS = 3600


@dataclass(frozen=True)
class Usage:
    """Of one pipe. Each pair is what the program uses and what there is."""

    compiler_version: str
    stages: tuple[int, int]
    sram_blocks: tuple[int, int]
    tcam_blocks: tuple[int, int]
    stateful_alus: tuple[int, int]
    phv_containers: tuple[int, int]


def compile_program(text: str, kind: SwitchKind) -> Path:
    """The directory that holds bfrt.json and, in pipe/, the binary, context.json and the logs."""

    def build(directory: Path) -> None:
        source, pipe = directory / "program.p4", directory / "pipe"
        source.write_text(text, encoding="utf-8")
        generation = list(tofino.CHIPS).index(kind) + 1
        target = ["--target", str(kind), "--arch", tofino.CHIPS[kind].architecture, f"-D__TARGET_TOFINO__={generation}"]
        outputs = ["-g", "-o", str(directory), "--bf-rt-schema", str(directory / "bfrt.json")]
        native.run_tool(["p4c-barefoot", *target, *outputs, str(source)], _COMPILE_SECONDS)
        # Only the assembler refuses a program that takes more stages than there are.
        assembler = ["bfas", "--target", str(kind), "--no-warn", "--log-hashes"]
        native.run_tool([*assembler, "-o", str(pipe), str(pipe / "program.bfa")])

    tools = [os.stat(shutil.which(tool) or "") for tool in TOOLS]
    return native.cached(str(kind), [text, *(f"{tool.st_size} {tool.st_mtime_ns}" for tool in tools)], build)


def read_usage(compiled: Path, kind: SwitchKind) -> Usage:
    report = json.loads((compiled / "pipe/logs/resources.json").read_bytes())
    containers = json.loads((compiled / "pipe/logs/phv.json").read_bytes())["containers"]
    stages, available = report["resources"]["mau"]["mau_stages"], tofino.CHIPS[kind].stages

    def blocks(resource: str, listed: str) -> tuple[int, int]:
        grid = stages[0][resource]
        return sum(len(stage[resource][listed]) for stage in stages), available * grid["nRows"] * grid["nColumns"]

    return Usage(
        compiler_version=report["compiler_version"],
        stages=(1 + max(stage["stage_number"] for stage in stages if stage["logical_tables"]["ids"]), available),
        sram_blocks=blocks("rams", "srams"),
        tcam_blocks=blocks("tcams", "tcams"),
        stateful_alus=(
            sum(len(stage["meter_alus"]["meters"]) for stage in stages),
            available * tofino.STATEFUL_ALUS_PER_STAGE,
        ),
        phv_containers=(
            len(containers),
            sum(width["units"] for widths in report["resources"]["phv_containers"].values() for width in widths),
        ),
    )


def check_entries(compiled: Path, entries: SwitchEntries) -> None:
    """Holds names, widths and counts to the BF Runtime schema, as the switch's driver would."""
    tables = {table["name"]: table for table in json.loads((compiled / "bfrt.json").read_bytes())["tables"]}
    by_table: dict[str, list[TableEntry]] = {}
    for entry in entries.tables:
        by_table.setdefault(entry.table, []).append(entry)
    for name, rows in by_table.items():
        table = _named(name, tables, "table")
        if len(rows) > table["size"]:
            raise InputError(f"table '{name}' holds {table['size']} entries, not {len(rows)}")
        actions = {action["name"]: action for action in table.get("action_specs", [])}
        for entry in rows:
            fields = table["key"], _named(entry.action, actions, f"action of '{name}' called")["data"]
            entry.require_names(*([field["name"] for field in each] for each in fields))
            for values, described in zip((entry.match, entry.parameters), fields, strict=True):
                for field in described:
                    fitted(values[field["name"]], field["type"]["width"], field["name"])


def _named(name: str, known: dict[str, Any], what: str) -> Any:
    found = matching_names(name, known)
    if len(found) != 1:
        raise InputError(f"bfrt.json has no single {what} '{name}'")
    return known[found[0]]
