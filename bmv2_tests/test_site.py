import epic
from tests.support.common import EXAMPLES, need, need_mininet, run_right
from tests.support.site_capture import check_capture


def test_the_site_is_right_and_shows_only_its_own_addresses(tmp_path):
    need_mininet()
    need(modules=["p4runtime_sh"])
    run_right(epic.compile(EXAMPLES / "site.epic"), on="bmv2", pcap=tmp_path / "run.pcap")
    for macs in check_capture(tmp_path / "run.pcap").values():
        assert len(macs) == 1 and not min(macs).startswith("02:00:c")  # The kernel chose them.
