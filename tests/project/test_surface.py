import subprocess

import epic
from epic.runtime.binding import library_path, why_no_verbs
from tests import surface
from tests.support.common import DATA, EXAMPLES, need

EPIC_H, EPIC_VERBS_H = surface.HEADERS


def exports(library):
    need(tools=["nm"])
    lines = subprocess.run(["nm", "-D", "--defined-only", library], capture_output=True, text=True, check=True).stdout
    names = {line.split()[-1] for line in lines.splitlines()}
    return {name for name in names if not name.startswith("_")}  # Those are the linker's and the sanitizers'.


def test_the_promises_are_as_listed():
    """A removal or a change breaks users. For an addition, write the listing anew, as tests/surface.py says."""
    assert surface.listing().splitlines() == (DATA / "surface.txt").read_text().splitlines()


def test_the_c_library_exports_its_headers_alone():
    verbs = set() if why_no_verbs() else surface.c_functions(EPIC_VERBS_H)
    assert exports(library_path(is_public=True)) == surface.c_functions(EPIC_H) | verbs


def test_a_bundles_library_exports_its_headers_alone(tmp_path):
    need(tools=["make"])
    epic.compile(EXAMPLES / "allreduce.epic").write(tmp_path)
    subprocess.run(["make", "-sC", tmp_path / "host", "libepicshim.so", "CFLAGS=-O0 -Werror"], check=True, timeout=300)
    own = {"epic_group_workers", "epic_run_gradients", "epic_run_tokens"}
    assert exports(tmp_path / "host" / "libepicshim.so") == surface.c_functions(EPIC_H) | own


def test_a_bundle_has_an_entry_point_for_each_overlapping_pair(tmp_path):
    need(tools=["make"])
    for target in ("bmv2", "tofino"):
        epic.compile(EXAMPLES / "training.epic", target=target).write(tmp_path)
        command = ["make", "-sC", tmp_path / "host", "libepicshim.so", "CFLAGS=-O0 -Werror"]
        subprocess.run(command, check=True, timeout=300)
        assert {"epic_overlap_shards", "epic_run_experts"} <= exports(tmp_path / "host" / "libepicshim.so")
