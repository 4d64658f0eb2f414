"""Emulated: a gradient-bound DDP step on the epic backend and on Gloo, 8 ranks on 200 Mbit/s links."""

from __future__ import annotations

import os
import re
import sys
import tempfile
from pathlib import Path

from benchmarks.report import Figure, conclude
from epic.compiler import plan_source, ranks_source
from epic.ir.plan import Plan
from epic.labs.mininet.isolation import isolated
from epic.labs.mininet.lab import hosts_of
from epic.labs.settings import Settings
from epic.support import native
from epic.tools.bench.peers import peer_network
from epic.tools.launch.commands import run_together
from epic.tools.launch.job import Launch, rank_commands

RANKS = 8
SCRIPT = Path(__file__).parents[2] / "examples" / "train_ddp.py"
TRAINING = (sys.executable, str(SCRIPT), "--width", "2048", "--steps", "9")  # 16 MiB of gradients.


def on_gloo(plan: Plan, program: tuple[str, ...]) -> str:
    job = Launch((*program, "--backend", "gloo"), RANKS)
    commands = rank_commands(job, hosts_of(peer_network(plan, Settings()), plan.fabric.hosts))
    with tempfile.TemporaryFile("w+") as output:
        run_together(commands, dict(os.environ), (output.fileno(), output.fileno()), job.grace)
        output.seek(0)
        return output.read()


def step_seconds(output: str) -> float:
    found = re.search(r"median step ([\d.]+) s", output)
    return float(found[1]) if found else sys.exit(output)


def on_both(program: tuple[str, ...], *flags: str) -> tuple[float, float]:
    """The program's median step on the epic backend, with these flags of `epicc launch`, and on Gloo."""
    launch = [sys.executable, "-m", "epic", "launch", "--ranks", str(RANKS), "--on", "mininet", "--rate", "200Mbps"]
    ours = step_seconds(native.run_tool([*launch, *flags, "--", *program, "--backend", "epic"]))
    from benchmarks.speed.ddp import on_gloo  # Under its importable name, which `isolated` needs.

    return ours, step_seconds(isolated(on_gloo, plan_source(ranks_source(RANKS), rate=200e6), program))


def main() -> None:
    ours, theirs = on_both(TRAINING)
    print(f"median step: epic {ours:.3f} s, Gloo {theirs:.3f} s")
    conclude(Figure("speed-up over Gloo", theirs / ours, 1.4))


if __name__ == "__main__":
    main()
