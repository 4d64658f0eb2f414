"""Rails, ranks on servers, meshes and reducers: in the language, the plan and `explain`."""

import json

import pytest

import epic
from epic.emit.explanation import explain
from epic.emit.unused_links import unused_links
from epic.support.errors import SourceError
from tests.support.common import EXAMPLES, compile_text, epicc, run_right

RAILS = "fabric f = rails(servers = 2, nics = 2, spines = 1)\n"
PLAIN = "fabric f { switch s  host h[2]  host r : reducer  link h[*], r -- s }\n"
BARRIER = "\ncollective c = barrier over g"


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        (RAILS + "group g = server[*] {\nmesh = (a = 2, b = 2) }" + BARRIER, 3, "this mesh has 4 ranks, but 'g' has 2"),
        (RAILS + "group g = server[*] { mesh = () }" + BARRIER, 2, "this mesh has 1 ranks"),
        (RAILS + "group g = server[*] { mesh = (a = 1, a = 2) }" + BARRIER, 2, "'a' is declared twice"),
        (RAILS + "group g = server[*] { mesh = (a = 0) }" + BARRIER, 2, "bad mesh"),
        (RAILS + "group g = server[*] { mesh = 2 }" + BARRIER, 2, "bad mesh"),
        (RAILS + "group g = server[*] { window = (a = 2) }" + BARRIER, 2, "bad window"),
        (RAILS + "group g = server[*] { mesh = (dp = 2) }" + BARRIER + ".pd", 3, "has no axis 'pd'"),
        (RAILS + "group g = server[*]" + BARRIER + ".dp", 3, "'g' has no mesh"),
        (RAILS + "group g = 3 ranks { ranks_per_host = 2 }" + BARRIER, 2, "3 ranks do not fill hosts of 2"),
        (RAILS + "group g = 6 ranks { ranks_per_host = 2 }" + BARRIER, 2, "6 ranks need more hosts than the 2"),
        (RAILS + "group g = server[*] { ranks_per_host = 129 }" + BARRIER, 2, "bad ranks_per_host"),
        (RAILS.replace("s = 2,", "s = 33,", 1) + "group g = server[*] { ranks_per_host = 128 }", 2, "more than 4096"),
        (
            RAILS + "group g = 2 ranks { mesh = (a = 1, b = 2) }\ncollective c = broadcast of int8[1] over g.a from 1",
            3,
            "no rank 1",
        ),
        ("fabric f = rails(servers = 2, nics = 2)", 1, "rails needs 'spines'"),
        ("fabric f = rails(servers = 600, nics = 1, spines = 0)", 1, "nothing joins the 2 pods"),
        (PLAIN + "group g = h[*], r" + BARRIER, 2, "'r' is a reducer, which holds no rank"),
        (PLAIN.replace(" }", "\nlink r -- s }"), 2, "reducer 'r' has two links"),
        (PLAIN.replace("reducer", "engine"), 1, "unknown kind of host 'engine'"),
        (PLAIN.replace("h[2]", "h[2] { memory = 1MiB }"), 1, "a host has no attribute 'memory'"),
        (PLAIN.replace("switch s", "switch s : reducer"), 1, "unknown kind of switch 'reducer'"),
    ],
)
def test_a_mistake_is_reported_at_its_line(text, line, message):
    with pytest.raises(SourceError, match=message) as caught:
        compile_text(text)
    assert caught.value.span.line == line


def test_the_new_words_can_still_be_names():
    text = """fabric rails { switch reducer  host mesh[2]  link mesh[*] -- reducer }
        group ranks_per_host = mesh[*]  collective dp = barrier over ranks_per_host"""
    assert compile_text(text).plan.groups[0].hosts == ("mesh0", "mesh1")


def test_hosts_meet_on_the_switch_that_all_have(tmp_path):
    lines = ["SwitchName=r0 Nodes=g[1-2]", "SwitchName=r1 Nodes=g[1-4]", "SwitchName=r2 Nodes=g[3-4]"]
    (tmp_path / "second_link.conf").write_text("\n".join(lines))
    text = "group g = 4 ranks  collective c = allreduce(sum) of int32[99999] over g"
    bundle = compile_text(text, fabric=tmp_path / "second_link.conf")
    assert [list(group.modes) for group in bundle.plan.groups] == [["r1"]]
    run_right(bundle)


def test_the_first_nics_keep_their_addresses():
    one = "fabric f { switch s  host a, b  link a -- s  link b -- s } group g = a, b" + BARRIER
    addresses = compile_text(one.replace("link b", "link a -- s  link b")).plan.addresses
    assert addresses == compile_text(one).plan.addresses | {"a.nic1": "10.0.0.4"}


def test_explain_tells_of_equal_groups_once_and_of_all_memory(tmp_path):
    done = epicc("explain", EXAMPLES / "rails.epic", "--html", tmp_path / "page.html")
    assert done.stdout.count("over job.dp") == 1 and "4 groups run at once, each of 4 ranks on 4 servers" in done.stdout
    assert "in total" in done.stdout and "In total" in (tmp_path / "page.html").read_text()
    found = json.loads(epicc("explain", EXAMPLES / "rails.epic", "--json").stdout)
    assert [each["name"] for each in found["collectives"]] == ["gradients", "activations", "everything", "striped"]
    each = [role["memory"] for one in found["collectives"] for name, role in one["switches"].items() if name == "rail0"]
    assert found["memory"]["rail0"] == {"used": sum(each), "total": 8 << 20, "trees": 3}


def test_groups_that_run_at_once_share_the_memory_and_the_nic():
    text = """fabric f = rails(servers = 4, nics = 1, spines = 0) { memory = 1300KiB }
        group g = server[*] { ranks_per_host = 4, mesh = (dp = 4, tp = 4) }
        collective c = allreduce(sum) of int32[256Ki] over g.dp"""
    bundle = compile_text(text)
    assert [group.trees[0].window for group in bundle.plan.groups] == [32] * 4
    assert explain(bundle.plan)[0].predicted_seconds == pytest.approx(run_right(bundle)["c"].seconds, rel=0.1)


def test_a_mesh_keeps_its_exchanges():
    text = """group g = 8 ranks { mesh = (a = 2, b = 4) }
        collective s = reduce_scatter(sum) of float32[256Ki] over g.b
        collective w = allgather of float32[64Ki] over g.b { overlaps = s }"""
    together, apart = (run_right(compile_text(each)) for each in (text, text.replace("{ overlaps = s }", "")))
    assert together["s"].seconds < 0.8 * (apart["s"].seconds + apart["w"].seconds)


def test_more_subgroups_than_numbers_get_no_number_twice_on_a_nic():
    text = """fabric f = clos(leaves = 5, hosts = 420, spines = 1)  group g = host[*] { mesh = (a = 1050, b = 2) }
        collective c = barrier over g.b  collective d = barrier over g.a"""
    groups = compile_text(text, mode="host").plan.groups
    ends = [(host, group.side_qpn) for group in groups for host in group.hosts]
    assert len(groups) == 1052 and len(set(ends)) == len(ends) and max(qpn for _, qpn in ends) < 1 << 23


@pytest.mark.parametrize(
    "damage",
    [
        lambda plan: plan["subgroups"]["job"][0]["stripes"].pop(),
        lambda plan: plan["subgroups"]["job"][0]["stripes"][0].update(drivers=[0, 1, 2, 3]),
        lambda plan: plan["subgroups"]["job.dp"].pop(0),
        lambda plan: plan["subgroups"]["job.tp"][0].update(name='x"; y'),
        lambda plan: plan["subgroups"].pop("nodes"),
        lambda plan: plan["collectives"].pop(),
        lambda plan: plan["composites"][0]["spec"].update(dtype="int8"),
    ],
)
def test_a_plan_with_damaged_subgroups_is_refused(damage, tmp_path):
    epic.compile(EXAMPLES / "rails.epic").write(tmp_path)
    plan = json.loads((tmp_path / "plan.json").read_text())
    damage(plan)
    (tmp_path / "plan.json").write_text(json.dumps(plan))
    with pytest.raises(epic.InputError, match="is damaged"):
        epic.Bundle.read(tmp_path)


@pytest.mark.parametrize(
    ("kind", "link", "mode"),
    [("plain", "rate = 1Gbps", "auto"), ("plain", "", "translated"), ("bmv2", "delay = 1ms", "auto")],
)
def test_a_network_that_would_only_hold_the_call_back_is_left_out(kind, link, mode):
    text = f"""fabric f {{ switch b : {kind}  switch a  host h[4]  link h[*] -- b {{ {link} }}  link h[*] -- a }}
        group g = h[*]  collective c = allreduce(sum) of int32[64Ki] over g"""
    plan = compile_text(text, mode=mode).plan
    assert [list(group.modes) for group in plan.groups] == [["a"]] and "h0:1 -- b:1" in unused_links(plan)[0]


def test_a_slow_reducer_does_not_cost_the_fast_one():
    text = """fabric f { switch s : plain  host h[4]  host fast, slow : reducer
        link h[*] -- s  link slow -- s { rate = 1Mbps }  link fast -- s { rate = 400Gbps } }
        group g = h[*]  collective c = allreduce(sum) of float32[64Ki] over g"""
    assert [list(group.modes) for group in compile_text(text).plan.groups] == [["fast"]]


def test_a_collective_of_any_length_gets_the_reducers_too():
    bundle = compile_text((EXAMPLES / "reducers.epic").read_text().replace("4Mi", "*"))
    assert [list(group.modes) for group in bundle.plan.groups] == [["spare0"], ["spare1"]]
    assert explain(bundle.plan)[0].predicted_seconds == pytest.approx(run_right(bundle)["gradients"].seconds, rel=0.1)
