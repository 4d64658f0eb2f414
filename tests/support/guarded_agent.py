"""Runs tests/programs/guarded_agent.py in namespaces that end with it."""

import os
import subprocess
import sys

from tests.support.common import ROOT, need
from tests.support.managed import certify


def run_through_guarded_agent(kind, directory):
    need(tools=["ip", "unshare", "ethtool"], root=True)
    for name in ("own", "other"):
        certify(directory, name)
    unshare = "unshare", "--net", "--pid", "--fork", "--mount-proc", "--kill-child"
    command = [*unshare, sys.executable, ROOT / "tests" / "programs" / "guarded_agent.py", kind]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True, timeout=500)
    assert (done.returncode, done.stdout) == (0, "done\n"), done.stderr[-6000:]
