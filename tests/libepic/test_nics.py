"""Ranks on simulated NICs, which pause for their ACKs, time out slowly, give up, and go by MSNs."""

from dataclasses import astuple
from functools import cache

import pytest

from epic.emit.bundle import Bundle
from epic.labs.settings import Faults, Nic, Settings
from epic.labs.sim.nics import with_nics
from epic.labs.sim.simulator import Simulator
from tests.support.common import compile_text
from tests.support.queued import Calls

SPEC = """fabric f = clos(leaves = 2, hosts = 2, spines = {spines}) {{ mtu = 576 }}
group g = host[*] {{ payload = 256, window = 16 }}
collective total = allreduce(sum) of float32[3000] over g
collective copy = broadcast of int32[{copied}] over g from 1
collective wait = barrier over g"""
HOSTS = [f"host{number}" for number in range(4)]
ON_BMV2 = [("bmv2", "translated"), ("bmv2", "augmented"), ("engine", "terminated"), ("bmv2", "host")]
ON_TOFINOS = [("tofino", "translated"), ("tofino2", "translated"), ("tofino2", "augmented")]


@cache
def bundle_of(target, mode, nics=tuple(HOSTS), spines=1):
    """A ring's broadcast must be longer than its buffers."""
    text = SPEC.format(spines=spines, copied=300_000 if mode == "host" and spines == 1 else 3000)
    return Bundle.from_plan(with_nics(compile_text(text, target=target, mode=mode).plan, nics))


def mishaps(simulator, bundle, nics):
    """Every rank's resends, and what the NICs saw of resends, full queues and MSNs."""
    simulator.restart(Settings(nics=nics))
    calls = Calls(simulator, bundle)
    simulator.run()
    calls.finished()
    return sum(
        simulator.counters("g", rank).retransmissions + sum(astuple(simulator.nic_counters("g", rank)))
        for rank in range(4)
    )


def check_pauses(target, mode, pauses):
    bundle = bundle_of(target, mode)
    simulator = Simulator(bundle)
    for packets in pauses:
        assert mishaps(simulator, bundle, {"host2": Nic(packets)}) == 0
        assert mishaps(simulator, bundle, {host: Nic(packets + index) for index, host in enumerate(HOSTS)}) == 0


@pytest.mark.parametrize(("target", "mode"), ON_BMV2)
def test_a_nic_that_stops_for_its_ack_causes_no_resend(target, mode):
    check_pauses(target, mode, (1, 2, 3, 17))


@pytest.mark.slow
@pytest.mark.parametrize(("target", "mode"), ON_TOFINOS)
def test_nor_does_it_on_a_tofino(target, mode):
    check_pauses(target, mode, (1,))


@pytest.mark.slow
@pytest.mark.soak
@pytest.mark.parametrize(("target", "mode"), ON_BMV2 + ON_TOFINOS)
def test_nor_after_any_other_number_of_packets(target, mode):
    """No queue holds more than two windows, so a higher number would change nothing."""
    group = bundle_of(target, mode).plan.groups[0]
    check_pauses(target, mode, range(1, 2 * (group.trees[0] if group.trees else group.everyone).window + 2))


def test_it_would_on_a_tree_that_was_not_planned_for_it():
    bundle = bundle_of("bmv2", "translated", nics=())
    assert mishaps(Simulator(bundle), bundle, {"host2": Nic(1)})


@pytest.mark.parametrize(("target", "mode"), ON_BMV2)
@pytest.mark.parametrize("late", [1, 2], ids=["software", "nic"])
def test_msns_stay_true_while_a_rank_is_a_minute_late(target, mode, late):
    bundle = bundle_of(target, mode)
    simulator = Simulator(bundle, Settings(timeout=600, fallback=3, nics=dict.fromkeys(HOSTS[::2], Nic(3))))
    calls = Calls(simulator, bundle, pause=lambda name, rank: 60 * (name == "copy" and rank == late))
    simulator.run()
    assert 60 < calls.finished() < 62
    counters = [simulator.nic_counters("g", rank) for rank in range(4)]
    assert not any(each.false_msns for each in counters)
    assert any(each.reconnections for each in counters) == (mode == "translated")


@pytest.mark.parametrize(("target", "mode"), ON_BMV2)
def test_msns_stay_true_on_rough_links(target, mode):
    bundle = bundle_of(target, mode, spines=2)
    settings = Settings(Faults(0.01, 0.05, 0.05, 1), nics=dict.fromkeys(HOSTS[1:], Nic(timeout=1e-3)))
    simulator = Simulator(bundle, settings)
    calls = Calls(simulator, bundle)
    simulator.run()
    calls.finished()
    counters = [simulator.nic_counters("g", rank) for rank in range(4)]
    assert any(each.duplicates for each in counters) and not any(each.false_msns for each in counters)


@pytest.mark.parametrize(
    ("fallback", "settings", "wait"),
    [
        (3, {}, 3),
        (3, {"min_retransmit": 1.0}, 8),
        (3, {"nics": {"host3": Nic(timeout=0.5)}}, 16),
        (5, {"nics": {"host3": Nic(timeout=0.5)}}, 5),
    ],
    ids=["default", "slow software", "one slow nic", "explicit"],
)
def test_a_fallback_waits_for_the_slowest_transport(fallback, settings, wait):
    bundle = bundle_of("engine", "terminated")
    simulator = Simulator(bundle, Settings(timeout=600, fallback=fallback, **settings))
    calls = Calls(simulator, bundle)
    simulator.run_events(300)
    simulator.stop_processor(bundle.plan.groups[0].trees[0].root)
    simulator.run()
    assert wait < calls.finished() < wait + 3


@pytest.mark.parametrize("nics", [HOSTS, HOSTS[::2], HOSTS[2:]], ids="+".join)
def test_nics_go_round_a_dead_link(nics):
    bundle, seconds = bundle_of("bmv2", "translated", spines=2), []
    simulator = Simulator(bundle)
    for spine in ("spine0", "spine1"):
        simulator.restart(Settings(timeout=600, fallback=3, nics=dict.fromkeys(nics, Nic(2, completes_by_msn=False))))
        calls = Calls(simulator, bundle)
        simulator.run_events(300)
        simulator.cut("leaf0", spine)
        simulator.run()
        seconds.append(calls.finished())
    assert 8 < max(seconds) < 60
