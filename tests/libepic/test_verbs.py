"""What can be checked without a NIC. `make verbs` runs the transport itself."""

import subprocess

import pytest

from epic.emit.bundle import Bundle
from epic.ir.topology import Topology
from epic.lower.nic_numbers import with_nic_numbers
from epic.support.errors import InputError
from tests.support.common import FORCED, ROOT, compile_text, need

SPEC = "group g = 3 ranks\ncollective x = allreduce(sum) of int32[5000] over g\n"
WITHOUT_A_NIC = r"""
#include <stdio.h>
#include "epic_verbs.h"

int main(void)
{
    epic_verbs *verbs;
    epic_comm *comm;
    epic_status status = epic_verbs_create(0xC0000201, 3, &verbs);
    printf("%d %s\n", status, epic_verbs_error(verbs));
    status = epic_verbs_open(verbs, NULL, 0, NULL, &comm);
    printf("%d %s\n", status, epic_error(comm));
    epic_close(comm);
    epic_verbs_destroy(verbs);
}
"""


def renumbered(tables, **choices):
    plan = compile_text(SPEC, **choices).plan
    return with_nic_numbers(plan, plan.groups[0], Topology(plan.fabric), tables)


@pytest.fixture(scope="module")
def run_c(tmp_path_factory):
    """Builds the transport, which must give no warnings. The result runs a program on it, and returns its lines."""
    need(tools=("make",))
    if subprocess.run(["cc", "-E", "-"], input=b"#include <infiniband/verbs.h>", capture_output=True).returncode:
        need(tools=("libibverbs-dev",))
    host = tmp_path_factory.mktemp("verbs") / "host"
    compile_text(SPEC).write(host.parent)
    subprocess.run(["make", "-j2", "-C", host, "verbs", "CFLAGS=-O1 -Werror"], check=True)

    def run(source):
        (host.parent / "main.c").write_text(source)
        libraries = ["libepicverbs.a", "libepicshim.a", "-libverbs", "-pthread", "-lm"]
        subprocess.run(["cc", "-Iruntime", "-Iverbs", "../main.c", *libraries], cwd=host, check=True)
        return subprocess.check_output([host / "a.out"], text=True, timeout=60).splitlines()

    return run


def test_a_missing_nic_is_named(run_c):
    assert run_c(WITHOUT_A_NIC) == [
        "2 no active RoCEv2 port of this host has the address 192.0.2.1",
        "1 these queue pairs could not be made, or have been used",
    ]


def test_a_queue_pair_recovers_from_what_a_nic_may_do(run_c):
    assert run_c((ROOT / "tests" / "programs" / "scripted_nic.c").read_text()) == [
        "link down: INIT receive RTR RTS send send | sent ERR RESET INIT receive refused | refused | RTR RTS send send",
        "stray datagram: INIT receive receive RTR RTS | ERR RESET INIT receive receive RTR RTS | received",
        "no second INIT: INIT RTR RTS send | ERR RESET refused RESET | the NIC gave up, and would not connect it again",
    ]


def test_a_nics_numbers_reach_the_config_and_the_switch():
    plan, group, config = renumbered({"host1": {0: 17, 1: 18, 3: 20}}, **FORCED[0])
    assert [member.qpns for member in config.members] == [(), (17, 18, 0, 20), ()]
    expected = [group.side_qpn + 1, 18, group.side_qpn + 1]
    assert [member.tree.qpn for member in config.members] == expected
    entries = Bundle.from_plan(plan).entries("switch0").tables
    assert [entry.parameters["peer_qp"] for entry in entries if entry.table == "translation.edges"] == expected


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"host9": {0: 17}}, "'host9' has queue pairs, but is not in the group 'g'"),
        ({"host0": {1: 17}}, "no queue pair at index 0"),
        ({"host0": {0: 17}}, "no queue pair at index 1"),
        ({"host0": {0: 17, 1: 17}}, "the same queue pair at two indices"),
        ({"host0": {0: 17, 1: 1 << 23}}, "queue pair 0x800000 at index 1"),
        ({"host0": {0: 17, 1: 18, 1 << 30: 19}}, "indices end at 159"),
    ],
)
def test_bad_numbers_are_refused(tables, message):
    with pytest.raises(InputError, match=message):
        renumbered(tables, **FORCED[0])
