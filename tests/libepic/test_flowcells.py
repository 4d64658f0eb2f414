"""Rings over several paths."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from epic.control.manager.ledger import Terms
from epic.emit.bundle import Bundle
from epic.ir.topology import Topology
from epic.labs.managed import Managed
from epic.labs.mininet.emulation import Emulation
from epic.labs.mininet.isolation import isolated
from epic.labs.mininet.lab import run_jobs
from epic.labs.settings import Faults, Settings
from epic.labs.sim.simulator import Simulator
from epic.labs.workload.jobs import make_jobs
from epic.labs.workload.oracle import count_wrong
from epic.support.errors import InputError
from tests.support.common import ROUGH, compile_text, epicc, need_mininet, run_right
from tests.support.scenarios import flow_times
from tests.support.scenarios.collisions import crossing_ring, seconds, seconds_with_cut, unpinned
from tests.support.scenarios.flow_sizes import FlowSizes

RACKS = """
fabric racks = clos(leaves = 3, hosts = 1, spines = 3)
group workers = host[*] { multipath = cells, paths = 4, first_psn = 16777200 }
collective total   = allreduce(sum)      of int32[600011]  over workers
collective lowest  = reduce(min)         of int32[300011]  over workers to 2
collective weights = broadcast           of uint8[900001]  over workers from 1
collective shards  = reduce_scatter(sum) of int64[300003]  over workers
collective joined  = allgather           of float16[77777] over workers
collective step    = barrier over workers
"""


@pytest.mark.parametrize("faults", [Faults(), ROUGH, Faults(burst=0.01, late=0.1, corrupt=0.01)], ids=str)
def test_six_collectives(faults):
    run_right(compile_text(RACKS, mode="host"), faults=faults)


def start(plan, settings, pauses=()):
    simulator, job = Simulator(Bundle.from_plan(plan), settings), make_jobs(plan, {}, 0)[0]
    outputs, pauses = np.zeros(job.output_shape, job.inputs.dtype), dict(pauses)
    calls = [
        simulator.call("workers", rank, job.call, job.inputs[rank], row, pauses.get(rank, 0.0))
        for rank, row in enumerate(outputs)
    ]

    def finish():
        simulator.run()
        return [call.error for call in calls if call.error] or count_wrong(plan, job, outputs)

    return simulator, calls, finish


@pytest.mark.parametrize("directions", [[(0, 1)], [(1, 0)], [(0, 1), (1, 0)]])
@pytest.mark.parametrize("multipath", ["cells", "pinned"])
def test_only_flowcells_outlive_a_spine_link_that_is_cut_in_mid_transfer(multipath, directions):
    plan = crossing_ring(multipath, "100Gbps", 1 << 19)
    simulator, calls, finish = start(plan, Settings(timeout=0.05))
    simulator.run_events(20_000)
    assert simulator.counters("workers", 0).packets_sent > 100 and not any(call.finished for call in calls)
    for a, b in directions:
        simulator.set_loss(("leaf0", "spine1")[a], ("leaf0", "spine1")[b], 1.0)
    assert finish() == 0 if multipath == "cells" else "timed out" in finish()[0]


def test_what_a_stalled_path_sends_after_it_heals_changes_nothing():
    """Its buffers have been reused by then, so it sends new data under old numbers."""
    simulator, calls, finish = start(crossing_ring("cells", "100Gbps", 1 << 20), Settings())
    for turn in range(1000):
        if any(call.finished for call in calls):
            break
        for spine in range(4):
            simulator.set_loss("leaf0", f"spine{spine}", float(spine == turn % 4))
        simulator.run_events(15_000)
    for spine in range(4):
        simulator.set_loss("leaf0", f"spine{spine}", 0.0)
    assert turn > 4 and finish() == 0


def test_the_last_path_is_kept_through_an_outage_of_all():
    simulator, calls, finish = start(crossing_ring("cells", "100Gbps", 1 << 18), Settings())
    for loss in (1.0, 0.0):
        simulator.run_events(10_000 if loss else 60_000)
        assert not any(call.finished for call in calls)
        for spine in range(4):
            simulator.set_loss("leaf0", f"spine{spine}", loss)
    assert finish() == 0


def with_slower_links(plan, delay):
    """Slower than the compiler was told, so that every path seems to stall."""
    links = tuple(replace(link, wire=replace(link.wire, delay=delay)) for link in plan.fabric.links)
    return replace(plan, fabric=replace(plan.fabric, links=links))


@pytest.mark.parametrize("absent", [False, True])
def test_a_fabric_that_is_slower_than_planned_still_finishes_or_times_out(absent):
    bundle = compile_text(RACKS, mode="host")
    simulator = Simulator(Bundle.from_plan(with_slower_links(bundle.plan, 100e-6)), Settings(timeout=0.02))
    simulator._plan, simulator._topology = bundle.plan, Topology(bundle.plan.fabric)  # The ranks' timers.
    job = make_jobs(bundle.plan, {}, 0)[0]
    outputs = np.zeros(job.output_shape, job.inputs.dtype)
    calls = [simulator.call("workers", rank, job.call, job.inputs[rank], outputs[rank]) for rank in range(3 - absent)]
    simulator.run_events(3_000_000)
    assert all(call.finished for call in calls)
    simulator.run()
    assert "timed out" in calls[0].error if absent else count_wrong(bundle.plan, job, outputs) == 0


def test_a_sender_waits_for_a_receiver_that_takes_nothing():
    """A chain flows on while its last rank is held up by a slow link, so the others run into their windows."""
    text = """
    fabric f {
        switch a, b, c
        host h[3]
        link h[0] -- a
        link h[1] -- b
        link h[2] -- c
        link a -- b
        link b -- c { rate = 10Gbps }
    }
    group workers = h[*] { multipath = cells, paths = 2 }
    collective weights = broadcast of uint8[8Mi] over workers
    """
    run_right(compile_text(text, mode="host"), faults=Faults(loss=0.001))


def test_flows_that_would_collide_are_spread_from_their_first_call():
    single, cells = (crossing_ring(multipath, "100Gbps", 1 << 19) for multipath in ("pinned", "cells"))
    ideal, collided = (seconds(plan, "sim", 1)[0] for plan in (single, unpinned(single, 0)))
    assert collided > 1.9 * ideal and ideal / seconds(unpinned(cells, 0), "sim", 1)[0] > 0.85


def test_a_long_flow_settles_on_long_flowcells():
    """Short ones cost a note, a token and two ACKs for every four packets of data."""
    plan = crossing_ring("cells", "100Gbps", 1 << 20, spines=1)
    simulator, job = Simulator(Bundle.from_plan(plan)), make_jobs(plan, {}, 0)[0]
    outputs, sent = np.zeros(job.output_shape, job.inputs.dtype), [0]
    for _ in range(6):
        for rank, row in enumerate(outputs):
            simulator.call("workers", rank, job.call, job.inputs[rank], row)
        simulator.run()
        sent.append(simulator.counters("workers", 0).packets_sent)
    first, *_, last = np.diff(sent) / 1024
    assert count_wrong(plan, job, outputs) == 0 and first > 1.5 and 1 < last < 1.25


@pytest.mark.slow
def test_a_ring_that_cannot_settle_keeps_its_rate():
    single, cells = (crossing_ring(multipath, "100Gbps", 4 << 20) for multipath in ("pinned", "cells"))
    assert seconds(single, "sim", 1)[0] / max(seconds(unpinned(cells, 101), "sim", 4)[1:]) > 0.95


@pytest.mark.slow
def test_many_flows_seldom_make_a_switch_pause(tmp_path):
    (tmp_path / "sizes").write_text("8000 0.9\n1000000 0.9001\n1000001 1\n")
    sizes = FlowSizes.read(tmp_path / "sizes")
    ecmp, cells = (
        flow_times.measure(flow_times.fat_tree(name, 4), sizes, 0.85, 3e-3) for name in ("ECMP", "flowcells")
    )
    assert cells.pauses < ecmp.pauses / 3 and cells.p99 < ecmp.p99


def test_a_cut_link_is_left_without_waiting_for_a_queue_pairs_timeout():
    plan = crossing_ring("cells", "100Gbps", 1 << 19)
    assert 0.001 < seconds_with_cut(plan, 1, 100e-6, 1, Settings(min_retransmit=0.1))[0] < 0.05


def cut_while_running(bundle, jobs):
    emulation = Emulation(bundle, Settings(timeout=60))
    network = emulation.network
    port = f"eth{network.topology.port('leaf0', 'spine1').number}"

    def bytes_sent():
        lines = Path(f"/proc/{network.pid('leaf0')}/net/dev").read_text().splitlines()
        return int(next(line for line in lines if f"{port}:" in line).split()[9])

    def cut_once_busy():
        while bytes_sent() < 1 << 20 and not done.wait(0.02):
            pass
        network.configure("leaf0", "ip", [f"link set {port} down"])
        return bytes_sent()

    done = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        cut = pool.submit(cut_once_busy)
        try:
            (outcome,) = run_jobs(emulation, jobs)
        finally:
            done.set()
        return outcome, cut.result()


def test_a_spine_link_is_cut_in_mininet():
    need_mininet()
    # Slow links, so that the transfer outlasts the start of `ip` on a busy machine.
    bundle = Bundle.from_plan(crossing_ring("cells", "25Mbps", 1 << 20))
    jobs = make_jobs(bundle.plan, {}, 0)
    Emulation.prepare(bundle)
    outcome, sent = isolated(cut_while_running, bundle, jobs)
    assert 1 << 20 <= sent < 1.75 * (4 << 20) and outcome.retransmissions
    assert (outcome.errors, count_wrong(bundle.plan, jobs[0], outcome.outputs)) == ({}, 0)


def test_explain_shows_them_and_a_manager_keeps_them(tmp_path):
    (spec := tmp_path / "racks.epic").write_text(RACKS)
    assert "flowcells of up to 53 packets over 4 queue pairs" in epicc("explain", spec, "--mode", "host").stdout
    assert json.loads(epicc("explain", spec, "--json").stdout)["collectives"][0]["traffic"]["paths"] == 4
    assert (
        Managed.of(
            compile_text(RACKS.replace("host[*]", "host[0]").split("collective lowest")[0]), Terms()
        ).terms.traffic.paths
        == 4
    )


def test_a_plan_whose_flowcells_do_not_fit_its_window_is_refused(tmp_path):
    plan = compile_text(RACKS, mode="host").plan
    group = replace(plan.groups[0], traffic=replace(plan.groups[0].traffic, cell=1000))
    Bundle.from_plan(replace(plan, groups=(group,))).write(tmp_path / "bundle")
    with pytest.raises(InputError, match="flowcells"):
        Bundle.read(tmp_path / "bundle")


@pytest.mark.parametrize("scheme", flow_times.SCHEMES)
def test_a_lone_flow_of_the_benchmark_takes_the_wires_time(scheme, tmp_path):
    (tmp_path / "sizes").write_text("4096000 1\n")
    found = flow_times.measure(flow_times.fat_tree(scheme, 4), FlowSizes.read(tmp_path / "sizes"), 0.01, 1e-6)
    assert found.flows == 1 and found.mean == pytest.approx(1000 * 4182 * 8 / 100e3, rel=0.05)
