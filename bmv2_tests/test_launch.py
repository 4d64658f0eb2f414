import json
import sys

import pytest

from tests.support.common import epicc, need, need_mininet

# The second group takes the first one's ids, which BMv2 refuses unless their entries have been removed.
SCRIPT = """import epic, numpy, time
for round in range(2):
    with epic.connect(timeout=60) as comm:
        assert (comm.allreduce(numpy.full(5000, comm.rank + round)) == 3 + 3 * round).all()
        assert comm.uses_switches
    time.sleep(1)
"""


@pytest.mark.parametrize("mode", ["translated", "augmented"])
def test_the_manager_programs_bmv2(mode, tmp_path):
    need_mininet()
    need(modules=["p4runtime_sh"])
    report = tmp_path / "report.json"
    epicc(
        "launch", "--ranks", 3, "--on", "bmv2", "--mode", mode, "--report", report, "--", sys.executable, "-c", SCRIPT
    )
    assert json.loads(report.read_text())["groups"] == []
