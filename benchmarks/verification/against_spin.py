"""Explores one instance with SPIN and with our own explorer. Needs Debian's `spin`.

python -m benchmarks.against_spin
"""

from __future__ import annotations

import os
import re
import subprocess
import tempfile
from pathlib import Path

import epic
from epic.support import native
from epic.support.headers import Library
from epic.tools.verify.cases import Size, list_cases
from epic.tools.verify.checker import Budget, ResultJudge, check
from epic.tools.verify.instance import Instance, make_instance
from epic.tools.verify.library import include_directories, library
from epic.tools.verify.wiring import Wiring

HERE = Path(__file__).parent
MAX_MEGABYTES = 3000


def run_spin(instance: Instance, reduces: bool) -> str:
    """With one fault of each kind. SPIN checks safety only: it has no way to say that a run *can* finish."""
    wiring, judge = Wiring(instance, library()), ResultJudge(instance, library())
    state_bytes = 4 * (wiring.config.actor_count + wiring.config.channel_count + 2)
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        subprocess.run(["spin", "-a", HERE.absolute() / "against_spin.pml"], cwd=scratch, check=True)
        flags = ["-w", "-Dmain=pan_main", "-DSAFETY", f"-DSTATE_BYTES={state_bytes}", f"-DMEMLIM={MAX_MEGABYTES}"]
        sources = [scratch / "pan.c", library().path]
        includes = [HERE, *include_directories()]
        native.link_library(scratch / "pan.so", sources, includes, flags)
        pan = Library(scratch / "pan.so", ["against_spin.h"], includes)
        if not (child := os.fork()):  # SPIN's verifier prints, and exits.
            os.chdir(scratch)
            os.dup2(os.open("report", os.O_WRONLY | os.O_CREAT), 1)
            search = library().c.search_create(wiring.config, judge.callback)
            pan.c.spin_model = pan.ffi.cast("model *", library().c.search_model(search))
            pan.c.spin_reduces, pan.c.spin_budget = reduces, [1] * pan.c.FAULT_KINDS
            words = [pan.ffi.new("char[]", word) for word in (b"pan", b"-w24", b"-m100000")]
            os._exit(pan.c.pan_main(len(words), [*words, pan.ffi.NULL]))
        usage = os.wait4(child, 0)[2]
        report = (scratch / "report").read_text()
    states, errors = re.findall(r"(\S+) states, stored", report)[0], re.findall(r"errors: (\d+)", report)[0]
    note = ", not completed" * ("not completed" in report)
    return f"{float(states):,.0f} states, {usage.ru_utime + usage.ru_stime:.1f} CPU s, {errors} errors{note}"


def main() -> None:
    native.require_tools({"spin": "apt install spin"})
    bundle = epic.compile(HERE.parent / "examples" / "allreduce.epic", mode="translated")
    instance = make_instance(bundle, list_cases(bundle, Size(ranks=2, window=1), ["tokens"])[0])
    for reduces in (True, False):
        label, finding = "with" if reduces else "without", check(instance, Budget(), reduces=reduces)
        print(
            f"ours {label} our reduction: {finding.states:,} states, {finding.cpu_seconds:.1f} CPU s, {finding.verdict}"
        )
        print(f"SPIN {label} our reduction: {run_spin(instance, reduces)}", flush=True)


if __name__ == "__main__":
    main()
