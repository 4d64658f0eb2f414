"""Runs tests/programs/own_network.py in namespaces that end with it."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from pathlib import Path

_ROOT = Path(__file__).parents[3]


def recoveries(kind: str, directory: Path, timed_seconds: float) -> dict[str, dict[str, float]]:
    """By fault, the `seconds` until the job was back in the switches, and its `speed` against that before."""
    unshare = "unshare", "--net", "--pid", "--fork", "--mount-proc", "--kill-child"
    program = sys.executable, str(_ROOT / "tests/programs/own_network.py")
    command = [*unshare, *program, kind, str(_ROOT / "examples"), str(timed_seconds)]
    environment = os.environ | {"PYTHONPATH": str(_ROOT), "EPIC_RECORDS": str(directory / "records")}
    done = subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True, timeout=580)
    assert done.returncode == 0, done.stderr[-6000:]
    found: dict[str, dict[str, float]] = json.loads(done.stdout.splitlines()[-1])
    return found
