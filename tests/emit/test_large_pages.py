"""Pages for fabrics with too many links to draw."""

import json
import re

from epic.emit.heat_maps import heat_map
from tests.support.common import epicc

SPEC = """fabric f = clos(leaves = 20, hosts = 8, spines = 4)  group g = host[*]
collective total = allreduce(sum) of int32[1Mi] over g  collective product = allreduce(prod) of float32[1Mi] over g"""


def cells(path):
    return [tuple(map(int, each)) for each in re.findall(r"M(\d+) (\d+)", path)]


def test_a_cell_lies_at_its_row_and_column():
    found = heat_map("", "ab", "xyz", {("b", "z"): 3, ("a", "y"): 1, ("a", "x"): 0, ("c", "x"): 2}, 3)
    assert {bound: cells(path) for bound, path in found.shades.items()} == {1: [(28, 0)], 2: [], 3: [(56, 14)]}


def test_folding_keeps_the_worst():
    columns = list(map(str, range(1000)))
    found = heat_map("", "a", columns, {("a", each): 100 if each == "999" else 1 for each in columns}, 100)
    assert found.is_folded and found.width <= 960 and len(cells(found.shades[100])) == 1


def test_a_page_begins_with_why_a_collective_stays_on_the_hosts(tmp_path):
    (tmp_path / "a.epic").write_text(SPEC)
    epicc("explain", tmp_path / "a.epic", "--html", tmp_path / "page.html")
    start, *sections = (tmp_path / "page.html").read_text().split("<section")
    assert "cannot compute in floating point" in start
    assert [len(cells(each)) for each in sections] == [2 * 20, 2 * 20]  # Each rack sends one flow, and gets one.


def test_a_trace_names_the_worst_link_first(tmp_path):
    (tmp_path / "a.epic").write_text(SPEC)
    rows = (f"host{each % 160},host{(each + 80) % 160},{50000 + each}" for each in range(400))
    (tmp_path / "flows.csv").write_text("\n".join(["source,destination,source_port", *rows]))
    command = "trace", "--fabric", tmp_path / "a.epic", "--flows", tmp_path / "flows.csv", "--pin"
    assert len(epicc(*command, "--html", tmp_path / "page.html").stdout.splitlines()) < 80
    worst = json.loads(epicc(*command, "--json").stdout)["collisions"][0]
    start = (tmp_path / "page.html").read_text().split("<section")[0]
    assert "The worst link is {from}:{port} &gt; {to}:{to_port}, with {flows} flows".format(**worst) in start


def test_a_trace_says_why_it_has_no_map(tmp_path):
    (spec := tmp_path / "a.epic").write_text(SPEC)
    (flows := tmp_path / "flows.csv").write_text("source,destination,source_port\nhost0,host1,50000")
    epicc("trace", "--fabric", spec, "--flows", flows, "--html", tmp_path / "page.html")
    assert "No flow crosses a link between switches." in (tmp_path / "page.html").read_text()
