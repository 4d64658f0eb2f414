"""What can be checked without a NIC. `make verbs` runs the transport itself."""

import subprocess

import pytest

from epic.emit.bundle import Bundle
from epic.ir.topology import Topology
from epic.lower.nic_numbers import with_nic_numbers
from epic.runtime.binding import why_no_verbs
from epic.runtime.libraries import c_flags
from epic.support import native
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
AGAIN = "ERR RESET INIT RTR RTS"
NO_NIC = [
    "2 no active RoCEv2 port of this host has the address 192.0.2.1",
    "1 these queue pairs could not be made, or have been used",
]


def need_libibverbs():
    if subprocess.run(["cc", "-E", "-"], input=b"#include <infiniband/verbs.h>", capture_output=True).returncode:
        need(tools=("libibverbs-dev",))


def renumbered(tables, **choices):
    plan = compile_text(SPEC, **choices).plan
    return with_nic_numbers(plan, plan.groups[0], Topology(plan.fabric), tables)


@pytest.fixture(scope="module")
def run_c(tmp_path_factory):
    """Builds the transport, which must give no warnings. The result runs a program on it, and returns its lines."""
    need(tools=("make",))
    need_libibverbs()
    host = tmp_path_factory.mktemp("verbs") / "host"
    compile_text(SPEC).write(host.parent)
    subprocess.run(["make", "-j2", "-C", host, "verbs", "CFLAGS=-O1 -Werror"], check=True)

    def run(source, *flags):
        (host.parent / "main.c").write_text(source)
        libraries = ["libepicverbs.a", "libepicshim.a", "-libverbs", "-pthread", "-lm"]
        subprocess.run(["cc", "-Iruntime", "-Iverbs", "../main.c", *flags, *libraries], cwd=host, check=True)
        return subprocess.check_output([host / "a.out"], text=True, timeout=60).splitlines()

    return run


def test_a_missing_nic_is_named(run_c):
    assert run_c(WITHOUT_A_NIC) == NO_NIC


def test_the_shared_library_has_the_transport(tmp_path):
    need_libibverbs()
    (tmp_path / "main.c").write_text(WITHOUT_A_NIC)
    subprocess.run(["cc", "main.c", *c_flags()], cwd=tmp_path, check=True)
    assert subprocess.check_output([tmp_path / "a.out"], text=True, timeout=60).splitlines() == NO_NIC


def test_a_libibverbs_that_is_missing_or_too_old_is_named(monkeypatch, tmp_path):
    monkeypatch.setattr(native, "_SYSTEM_INCLUDES", ())
    assert "apt install libibverbs-dev" in why_no_verbs.__wrapped__()
    (tmp_path / "infiniband").mkdir()
    (tmp_path / "infiniband" / "verbs.h").touch()
    monkeypatch.setenv("CPATH", str(tmp_path))
    assert "rdma-core 32 or later" in why_no_verbs.__wrapped__()


def test_a_queue_pair_recovers_from_what_a_nic_may_do(run_c):
    sanitized = "-fsanitize=address,undefined", "-fno-sanitize-recover=all", "verbs/pair.c", "verbs/pair_search.c"
    assert run_c((ROOT / "tests" / "programs" / "scripted_nic.c").read_text(), *sanitized) == [
        "answered, unacknowledged: INIT receive receive RTR RTS send send send | received ERR received"
        " RESET INIT RTR RTS send sent sent",
        f"turns: INIT RTR RTS send | {AGAIN} send | {AGAIN} send moved | {AGAIN} send | sent | {AGAIN} moved | |",
        f"software peer: INIT receive RTR RTS | received | {AGAIN}",
        "two senders: INIT RTR RTS send | | sent send",
        "the third fails: INIT RTR RTS send send send send | ERR sent sent RESET INIT RTR RTS send send",
        "long call: INIT RTR RTS |",
        "link down: INIT receive RTR RTS send send | sent ERR RESET INIT receive refused | refused | RTR RTS send send",
        "stray datagram: INIT receive receive RTR RTS | ERR RESET INIT receive receive RTR RTS | received",
        "no second INIT: INIT RTR RTS send | ERR RESET refused RESET | the NIC gave up, and would not connect it again",
    ]


SLOW_NIC = r"""
#include <stdio.h>
#include "nic.h"

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attributes, int mask) { return 0; }
int ibv_dereg_mr(struct ibv_mr *region) { return 0; }
struct ibv_mr *(ibv_reg_mr)(struct ibv_pd *domain, void *memory, size_t length, int access)
{
    static struct ibv_mr region;
    return &region;
}
struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *domain, void *memory, size_t length, uint64_t iova, unsigned access)
{
    return (ibv_reg_mr)(domain, memory, length, access);
}
static int post_receive(struct ibv_qp *qp, struct ibv_recv_wr *work, struct ibv_recv_wr **bad) { return 0; }

int main(void)
{
    struct ibv_context context = {.ops.post_recv = post_receive};
    struct ibv_qp side = {.context = &context, .qp_num = 17};
    epic_verbs nic = {.events = &(struct ibv_comp_channel){0}, .pairs = {&side}, .address = 1, .depth = 64,
                      .mtu = 4096, .least_timeout_code = 16};
    epic_member member = {.address = 1, .qpn_count = 1, .qpns = &side.qp_num};
    epic_group group = {.ranks = 1, .members = &member,
                        .everyone = {.size = 1, .mtu = 256, .window = 2, .seats = &(epic_seat){0}}};
    char error[NETWORK_ERROR_SIZE];
    epic_network *network = verbs_network_open(&nic, &group, 0, &(epic_options){0}, error);
    if (!network)
        return puts(error) < 0;
    printf("%llu\n", (unsigned long long)network->rank->side.longest_wait_ns);
    network->close(network);
}
"""


def test_a_fallback_waits_for_eight_of_a_nics_resends(run_c):
    assert run_c(SLOW_NIC) == [str(8 * 4 * (4096 << 16))]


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
