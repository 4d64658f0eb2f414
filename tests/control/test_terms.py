"""Quotas of switch memory, and the choice of a transport."""

from contextlib import ExitStack

import pytest

import epic
from epic.control.client import roce
from epic.control.messages import REVISION, Join, MemberId
from epic.ir import wire
from tests.support.managed import add_rightly, job, on_ranks, status_of, wait_until


def test_a_job_holds_no_more_than_its_quota(cluster):
    site = cluster(quota=700 << 10)
    with ExitStack() as stack:
        with job(site.address, "a") as first:
            second = on_ranks(lambda comm: stack.enter_context(comm.subgroup(range(3))), first)
            other = stack.enter_context(job(site.address, "b"))
            assert [each[0].uses_switches for each in (first, second, other)] == [True, False, True]
            (fallback,) = site.manager.status(None).fallbacks
            assert fallback.reason.startswith("its job would hold 1") and "the quota is 700" in fallback.reason
        wait_until(lambda: add_rightly(second, 0) or all(comm.uses_switches for comm in second))
        on_ranks(lambda comm: comm.close(), second)


def test_the_command_takes_a_quota(manage):
    with manage("127.0.0.1:0", "--quota", "1KiB") as (_, address), job(address, "a") as comms:
        add_rightly(comms, 0)
        assert "the quota is 1" in status_of(address)["fallbacks"][0]["reason"]


@pytest.mark.parametrize(
    ("word", "addresses", "message"),
    [
        ("rdma", (), "EPIC_TRANSPORT must be auto or software or verbs, not 'rdma'"),
        ("verbs", (), "this machine has no RoCE v2 device"),
        ("Verbs", ("192.0.2.1",), "EPIC_TRANSPORT is verbs, but the fabric is emulated"),
    ],
)
def test_a_transport_that_cannot_be_had_is_refused(cluster, monkeypatch, word, addresses, message):
    site = cluster()
    monkeypatch.setenv("EPIC_TRANSPORT", word)
    monkeypatch.setattr(roce, "roce_addresses", lambda: addresses)
    with pytest.raises(epic.InputError, match=message):
        epic.connect(rank=0, size=1, group="a", manager=site.address)
    assert site.manager.status(None).groups == []


def test_only_a_rank_whose_place_is_on_a_roce_device_is_asked_for_queue_pairs(cluster):
    site = cluster()
    manager, address = site.manager, site.manager._ledger.base.addresses["h1"]
    manager.poll_seconds = 0
    manager._fabric = type(manager._fabric)(**vars(manager._fabric) | {"local_fabric": None})

    def join(rank, **more):
        devices = (address,) if rank == 1 else ("192.0.2.1",)
        member = MemberId("a", rank, str(rank))
        return manager.join(Join(member, 3, f"h{rank}", revision=REVISION, roce_addresses=devices, **more))

    answers = [join(rank) for rank in (0, 1, 2, 0, 1, 2)][3:]
    assert [each.pairs_wanted and each.pairs_wanted.address for each in answers] == [None, address, None]
    assert not any(each.config for each in answers)
    join(1, queue_pairs={index: 500 + index for index in range(wire.GROUP_QPNS)})
    assert [member.tree.qpn == 501 for member in join(0).config.members] == [False, True, False]
