"""The real compiler for BMv2."""

from __future__ import annotations

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from epic.formats.p4_includes import LIBRARY, write_sources
from epic.support import native

TOOLS = {"p4c-bm2-ss": "install p4c as https://github.com/p4lang/p4c describes"}


def compile_program(text: str, includes: Mapping[str, str] | None = None) -> Path:
    """The directory that holds program.json, p4info.txtpb and, in messages.txt, whatever p4c said."""
    included = dict(sorted((includes or {}).items()))

    def build(directory: Path) -> None:
        main = "program.p4"
        while main in included:
            main = f"_{main}"
        write_sources(directory, included | {main: text})
        outputs = ["--p4runtime-files", str(directory / "p4info.txtpb"), "-o", str(directory / "program.json")]
        command = ["p4c-bm2-ss", *outputs, "-I", str(directory / LIBRARY), str(directory / main)]
        (directory / "messages.txt").write_text(native.run_tool(command))

    compiler = os.stat(shutil.which("p4c-bm2-ss") or "")
    inputs = [text, *(each for pair in included.items() for each in pair), f"{compiler.st_size} {compiler.st_mtime_ns}"]
    return native.cached("bmv2", inputs, build)
