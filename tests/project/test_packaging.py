import json
import os
import shutil
import subprocess
import sys

from tests.support.common import EXAMPLES, ROOT


def test_a_wheel_works_outside_the_checkout(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    shutil.unpack_archive(next(tmp_path.glob("*.whl")), tmp_path / "site", "zip")
    for name in ("py.typed", "libepic/include/epic.h", "libepic/transports/verbs/nic.c", "grammar/json.lark"):
        assert (tmp_path / "site" / "epic" / name).is_file()

    def python(*arguments):
        environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
        command = [sys.executable, *arguments]
        return subprocess.run(command, cwd=tmp_path, env=environment, check=True, capture_output=True, text=True).stdout

    assert python("-c", "import epic; print(epic.__file__)").startswith(str(tmp_path))
    python("-m", "epic", "compile", EXAMPLES / "pod.epic", "--target", "bmv2")
    assert json.loads(python("-m", "epic", "run", "build/pod", "--json"))["ok"]
    first_run = "import os; os.environ['EPICC_CACHE'] = 'cache'; from epic.labs.library import library; library()"
    python("-c", first_run)
    assert list(tmp_path.glob("cache/lab-*")) and not list(tmp_path.glob("cache/object-*"))
