"""The whole process of `epicc compile allreduce.epic`, against one that only imports lark, jinja2 and networkx."""

from __future__ import annotations

import compileall
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks.report import Figure, conclude

ROOT = Path(__file__).parent.parent
ROUNDS = 15
IMPORTS = ["-c", "import lark, jinja2, networkx"]
COMPILE = ["-m", "epic", "compile", str(ROOT / "examples" / "allreduce.epic")]


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float


def copy_package(directory: Path) -> Path:
    """So that whether it has bytecode depends neither on the checkout nor on the environment."""
    for name in ("epic", "grammar", "templates"):
        shutil.copytree(ROOT / name, directory / name, ignore=shutil.ignore_patterns("__pycache__"))
    return directory


def children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def cost(arguments: list[str], directory: Path) -> Cost:
    start, before = time.perf_counter(), children_cpu_seconds()
    subprocess.run([sys.executable, "-B", *arguments], cwd=directory, check=True, stdout=subprocess.PIPE, timeout=60)
    return Cost(time.perf_counter() - start, children_cpu_seconds() - before)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        installed, bare = copy_package(Path(scratch) / "installed"), copy_package(Path(scratch) / "bare")
        compileall.compile_dir(installed / "epic", quiet=1)
        runs = {"imports": (IMPORTS, bare), "with bytecode": (COMPILE, installed), "without bytecode": (COMPILE, bare)}
        rounds = [{name: cost(*run) for name, run in runs.items()} for _ in range(ROUNDS)]
    medians = {name: Cost(*map(statistics.median, zip(*(each[name] for each in rounds), strict=True))) for name in runs}
    for name, median in medians.items():
        print(f"{name:16} {median.seconds:.3f} s, {median.cpu_seconds:.3f} s of CPU")
    imports = medians.pop("imports")
    conclude(
        *(
            Figure(f"compile {name} over imports", median.seconds / imports.seconds, 1.5, at_most=True)
            for name, median in medians.items()
        )
    )


if __name__ == "__main__":
    main()
