import shutil

import pytest

from epic.labs.mininet.bmv2 import TOOLS


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent.name == "bmv2_tests":
            item.add_marker(pytest.mark.slow)


@pytest.fixture(autouse=True)
def _p4_tools():
    """These are in no package registry, so their absence is a skip even under CI."""
    missing = [tool for tool in TOOLS if not shutil.which(tool)]
    if missing:
        pytest.skip(f"needs {' and '.join(missing)} on PATH")
