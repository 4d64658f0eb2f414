from tests.support.own_network import faults_survived


def test_agents_serve_switches_that_we_did_not_start(tmp_path):
    assert faults_survived("bmv2", tmp_path) == ["restart_switch", "restart_agent", "restart_manager", "cut_link"]
