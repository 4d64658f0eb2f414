from tests.support.common import need
from tests.support.guarded_agent import run_through_guarded_agent


def test_a_guarded_agent_runs_the_engine_beside_bmv2(tmp_path):
    need(modules=["p4"])
    run_through_guarded_agent("engine", tmp_path)
