import shutil
from pathlib import Path

import pytest

import epic
from epic.targets.registry import target_of
from epic.targets.tofino.compiler import TOOLS, compile_program
from tests.support.common import EXAMPLES


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """One run of the compiler takes minutes, and only the first test to need it pays."""
    for item in items:
        if item.path.parent == Path(__file__).parent:
            item.add_marker(pytest.mark.timeout(3600))
            item.add_marker(pytest.mark.slow)
            item.add_marker(pytest.mark.soak)


@pytest.fixture(autouse=True)
def _tofino_tools():
    """They are in no package registry, so their absence is a skip even under CI."""
    if not all(map(shutil.which, TOOLS)):
        pytest.skip(f"needs the Tofino compiler, {' and '.join(TOOLS)}, on PATH")


@pytest.fixture(params=["tofino", "tofino2"])
def target(request):
    return request.param


@pytest.fixture
def pod(target):
    return epic.compile(EXAMPLES / "pod.epic", target=target, mode="translated")


@pytest.fixture
def compiled(pod):
    """What the compiler makes of the program of the pod's switches."""
    return compile_program(pod.program("leaf0"), target_of(pod.plan.fabric.switches[0]).chip)
