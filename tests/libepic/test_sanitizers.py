"""The C core, the simulator and the translated P4, rebuilt with ASan and UBSan and put through the other tests."""

import os
import subprocess
import sys

import pytest

from tests.support.common import ROOT, need

LIBRARY = ["transport", "floats", "short_floats", "modes", "flowcells", "congestion", "gso_batches"]
LIBRARY += ["long_floats", "overlaps", "alltoall", "servers", "plain_runs"]
SUITES = [f"tests/libepic/test_{name}.py" for name in LIBRARY]
SUITES += ["tests/runtime/test_servers.py", "tests/control/test_going_back.py"]
SUITES += ["tests/labs/test_simulator.py", "tests/targets/bmv2/test_program.py", "tests/targets/tofino/test_program.py"]
PARTS = 3  # So that several workers can share them.


@pytest.mark.slow
@pytest.mark.parametrize("part", range(PARTS))
def test_the_c_is_clean_under_sanitizers(part):
    need(tools=["gcc"])
    runtime = subprocess.run(["gcc", "-print-file-name=libasan.so"], capture_output=True, text=True).stdout.strip()
    need(tools=[] if os.path.isabs(runtime) else ["libasan.so"])
    environment = os.environ | {
        "CC": "env -u LD_PRELOAD gcc",
        "EPICC_CFLAGS": "-O1 -g1 -Werror -fsanitize=address,undefined -fno-sanitize-recover=all",
        "LD_PRELOAD": runtime,
        "ASAN_OPTIONS": "detect_leaks=0",  # Python itself leaks.
    }
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-xqs",
        "-k",
        "not tshark and not mininet and not share_a_link and not explain_shows and not sim-1Mi"
        " and not beat_the_ring and not c_program and not pytorch and not death",
        *SUITES[part::PARTS],
    ]
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
