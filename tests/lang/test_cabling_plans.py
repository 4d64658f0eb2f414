"""Graphviz cabling plans and Slurm's topology.yaml."""

import pytest

import epic
from epic.ir.topology import Topology
from epic.lang.imports import read_fabric_file

RACKS = {"leaf01": ["n1", "n2"], "leaf02": ["n3", "n4"]}
TIDY = """graph "racks" {
  "spine" [function="spine"]
  "leaf01":"swp51" -- "spine":"swp1"
  "leaf02":"swp51" -- "spine":"swp2"
  "n1":"eth1" -- "leaf01":"swp1"
  "n2":"eth1" -- "leaf01":"swp2"
  "n3":"eth1" -- "leaf02":"swp1"
  "n4":"eth1" -- "leaf02":"swp2"
}"""
UNTIDY = """/* As drawn { by hand } */
strict digraph G {
  rankdir=TB; graph [hostidtype="hostname"]
  subgraph cluster_hosts { node [Function="Host", shape=box]; n1; n2; n3; n4; spare }
  "oob-mgmt-switch" [function="oob-switch"]
  "n1":"eth0" -> "oob-mgmt-switch":"swp2"; "n3":"eth0" -> "oob-mgmt-switch":"swp3"
  "leaf01:swp51" -> "spine:swp1" [color=red];  // from both ends
  spine:swp1 -> leaf01:swp51
  leaf02:swp51 -> spine:swp2
  leaf01:swp45 -> leaf01:swp46
  n1:eth1 -> leaf01:swp1
  n2:eth1 -> leaf01:swp2
  { n3 n4 } -> leaf02
}"""
SLURM = """---
- topology: gpus
  cluster_default: true
  block: { block_sizes: [4], blocks: [{ block: b1, nodes: "n[1-4]" }] }
- topology: main
  tree:
    switches:
      - switch: spine
        children: leaf[01-02]
      - switch: leaf01
        nodes: n[1-2]
      - Switch: leaf02
        Nodes: [n3, n4]
        children:
"""


def read(tmp_path, text, name="fabric.txt"):
    (tmp_path / name).write_text(text)
    return read_fabric_file(tmp_path / name, "bmv2")


@pytest.mark.parametrize("text", [TIDY, UNTIDY, SLURM], ids=["tidy", "untidy", "slurm"])
def test_four_hosts_in_two_racks(text, tmp_path):
    fabric = read(tmp_path, text)
    assert Topology(fabric).racks(fabric.hosts) == RACKS and len(fabric.links) == 6
    assert {each.name for each in fabric.switches} == {"spine", *RACKS}


def test_a_switch_keeps_its_port_numbers(tmp_path):
    assert [(each.number, each.peer) for each in Topology(read(tmp_path, TIDY)).ports["leaf02"]] == [
        (51, "spine"),
        (1, "n3"),
        (2, "n4"),
    ]


def test_what_is_left_out_or_chosen_is_said(tmp_path):
    said = "\n".join(read(tmp_path, UNTIDY).assumptions + read(tmp_path, SLURM).assumptions)
    for words in ("oob-mgmt-switch, for being", "1 cable from a node to itself", "spare, for", "main, being the first"):
        assert words in said


def test_nodes_without_telling_names_are_told_by_their_links(tmp_path):
    fabric = read(tmp_path, "graph { a -- x; b -- x; c -- x; c -- y; d -- y; x -- y }")
    assert fabric.hosts == ("a", "b", "c", "d")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("f.dot", "graph {\n a -- b\n leaf-1 -- c\n}", "not valid Graphviz"),
        ("f.dot", TIDY.replace('"leaf02":"swp2"', '"leaf02":"swp1"'), "port 'swp1' of 'leaf02' has two cables"),
        ("f.dot", "graph { a -- b }", "both seem to be hosts"),
        ("f.dot", "graph { }", "has no host"),
        ("f.dot", TIDY + TIDY, "has 2 graphs"),
        ("f.dot", "graph " + "{" * 40 + "}" * 40, "nested deeper than the limit of 5"),
        ("f.yaml", "- topology: a\n  flat: true", "has no tree topology"),
        ("f.yaml", SLURM.replace("nodes: n[1-2]", "node: n[1-2]"), "unknown attribute 'node'"),
        ("f.yaml", SLURM.replace("leaf[01-02]", "leaf[01-03]"), "defines 'leaf03'"),
    ],
)
def test_a_mistake_is_named(name, text, message, tmp_path):
    with pytest.raises(epic.InputError, match=message):
        read(tmp_path, text, name)
