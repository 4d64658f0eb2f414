"""The real compiler for BMv2."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

from epic.support import native

TOOLS = {"p4c-bm2-ss": "install p4c as https://github.com/p4lang/p4c describes"}


def compile_program(text: str) -> Path:
    """The directory that holds program.json, p4info.txtpb and, in messages.txt, whatever p4c said."""

    def build(directory: Path) -> None:
        source = directory / "program.p4"
        source.write_text(text, encoding="utf-8")
        outputs = ["--p4runtime-files", str(directory / "p4info.txtpb"), "-o", str(directory / "program.json")]
        (directory / "messages.txt").write_text(native.run_tool(["p4c-bm2-ss", *outputs, str(source)]))

    compiler = os.stat(shutil.which("p4c-bm2-ss") or "")
    return native.cached("bmv2", [text, f"{compiler.st_size} {compiler.st_mtime_ns}"], build)
