"""Trees and rings on parallel links, judged by where the P4 sends frames and by the simulator's clock."""

from dataclasses import replace

import pytest

from epic.emit.bundle import Bundle
from epic.emit.unused_links import unused_links
from epic.ir.topology import Topology
from epic.lower.check import InvalidPlan, check_complete
from epic.lower.source_ports import pin_beside
from epic.tools.trace.p4 import P4Network
from epic.tools.trace.study import Request, study
from tests.support.common import EXAMPLES, FORCED, compile_text, run_right

JOBS = (EXAMPLES / "cables.epic").read_text()
TRUNKS = [("leaf0", 9), ("leaf1", 9), ("spine", 1), ("spine", 5)]


def traced(bundle):
    return study(bundle.plan, P4Network(bundle), Request()).before


def on_cables(plan, cables):
    def moved(tree):
        edges = (replace(edge, cables=cables) if edge.child.startswith("leaf") else edge for edge in tree.edges)
        return replace(tree, edges=tuple(edges))

    return replace(plan, groups=tuple(replace(group, trees=tuple(map(moved, group.trees))) for group in plan.groups))


@pytest.mark.parametrize("choices", [*FORCED, {"mode": "translated", "target": "tofino"}], ids=str)
def test_each_job_has_a_cable_of_its_own(choices):
    bundle = compile_text(JOBS, **choices)
    load = traced(bundle)
    assert [len(load.users[node, first + cable]) for node, first in TRUNKS for cable in range(4)] == [1] * 16
    assert not unused_links(bundle.plan)
    run_right(bundle)


def test_a_shared_cable_is_reported_and_not_called_the_best():
    plan = on_cables(compile_text(JOBS).plan, ())
    load = traced(Bundle.from_plan(plan))
    assert sorted(load.collisions) == TRUNKS and load.fim > load.best_fim == 0
    [sentence] = unused_links(plan)
    assert "idle" in sentence and "leaf0:10 -- spine:2, " in sentence and "and 2 more" in sentence


def test_a_managers_new_tree_avoids_the_cables_of_running_ones():
    plan, running = on_cables(compile_text(JOBS).plan, ()), []
    for group in plan.groups:
        running += pin_beside(plan, Topology(plan.fabric), group, running).trees
    hops = [hop for tree in running for edge in tree.edges for hop in edge.hops]
    assert len(set(hops)) == len(hops)


def test_a_tofino_keeps_an_edge_in_its_pipe():
    text = JOBS.replace("{ cables = 4 }", "link leaf[*] -- spine { left_port = 17 }")
    plan = compile_text(text, target="tofino", mode="translated").plan
    assert "leaf0:17 -- spine:3" in unused_links(plan)[0]


@pytest.mark.parametrize("cables", [1, 4])
def test_one_trees_edges_spread_and_the_prediction_knows_it(cables):
    bundle = compile_text(
        f"""fabric f {{ switch top  switch rack : plain  host h[4]  link h[*] -- rack
            link rack -- top {{ cables = {cables} }} }}
            group g = h[*]  collective c = allreduce(sum) of int32[256Ki] over g""",
        mode="translated",
    )
    seconds, at_line_rate = run_right(bundle)["c"].seconds, 8 * 2**20 / 100e9
    assert seconds == pytest.approx(bundle.plan.collective("c").predicted_seconds, rel=0.1)
    assert seconds == pytest.approx(at_line_rate * 4 / cables, rel=0.2)


@pytest.mark.parametrize("cables", [(4,), (-1,), (1, 1)])
def test_a_stored_edge_on_a_missing_cable_is_refused(cables):
    with pytest.raises(InvalidPlan, match="has an edge on a missing cable"):
        check_complete(on_cables(compile_text(JOBS).plan, cables))


def test_a_hosts_idle_link_is_reported_only_if_the_host_takes_part():
    plan = compile_text("""fabric f { switch s, apart  host h[2], spare
        link h[*], spare -- s  link h[1], spare -- apart }
        group g = h[*]  collective c = barrier over g""").plan
    assert unused_links(plan) == ["No collective uses these links of hosts that take part: h1:2 -- apart:1."]
