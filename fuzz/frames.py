"""Builds the two libFuzzer targets that take frames: `core` and `switch`."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from epic.ir.types import Algorithm, DType, Kind
from epic.labs.library import NATIVE as LAB
from epic.runtime.binding import runtime_includes
from epic.softswitch.switch import NATIVE as SWITCH
from epic.support import native
from fuzz.scenes import scene_sources

TARGETS = ("core", "switch")
_HARNESS = Path(__file__).parent / "native"
_CLANG = ["clang", "-std=gnu11", "-O1", "-g", "-Wall", "-Wextra"]
_SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
_COVERAGE = ["-fsanitize=fuzzer-no-link"]


def build(target: str, core: Path = native.CORE) -> Path:
    """The executable. Only the code under test guides the fuzzer, and the switch is sanitized only if it is that."""
    includes = [_HARNESS, LAB, SWITCH, *runtime_includes(core), native.PROCESSOR]
    headers = [path for directory in includes for path in sorted(directory.glob("*.h"))]

    def compiled(source: str, *flags: str) -> str:
        command = [*_CLANG, *flags, "-include", str(_HARNESS / "fenced_arena.h"), "-c"]

        def run(output: Path) -> None:
            (output / "unit.c").write_text(source)
            paths = [*(f"-I{each}" for each in includes), str(output / "unit.c"), "-o", str(output / "unit.o")]
            native.run_tool([*command, *paths])

        return str(native.cached("fuzz-object", [source, *command, *headers], run) / "unit.o")

    def each_of(paths: list[Path], *flags: str) -> list[str]:
        return [compiled(f'#line 1 "{path.name}"\n{path.read_text()}', *flags) for path in paths]

    scenes, programs = scene_sources(target == "switch")
    host = [path for path in native.c_sources([core, native.PROCESSOR]) if path.name != "crc32.c"]
    lab = [LAB / name for name in ("sim.c", "sim_cpu.c", "sim_host.c", "sim_processor.c", "sim_queues.c", "events.c")]
    lab += LAB.glob("sim_nic*.c")
    rest = [*_HARNESS.glob("*.c"), *lab, SWITCH / "p4_switch.c", core / "crc32.c"]
    objects = [compiled(scenes), *each_of(sorted(rest), *_SANITIZERS)]
    objects += each_of(host, *_SANITIZERS, *(_COVERAGE if target == "core" else ()))
    for number, program in enumerate(programs):
        names = (f"-D{name}={name}{number}" for name in ("p4_create", "p4_process"))
        objects.append(compiled(program, "-w", *names, *(_SANITIZERS + _COVERAGE if target == "switch" else ())))

    def link(output: Path) -> None:
        # The programs' other entry points, which the harness never calls, may share their names.
        flags = ["-fsanitize=fuzzer", "-Wl,--allow-multiple-definition"]
        native.run_tool([*_CLANG, *_SANITIZERS, *flags, *objects, "-lm", "-o", str(output / target)])

    return native.cached("fuzz", objects, link) / target


def seeds() -> Iterator[bytes]:
    """In native/frames.c's format: each scene with each algorithm that it has, and a few edits to vary."""
    edits = bytes([3, 0x21, 53, 1, 2, 0x02, 126, 0, 1, 0x05, 0, 0, 4, 0x21, 42, 1])
    for scene in range(4):
        hybrids = Algorithm.HYBRID_RING, Algorithm.HYBRID_DOUBLING
        for algorithm in (Algorithm.RING, Algorithm.DOUBLING, *hybrids) if scene == 3 else (Algorithm.TREE,):
            for kind, dtype, lanes in ((Kind.REDUCE, DType.INT64, 0), (Kind.ALLGATHER, DType.FLOAT32, 2)):
                calls = [(each.code, dtype.code, 0, 1, algorithm.code, lanes, 70) for each in (Kind.ALLREDUCE, kind)]
                yield bytes([scene, *calls[0], *calls[1]]) + edits
            # So many losses in a row that the ranks fall back.
            yield bytes([scene, *calls[0], *calls[1], 9]) + bytes([0x05, 0, 0, 0]) * 40
