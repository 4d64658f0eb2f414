import json
import subprocess
import sys
import time
from itertools import product

import pytest
import yaml

import epic
from epic.ir.units import NAME
from epic.lang.hostlist import expand
from epic.lang.imports import read_fabric_file
from epic.lang.spec import read_program
from epic.support.errors import InputError, SourceError
from epic.support.source import Source
from tests.support.common import DATA, EXAMPLES, SAMPLES, epicc, run_right

FABRICS = DATA / "fabrics"
FILES = ["racks.clab.yml", "racks.json", "racks.conf", "racks.csv"]
SPEC = EXAMPLES / "allreduce.epic"
LAB = "topology:\n  defaults: {kind: linux}\n  nodes: {s: {kind: ceos}, a: , b: }\n  links:\n"
P4 = '{"hosts": ["h1"], "switches": ["s1"],\n"links": [%s]}'


@pytest.fixture
def save(tmp_path):
    def write(name, content):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write


def read(path):
    return read_fabric_file(path, "bmv2")


def cables(fabric):
    return {(link.a, link.b) for link in fabric.links}


def members(path, expression):
    spec = Source("test.epic", f"group g = {expression}\ncollective c = barrier over g")
    return " ".join(read_program(spec, "bmv2", path).groups[0].hosts)


@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_same_racks(name):
    fabric = read_fabric_file(FABRICS / name, "engine")
    assert (fabric.name, fabric.hosts) == ("racks", ("h1", "h2", "h3", "h4"))
    access = {("h1", "leaf1"), ("h2", "leaf1"), ("h3", "leaf2"), ("h4", "leaf2")}
    assert cables(fabric) == access | set(product(("leaf1", "leaf2"), ("spine1", "spine2")))
    assert fabric.switches[0].kind == "engine"
    assert {"kind: engine", "rate: 100Gbps"} <= {each.split(" for ")[0] for each in fabric.assumptions}


@pytest.mark.parametrize("name", FILES)
def test_collectives_are_right_on_an_imported_fabric(name):
    assert set(run_right(epic.compile(SPEC, fabric=FABRICS / name))) == {"gradients", "tokens"}


@pytest.mark.parametrize("path", [*(FABRICS / name for name in FILES), EXAMPLES / "pod.epic"], ids=lambda p: p.name)
@pytest.mark.parametrize("suffix", ["", ".txt", ".yml", ".conf"])
def test_content_tells_the_format(path, suffix, save):
    if path.suffix == ".csv" and suffix in (".yml", ".conf"):
        with pytest.raises(SourceError):  # Nearly any text could be a CSV, so a name that says otherwise wins.
            read(save("racks" + suffix, path.read_text()))
    else:
        assert read(save("racks" + suffix, path.read_text())) == read(path)


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize(
    "encode",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: ("\t\n" + text.replace("\n", " \t\n")).encode(),
        lambda text: f"```text\n{text}```\n".encode(),
        lambda text: text.replace(" ", "\xa0").encode("cp1252"),
        lambda text: text.replace("Two racks", "Größe, 机架").encode(),
        lambda text: text.replace("links", "Links").replace("Nodes", "NODES").replace("kind:", "Kind:").encode(),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(name, encode, save):
    assert read(save(name, encode((FABRICS / name).read_text()))) == read(FABRICS / name)


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: text.replace(",", ";"),
        lambda text: text.replace(",", "\t"),
        lambda text: text.replace(",", " , "),
        lambda text: "sep=;\n" + text.replace(",", ";"),
        lambda text: "Topology: hosts, racks, and so on,,\n\n" + text,
        lambda text: "Fabric inventory\nHost,exported today\n" + text,
        lambda text: "# Größe\n" + text.replace("\n", "\n,,\n\n# more\n"),
        lambda text: text + text,
        lambda text: "".join(f",{line},\n" for line in text.split()),
        lambda text: "".join(",".join(f'"{field}"' for field in line.split(",")[::-1]) + "\n" for line in text.split()),
        lambda text: text.replace("host,leaf,spine", "Host Name,ToR switch,AGG_ID"),
        lambda text: text.replace("host,leaf,spine", "server,Tier 1,Tier 2"),
        lambda text: text.replace("host,leaf,spine", "box,rack,pod"),
        lambda text: text.replace("\n", ',r1,"two\nlines"\n').replace('r1,"two\nlines"', "rack,notes", 1),
    ],
)
def test_a_table_as_people_keep_it(edit, save):
    fabric = read(save("racks.csv", edit((FABRICS / "racks.csv").read_text())))
    assert fabric.links == read(FABRICS / "racks.csv").links


def test_unknown_tiers_are_ordered_by_their_size(save):
    fabric = read(save("f.csv", "oben,host,unten\ntop,a,x\ntop,b,y\n"))
    assert cables(fabric) == {("a", "x"), ("b", "y"), ("x", "top"), ("y", "top")}
    assert "in unten, oben (ordered by" in fabric.assumptions[0]


def test_a_name_under_two_parents_is_two_switches(save):
    fabric = read(save("f.csv", "host,leaf,spine,core\na,1,1,1\nb,1,2,1\n"))
    assert [each.name for each in fabric.switches] == ["spine1.leaf1", "spine2.leaf1", "spine1", "spine2", "core1"]
    assert any("separate switches" in each for each in fabric.assumptions)


def test_a_topology_json_keeps_its_ports_latencies_and_bandwidths():
    links = read(FABRICS / "racks.json").links
    assert [(link.a_port, link.b_port) for link in links[:5]] == [(1, 2), (1, 1), (1, 1), (1, 2), (7, 1)]
    assert [(link.wire.delay, link.wire.rate) for link in links[4:6]] == [(5e-6, 40e9), (2e-6, 100e9)]


def test_the_order_of_json_keys_does_not_change_the_ranks(save):
    hosts = {"h10": {}, "h2": {}, "h1": {}}
    text = json.dumps({"hosts": hosts, "switches": {"s": {}}, "links": [[host, "s"] for host in hosts]})
    assert read(save("f.json", text)).hosts == ("h1", "h2", "h10")


def test_a_lab_keeps_its_ports_and_labels_and_says_what_it_leaves_out():
    fabric = read(FABRICS / "racks.clab.yml")
    assert (fabric.links[-1].a_port, fabric.links[-1].wire.mtu) == (50, 9216)
    assert fabric.switches[-1].kind == "plain"
    assert "left out: grafana, for having no link" in fabric.assumptions


def test_a_lab_in_json(save):
    text = json.dumps(yaml.safe_load((FABRICS / "racks.clab.yml").read_text()), indent="\t")
    assert read(save("lab.json", text)) == read(FABRICS / "racks.clab.yml")


def test_linux_nodes_that_forward_are_switches(save):
    nodes = "{no: , storage: , r1: , r2: , top: {image: quay.io/frrouting/frr}, on: }"
    pairs = [("no", "r1"), ("on", "r2"), ("storage", "r1"), ("storage", "r2"), ("r1", "top"), ("r2", "top")]
    links = json.dumps([{"endpoints": [f"{a}:to-{b}", f"{b}:to-{a}"]} for a, b in pairs])
    fabric = read(save("f.yml", f"topology:\n  defaults: {{kind: linux}}\n  nodes: {nodes}\n  links: {links}"))
    assert fabric.hosts == ("no", "storage", "on")
    assert "uplinks: only the first link is used of storage" in fabric.assumptions
    assert [link.b_port for link in fabric.links if link.b == "top"] == [1, 2]


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("n[08-10]", "n08 n09 n10"),
        ("n[9-10,3],login", "n9 n10 n3 login"),
        ("r[1-2]n[0,5]-ib", "r1n0-ib r1n5-ib r2n0-ib r2n5-ib"),
    ],
)
def test_hostlists(text, names):
    assert expand(text) == names.split()


@pytest.mark.parametrize(
    ("speeds", "rates"),
    [((25, 400), (25e9, 400e9)), ((10000, 40000), (10e9, 40e9)), ((900, 1800), (50e9, 100e9)), ((1, 1), (100e9,) * 2)],
)
def test_link_speeds(speeds, rates, save):
    text = "SwitchName=a Nodes=n LinkSpeed={}\nSwitchName=b Switches=a LinkSpeed={}".format(*speeds)
    assert [link.wire.rate for link in read(save("f.conf", text)).links] == pytest.approx(rates)


def test_slurm_lines_as_typed_and_as_scontrol_prints_them(save):
    text = 'switchname = a\tLevel=0 nodes=n[1,\\\n 2], m\nSwitchName="b" Level=1 Nodes=n[1-2],m Switches=a\n'
    assert cables(read(save("f", text))) == {("n1", "a"), ("n2", "a"), ("m", "a"), ("a", "b")}


@pytest.mark.parametrize(
    ("expression", "hosts"),
    [
        ("2 ranks", "node03 node01"),
        ("host[0:2], host[-1]", "node03 node01 _10.0.0.7"),
        ("node01, node[3], node[04]", "node01 node03 node04"),
        ("node[*]", "node01 node02 node03 node04 node09"),
        ("node[2:4]", "node02 node03"),
        ("node[-2:]", "node04 node09"),
        ("node[::-2]", "node09 node03 node01"),
        ("gpu[*]", "gpu-1 gpu-2"),
        ('"node[01-02,09]", "gpu-2", "10.0.0.7"', "node01 node02 node09 gpu-2 _10.0.0.7"),
    ],
)
def test_groups_reach_imported_hosts(expression, hosts, save):
    assert members(save("f.conf", "SwitchName=s Nodes=node[03,01-04,09],gpu-[1-2],10.0.0.7"), expression) == hosts


@pytest.mark.parametrize(
    ("expression", "complaint"),
    [
        ("h[0:4]", "numbered from 1 to 4"),
        ("h[5]", "no h.5."),
        ('"h[1-5]"', "unknown node 'h5'"),
        ("leaf1", "a switch"),
        ('"h[1-10000000000]"', "limit of 65536"),
    ],
)
def test_a_group_is_not_silently_short(expression, complaint):
    with pytest.raises(SourceError, match=complaint):
        members(FABRICS / "racks.conf", expression)


def test_slices_from_zero_are_still_pythons():
    nodes = [f"node{index}" for index in range(8)]
    bounds = [None, -20, -8, -3, 0, 3, 8, 20]
    for parts in product(bounds, bounds, [None, 3, -1, -3]):
        if wanted := nodes[slice(*parts)]:
            written = ":".join("" if part is None else str(part) for part in parts)
            assert members(EXAMPLES / "pod.epic", f"node[{written}]").split() == wanted


def test_host_is_every_host_whatever_they_are_called(save):
    assert members(EXAMPLES / "pod.epic", "host[0:2]") == "node0 node1"
    path = save("f.conf", "SwitchName=s Nodes=host[1-4]")
    assert members(path, "host[0], host4") == "host1 host4"
    assert "names: host[...] counts all hosts from 0, so host[0] is host1" in read(path).assumptions


@pytest.mark.parametrize(
    ("name", "ours"),
    [
        ("default", "default"),
        ("int", "int"),
        ("ガ", "u30ac"),
        ("7a", "_7a"),
        ("Rack 1/gpu:2", "Rack_1_gpu_2"),
        ("nœud-é", "nu0153ud-e"),
        ("0" * 64, "_" + "0" * 63),
    ],
)
def test_names_are_kept_or_renamed_aloud(name, ours, save):
    path = save("f.csv", f"host,leaf\n{name},s\n")
    assert read(path).hosts == (ours,) and members(path, f'"{name}"') == ours
    assert any(f"is called {ours}" in each for each in read(path).assumptions) == (name != ours)


@pytest.mark.parametrize("name", ["../x", "a/../x", "/etc", "</script>", "a*/b", "$(x)", "-x", "a\x1b[0m", "a\nb"])
def test_code_markup_and_paths_are_not_names(name, save):
    texts = {"f.csv": f'host,leaf\nh,"{name}"\n', "f.json": P4.replace('"s1"', json.dumps(name)) % ""}
    for file, text in texts.items():
        with pytest.raises(SourceError, match="cannot be the name of a node") as caught:
            read(save(file, text))
        assert "\x1b" not in str(caught.value)


def test_other_text_from_a_file_is_defused(save):
    fabric = read(save("1 <b>.csv", "host,leaf,</script>\x1b*/\nh,s,x\n"))
    assert NAME.fullmatch(fabric.name) and "columns: not used: ?/script???/" in fabric.assumptions


BOMB = "a0: &a0 [x, x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 10)}]\n" for n in range(12)
)
MISTAKES = [
    ("f.conf", "SwitchName=s Nodes=n[1-10000000000]", 1, "limit of 509"),
    ("f.conf", "SwitchName=s Nodes=a[1-99]b[1-99]c[1-99]d[1-99]", 1, "limit of 509"),
    ("f.conf", "SwitchName=s Nodes=n[1-509]\nSwitchName=t Switches=s", 2, "limit of 509"),
    ("f.conf", f"SwitchName=s Nodes={'n' * 99999}[1-60000]", 1, "limit of 255"),
    ("f.conf", "SwitchName=s \\\n Nodes=n[4-1]", 2, "runs backwards"),
    ("f.conf", "SwitchName=s Nodes=n[1-4", 1, "do not pair up"),
    ("f.conf", "SwitchName=s Nodes=n\nSwitchName=t Switches=ss", 2, "did you mean 's'"),
    ("f.conf", "SwitchName=s Nodes=n\nSwitchName=s Nodes=m", 2, "two nodes called 's'"),
    ("f.conf", "SwitchName=s Nodes=n,N", 1, "letter case"),
    ("f.conf", "SwitchName=s Nodes=a:1,a/1", 1, "would both be called 'a_1'"),
    ("f.conf", "SwitchName=s Node=n", 1, "did you mean 'Nodes'"),
    ("f.conf", "SwitchName=s Nodes= LinkSpeed=1", 1, "Nodes has no value"),
    ("f.conf", "SwitchName=s Nodes=n LinkSpeed=fast", 1, "a whole number"),
    ("f.conf", "SwitchName=s Nodes=n\nInclude more.conf", 2, "not followed"),
    ("f.conf", "BlockName=b Nodes=n", 1, "topology/tree"),
    ("f.conf", "# nothing\n", 1, "empty"),
    ("f.yml", BOMB, 6, "limit of 500000"),
    ("f.yml", "a: " + "[" * 100000, 1, "limit of 32"),
    ("f.yml", "a: &a [*a]", 1, "no complete anchor"),
    ("f.yml", "topology:\n\tnodes:", 2, "indent with spaces"),
    ("f.yml", "topology:\n  nodes:\n{{- range $i := seq 1 4 }}", 3, "a template"),
    ("f.yml", "a: 1\n---\nb: 2", 3, "second YAML document"),
    ("f.yml", "a: 1\nb: \x07", 2, "control characters"),
    ("f.yml", "name: x", 1, "'topology' is missing"),
    ("f.yml", "topology:\n  nodes:\n    a:\n    a:", 4, "given twice"),
    ("f.yml", "topology:\n  nodes:\n    a:", 3, "no kind"),
    ("f.yml", LAB + "  - endpoints: [a:e1, b:e1]", 5, "both seem to be hosts"),
    ("f.yml", LAB + "  - endpoints: [a:e1, ss:e1]", 5, "did you mean 's'"),
    ("f.yml", LAB + "  - endpoints: [a:e1]", 5, "two endpoints"),
    ("f.yml", LAB + "  - endpoints: [a:e1, s:e1]\n  - endpoints: [b:e1, s:e1]", 6, "has two links"),
    ("f.json", '{"a": ' + "[" * 100000, 1, "limit of 32"),
    ("f.json", '{"a": ' + "[" * 40 + "]" * 40 + "}", 1, "limit of 32"),
    ("f.json", P4 % '["h1", "s1"],', 2, "remove the comma"),
    ("f.json", P4 % "// none\n", 2, "no comments"),
    ("f.json", P4 % '["h1", "s2-p1"]', 2, "unknown node 's2'"),
    ("f.json", P4 % '["h1", "s1", "soon"]', 2, "bad latency"),
    ("f.json", P4 % '["h1", "s1", 0, -1]', 2, "bad bandwidth"),
    ("f.json", P4 % "", 1, "has no link"),
    ("f.json", "[]", 1, "'hosts' is missing"),
    ("f.csv", "a,s\nb,s", 1, "row of headings"),
    ("f.csv", "host,leaf\n", 1, "no rows"),
    ("f.csv", "host,leaf,spine\na,l,s\nb,,s", 3, "has no 'leaf'"),
    ("f.csv", "host,leaf\na,l\nb,N/A", 3, "has no 'leaf'"),
    ("f.csv", "host,leaf\na,l,s", 2, "more fields than there are headings"),
    ("f.csv", 'host,leaf,note\na,l,"x\nb,l,y', 2, "never closed"),
    ("f.csv", "host,tor1,tor2,spine\na,l,m,s", 1, "the same tier"),
    ("f.csv", "host,leaf\n" + "a," * 70, 2, "limit of 64"),
    ("f.csv", "host,leaf\n" + "a,b\n" * 300000, 262145, "limit of 262144"),
    ("f.csv", "host,leaf\n" + "a,b,c,d\n" * 200000, 1, "limit of 500000"),
    ("f.yml", LAB.replace("linux", "linx") + "  - endpoints: [a:e1, s:e1]", 3, "among its kinds: ceos, linx"),
    ("f.txt", "hello", 1, "cannot tell the format"),
]


@pytest.mark.parametrize(("name", "text", "line", "cause"), MISTAKES, ids=[f"{m[0]} {m[3]}" for m in MISTAKES])
def test_a_mistake_is_located_and_named_at_once(name, text, line, cause, save):
    path, start = save(name, text), time.process_time()
    with pytest.raises(SourceError) as caught:
        read(path)
    assert time.process_time() - start < 2
    assert str(caught.value).startswith(f"{path}:{line}:") and cause in str(caught.value)


def test_a_huge_file_is_refused(save):
    with pytest.raises(InputError, match="limit of 8 MiB"):
        read(save("f.csv", b"x" * (9 << 20)))


def test_commands_say_what_was_assumed(tmp_path):
    rate, fabric = "rate: 100Gbps for every link", FABRICS / "racks.csv"
    assert f"  assumed '{rate}'\n" in epicc("compile", SPEC, "--fabric", fabric, "--emit", "ir").stdout
    done = epicc("compile", SPEC, "--fabric", fabric, "-o", tmp_path / "out", "--json")
    assert json.loads(done.stdout)["ok"] and f"assumed {rate}\n" in done.stderr
    stored = epicc("run", tmp_path / "out", "--rate", "10Gbps").stderr
    assert "assumed kind: bmv2" in stored and rate not in stored


def test_only_yaml_files_import_yaml():
    script = "import epic, sys; epic.compile(sys.argv[1], fabric=sys.argv[2]); print('yaml' in sys.modules)"
    for name, imported in (("racks.csv", "False"), ("racks.clab.yml", "True")):
        assert (
            subprocess.check_output([sys.executable, "-c", script, SPEC, FABRICS / name], text=True).strip() == imported
        )


@pytest.mark.parametrize(
    ("name", "hosts", "switches", "links"),
    [
        ("clos02.clab.yml", 4, 10, 16),
        ("p4lang-pod.topology.json", 4, 4, 8),
        ("slurm-tree.topology.conf", 96, 19, 114),
        ("lingjun-topo.csv", 847, 123, 969),
    ],
)
def test_other_peoples_files(name, hosts, switches, links):
    if not (SAMPLES / name).exists():
        pytest.skip(f"needs {name}, which is not ours to ship")
    fabric = epic.compile(SPEC, fabric=SAMPLES / name).plan.fabric
    assert (len(fabric.hosts), len(fabric.switches), len(fabric.links)) == (hosts, switches, links)
