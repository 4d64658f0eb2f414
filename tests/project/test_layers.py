"""Imports and includes flow one way, in the order that docs/design/architecture.md draws."""

import re
from pathlib import Path

import grimp
import networkx as nx
import pytest

from epic.emit.c_tables import generated_headers
from epic.targets.registry import BUILT_IN
from tests.support.common import ROOT

SOURCES = sorted({*(ROOT / "epic").rglob("*.[ch]"), *(ROOT / "libepic").rglob("*.[ch]")})
SYSTEM_SERVICES = r"(pthread|threads|time|unistd|poll|fcntl|signal|netdb|sys/(socket|time|epoll|mman))\.h|(net|linux).*"


def levels(heading):
    """Each name's row, from the top."""
    page = (ROOT / "docs" / "design" / "architecture.md").read_text()
    rows = re.search(rf"^### {heading}\n.*?```\n(.*?)```", page, re.M | re.S)[1].splitlines()
    return {name: level for level, row in enumerate(rows) for name in row.split()}


def against_the_flow(edges, part_of, level):
    parts = ((a, b, part_of(a), part_of(b)) for a, b in edges)
    return [f"{a} -> {b}" for a, b, upper, lower in parts if upper != lower and level[upper] >= level[lower]]


def cycles(graph):
    return [sorted(map(str, each)) for each in nx.strongly_connected_components(graph) if len(each) > 1]


@pytest.fixture(scope="module")
def imports():
    """Those inside functions, and those for annotations alone, count too."""
    found = grimp.build_graph("epic", cache_dir=None)
    return nx.DiGraph({module: found.find_modules_directly_imported_by(module) for module in found.modules})


@pytest.fixture(scope="module")
def includes():
    def resolve(source, name):
        (header,) = [path for path in SOURCES if path == source.parent / name] or [
            path for path in SOURCES if path.name == Path(name).name
        ]
        return header

    quoted = {path: re.findall(r'^\s*#\s*include\s*"(.+)"', path.read_text(), re.M) for path in SOURCES}
    return nx.DiGraph(
        {
            path: [resolve(path, name) for name in names if name not in generated_headers()]
            for path, names in quoted.items()
        }
    )


def test_a_package_imports_only_from_the_rows_below_it(imports):
    def part_of(module):
        return [*module.split("."), "__init__"][1]

    assert set(map(part_of, imports)) == levels("Python").keys()
    # The released manual imports from here, so the name must stay.
    edges = [edge for edge in imports.edges if edge[0] != "epic.ir.nic_numbers"]
    assert against_the_flow(edges, part_of, levels("Python")) == []


def test_no_modules_import_each_other(imports):
    assert imports.has_edge("epic.emit.bundle", "epic.emit.host") and cycles(imports) == []


def test_nothing_but_its_own_lab_imports_a_chip(imports):
    chips = tuple(f"epic.targets.{name}" for name in ("bmv2", "tofino", "engine", "plain", "reducer"))
    users = {user for user, used in imports.edges if used.startswith(chips) and not user.startswith(chips)}
    assert users == {"epic.labs.mininet.bmv2"}


def test_nothing_that_serves_every_target_names_one_or_its_tables():
    names = re.compile(rf"""["']({"|".join(BUILT_IN)}|(lookup|routing|send|translation)\.\w+)["']""")
    files = [path for part in ("lower", "emit", "control", "tools") for path in (ROOT / "epic" / part).rglob("*.py")]
    files += (ROOT / "templates").glob("*.j2")
    assert [path.name for path in files if names.search(path.read_text())] == []


def test_tests_share_code_only_through_tests_support():
    def is_allowed(importer, imported):
        if imported.startswith("benchmarks"):
            return importer.startswith("benchmarks")
        if importer.startswith(("benchmarks", "tests.support.scenarios")):
            return imported.startswith("tests.support.scenarios")
        return imported.startswith("tests.support") or imported == "tests.surface"

    found = grimp.build_graph("tests", "bmv2_tests", "benchmarks", cache_dir=None)
    edges = [(module, each) for module in found.modules for each in found.find_modules_directly_imported_by(module)]
    assert ("tests.project.test_layers", "tests.support.common") in edges
    assert [edge for edge in edges if not is_allowed(*edge)] == []


def test_the_benchmarks_scenarios_need_no_pytest():
    found = grimp.build_graph("tests", include_external_packages=True, cache_dir=None)
    users = found.find_modules_that_directly_import("pytest")
    assert users and [module for module in users if module.startswith("tests.support.scenarios")] == []


def test_a_directory_of_c_includes_only_from_the_rows_below_it(includes):
    def part_of(path):
        return path.parent.relative_to(ROOT).as_posix()

    assert set(map(part_of, includes)) == levels("C").keys()
    assert against_the_flow(includes.edges, part_of, levels("C")) == []


def test_no_headers_include_each_other(includes):
    assert includes.edges and cycles(includes) == []


def test_the_core_has_no_sockets_clock_or_threads():
    pure = [path for path in SOURCES if path.parent.name in ("include", "core", "processor")]
    headers = {name for path in pure for name in re.findall(r"#\s*include\s*<(.+)>", path.read_text())}
    assert "stdint.h" in headers and [name for name in headers if re.fullmatch(SYSTEM_SERVICES, name)] == []
