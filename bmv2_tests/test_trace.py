from tests.support.common import need, need_mininet
from tests.support.taps import check_our_switches


def test_traced_paths_are_those_that_bmv2_takes():
    need_mininet()
    need(modules=["p4runtime_sh"])
    check_our_switches("bmv2", "bmv2", "engine")
