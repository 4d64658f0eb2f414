"""The real Tofino compiler: running it, and reading what it reports."""

from __future__ import annotations

import json
import os
import re
import shutil
from pathlib import Path
from typing import Any

from epic.ir.entries import SwitchEntries, TableEntry, fitted, matching_names
from epic.support import native
from epic.support.errors import InputError, ToolError
from epic.targets.interface import Usage
from epic.targets.tofino import chips

_HINT = "build p4c with -DENABLE_TOFINO=ON, as https://github.com/p4lang/p4c describes"
TOOLS = {"p4c-barefoot": _HINT, "bfas": _HINT}
SRAM_BLOCK_BYTES = 16 << 10
_COMPILE_SECONDS = 3600


def compile_program(text: str, chip: chips.Chip) -> Path:
    """The directory that holds bfrt.json and, in pipe/, the binary, context.json and the logs."""

    def build(directory: Path) -> None:
        source, pipe = directory / "program.p4", directory / "pipe"
        source.write_text(text, encoding="utf-8")
        target = ["--target", chip.name, "--arch", chip.architecture, f"-D__TARGET_TOFINO__={chip.generation}"]
        outputs = ["-g", "-o", str(directory), "--bf-rt-schema", str(directory / "bfrt.json")]
        native.run_tool(["p4c-barefoot", *target, *outputs, str(source)], _COMPILE_SECONDS)
        # Only the assembler refuses a program that takes more stages than there are.
        assembler = ["bfas", "--target", chip.name, "--no-warn", "--log-hashes"]
        native.run_tool([*assembler, "-o", str(pipe), str(pipe / "program.bfa")])

    tools = [os.stat(shutil.which(tool) or "") for tool in TOOLS]
    return native.cached(chip.name, [text, *(f"{tool.st_size} {tool.st_mtime_ns}" for tool in tools)], build)


def check_parser(compiled: Path) -> None:
    """Some versions of the open-source compiler lose the values of each `select`, and report no error."""
    assembly = (compiled / "pipe/program.bfa").read_text(encoding="utf-8")
    if not re.search(r"^ +match: \[ *\w", assembly, re.M):
        raise ToolError("this p4c-barefoot builds a parser that matches nothing: use another version")


def read_usage(compiled: Path, chip: chips.Chip) -> Usage:
    report = json.loads((compiled / "pipe/logs/resources.json").read_bytes())
    containers = json.loads((compiled / "pipe/logs/phv.json").read_bytes())["containers"]
    stages, available = report["resources"]["mau"]["mau_stages"], chip.stages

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
            available * chips.STATEFUL_ALUS_PER_STAGE,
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
    for name, members in entries.value_sets.items():
        value_set = _named(name, tables, "value set")
        if len(members) > value_set["size"]:
            raise InputError(f"value set '{name}' holds {value_set['size']} values, not {len(members)}")
        for member in members:
            fitted(member, value_set["key"][0]["type"]["width"], name)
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
