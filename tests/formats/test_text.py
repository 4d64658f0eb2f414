"""Users' text stays text in the tables that we write, and no value is made up without a note."""

import csv

import pytest

import epic
from epic.lang import hostlist
from epic.support.files import read_text
from tests.support.common import DATA, EXAMPLES, epicc, need

FORMULAS = ["=1+1", "+cmd", "-2+3", "@SUM(A1)"]


def column(path, heading):
    with path.open(newline="") as file:
        return [row[heading] for row in csv.DictReader(file)]


def test_flow_names_are_not_formulas_and_come_back_as_they_were(tmp_path):
    rows = "".join(f"node0,node5,{50000 + n},{name}\n" for n, name in enumerate(FORMULAS))
    (tmp_path / "0.csv").write_text(f"src,dst,sport,name\n{rows}")
    for n in range(2):
        epicc(
            "trace", EXAMPLES / "pod.epic", "--flows", tmp_path / f"{n}.csv", "--pin", "-o", tmp_path / f"{n + 1}.csv"
        )
        assert column(tmp_path / f"{n + 1}.csv", "name") == [f"'{name}" for name in FORMULAS]


def test_job_names_are_not_formulas(tmp_path):
    need(modules=["highspy"])
    (tmp_path / "in.csv").write_text("job,host,rank\n=1+1,node0,0\n=1+1,node1,n/a\n")
    done = epicc("defrag", "--fabric", EXAMPLES / "pod.epic", tmp_path / "in.csv", "-o", tmp_path / "out.csv")
    assert column(tmp_path / "out.csv", "job") == ["'=1+1"] * 2
    assert "rank has no value in row 3, and is taken as 0" in done.stderr


def test_a_flow_without_a_size_gets_a_note(tmp_path):
    (tmp_path / "f.csv").write_text("src,dst,sport,bytes\nnode0,node5,50000,n/a\nnode1,node5,50000,7\nnode2,node5,5,\n")
    done = epicc("trace", EXAMPLES / "pod.epic", "--flows", tmp_path / "f.csv")
    assert "size has no value in rows 2, 4, and is taken as 0 bytes" in done.stderr


@pytest.mark.parametrize("separator", [" ", "\t", ", ", " ,  "])
def test_white_space_separates_hosts_as_in_slurm(separator, tmp_path):
    (tmp_path / "topology.conf").write_text(f'SwitchName=top Nodes="n[1-2]{separator}m[1-2]"\n')
    bundle = epic.compile(EXAMPLES / "allreduce.epic", fabric=tmp_path / "topology.conf")
    assert bundle.plan.fabric.hosts == ("n1", "n2", "m1", "m2")


def test_a_known_name_keeps_its_space():
    assert hostlist.expand("gpu [1-2],b", known={"gpu 1", "gpu 2", "b"}) == ["gpu 1", "gpu 2", "b"]
    assert hostlist.expand("a b", known={"a", "b"}) == ["a", "b"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_accents_survive_every_encoding(encoding, tmp_path):
    text = "Müller,Möller,É\xa0€\n"
    (tmp_path / "f").write_bytes(text.encode(encoding))
    assert read_text(tmp_path / "f") == text


def test_a_comment_in_any_code_page_is_passed_over(tmp_path):
    lab = (DATA / "fabrics" / "racks.clab.yml").read_bytes()
    (tmp_path / "lab.yml").write_bytes(b"# " + bytes(range(128, 256)) + b"\n" + lab)
    assert epic.compile(EXAMPLES / "allreduce.epic", fabric=tmp_path / "lab.yml").plan.fabric.hosts


def test_an_empty_file_is_read_without_a_warning(tmp_path, caplog):
    (tmp_path / "f").touch()
    assert read_text(tmp_path / "f") == "" and not caplog.records
