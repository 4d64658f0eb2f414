"""The targets that take text. Each may refuse its input with an InputError; any other exception is a bug."""

from __future__ import annotations

import tempfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from epic.emit.bundle import Bundle
from epic.ir.printer import format_plan
from epic.ir.types import Mode
from epic.lang.spec import read_program
from epic.lower.pipeline import lower
from epic.softswitch.switch import NATIVE
from epic.softswitch.translate import translate
from epic.support import native
from epic.support.errors import InputError
from epic.support.source import Source
from epic.targets.registry import target_names

_ROOT = Path(__file__).parent.parent
_SEEDS = _ROOT / "fuzz" / "seeds"
_MOST_LINKS = 64  # Larger fabrics are read but not compiled, which would take the fuzzer seconds.
_SUFFIXES = (".epic", ".json", ".yml", ".conf", ".csv", ".tsv", ".txt")
_ANY_FABRIC = Source("any.epic", "group g = host[*]\ncollective c = allreduce(sum) of float32[999] over g")


def _compile(source: Source, choices: int, fabric: Path | None = None) -> None:
    kinds, modes = target_names(), [mode for mode in Mode if mode is not Mode.AUTO]
    program = read_program(source, kinds[choices % len(kinds)], fabric)
    if len(program.fabric.links) <= _MOST_LINKS:
        format_plan(Bundle.from_plan(lower(program, Mode.AUTO)).plan)
        Bundle.from_plan(lower(program, modes[choices // len(kinds) % len(modes)]))


def _spec(data: bytes) -> None:
    with tempfile.NamedTemporaryFile(suffix=".epic") as file:
        Path(file.name).write_bytes(data)
        _compile(Source.read(Path(file.name)), zlib.crc32(data))


def _fabric(data: bytes) -> None:
    choices = zlib.crc32(data)
    with tempfile.NamedTemporaryFile(suffix=_SUFFIXES[choices % len(_SUFFIXES)]) as file:
        Path(file.name).write_bytes(data)
        _compile(_ANY_FABRIC, choices // len(_SUFFIXES), Path(file.name))


def _p4(data: bytes) -> None:
    """What the translator accepts must be C: the C compiler's complaints would name no line of the P4."""
    translation = translate("fuzz.p4", data.decode(errors="replace"))
    with tempfile.NamedTemporaryFile(suffix=".c") as file:
        Path(file.name).write_text(translation.c_source)
        native.run_tool(["cc", "-fsyntax-only", "-w", f"-I{NATIVE}", f"-I{native.CORE}", file.name])


class Target(NamedTuple):
    read: Callable[[bytes], None]
    seed_files: list[Path]

    def seeds(self) -> list[bytes]:
        return [path.read_bytes() for path in sorted(self.seed_files)]

    def run(self, data: bytes) -> None:
        try:
            self.read(data)
        except InputError as error:
            str(error)  # Quoting the faulty line can fail too.


TARGETS = {
    "spec": Target(_spec, [*_SEEDS.glob("*.epic"), *(_ROOT / "tests/data/ir").glob("*.epic")]),
    "fabric": Target(_fabric, [*(_ROOT / "tests/data/fabrics").iterdir(), _SEEDS / "racks.epic"]),
    "p4": Target(_p4, [*_SEEDS.glob("*.p4")]),
}
