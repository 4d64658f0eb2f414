"""Plays a scenario in the simulator or in Mininet. Each leaves records in a directory, and returns the truth."""

from __future__ import annotations

import os
import random
import signal
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import pairwise
from multiprocessing.sharedctypes import RawArray
from pathlib import Path
from typing import Any

from epic.control.telemetry.poller import PERIOD_SECONDS
from epic.labs.lab import lab_named
from epic.labs.mininet.bmv2 import Bmv2Lab
from epic.labs.mininet.emulation import Emulation
from epic.labs.mininet.isolation import isolated
from epic.labs.mininet.lab import MininetLab
from epic.labs.mininet.network import Network
from epic.labs.mininet.processes import START_SECONDS, Remote
from epic.labs.settings import Faults, Settings
from epic.labs.sim.recorded import RecordedSimulator
from epic.labs.sim.simulator import Operation
from epic.runtime.arrays import address_of
from epic.support.errors import CollectiveError
from epic.tools.diagnose.findings import Verdict
from tests.support.scenarios.diagnosis_scenarios import (
    STEPS,
    Fault,
    Planned,
    Scenario,
    Truth,
    bundle_for,
    trunks_in_use,
)

_TIMEOUT, _LONG_TIMEOUT, _WAIT = 3.0, 30.0, 7.0
_EMULATED_UNIT = 0.03
_LINK_FAULTS = ("cut", "lossy", "slow link")


def _settings(scenario: Scenario) -> Settings:
    timeout = _TIMEOUT if scenario.times_out else _LONG_TIMEOUT
    return Settings(Faults(loss=scenario.background_loss, seed=scenario.seed), timeout=timeout)


def _damage(scenario: Scenario, fault: Fault, lab: RecordedSimulator | Network, truth: Truth) -> None:
    hop = scenario.hop(fault, trunks_in_use(bundle_for(scenario.layout)))
    if fault.kind == "slow link":
        lab.set_rate(*hop, scenario.layout.rate / fault.rate_divisor)
    else:
        lab.set_loss(*hop, fault.loss)
    truth.add_link(fault, hop)


def _damage_at_start(scenario: Scenario, lab: RecordedSimulator | Network, truth: Truth) -> None:
    for fault in (fault for fault in scenario.faults if not fault.step):
        _damage(scenario, fault, lab, truth)
    if scenario.host_pace > 1:
        dice, layout = random.Random(scenario.seed), scenario.layout
        for rank in range(layout.ranks):
            ends = f"h{rank}", f"leaf{rank * layout.racks // layout.ranks}"
            for hop in (ends, ends[::-1]):
                lab.set_rate(*hop, layout.rate / scenario.host_pace / dice.uniform(0.75, 1.25))


def _struck_later(scenario: Scenario) -> list[Fault]:
    return [fault for fault in scenario.faults if fault.step and fault.kind in (*_LINK_FAULTS, "stop")]


def _moment(scenario: Scenario, unit: float) -> float:
    """When the lab strikes, after the counter poller of the steps has finished the last one before the fault."""
    if scenario.faults[0].kind == "absent":  # An earlier cut would keep the job from getting that far.
        return 0.1
    return scenario.faults[-1].severity * unit * (1 + sum(each.gap for each in scenario.step))


def _time_steps(scenario: Scenario, ends: Sequence[float], truth: Truth, twin: Truth | None) -> None:
    """A job that is slow from the start is held to a `twin` that has no fault."""
    onset = min((fault.step for fault in scenario.faults), default=0)
    steps = [b - a for a, b in pairwise(ends) if b > a]
    if steps[onset:]:
        truth.step_seconds = statistics.median(steps[onset:])
    if steps[onset:] and scenario.faults:
        truth.slowdown = truth.step_seconds / (
            twin.step_seconds if twin else statistics.median(steps[: max(1, onset - 1)])
        )


def _twin(scenario: Scenario, play: Callable[[Scenario, Path], Truth]) -> Truth | None:
    if all(fault.step for fault in scenario.faults):
        return None
    with tempfile.TemporaryDirectory(prefix="epicc-") as scratch:
        return play(replace(scenario, faults=()), Path(scratch))


def _innocent(scenario: Scenario) -> int:
    return min(set(range(scenario.layout.ranks)) - {fault.rank for fault in scenario.faults})


def simulate(scenario: Scenario, directory: Path) -> Truth:
    layout, truth, twin = scenario.layout, scenario.scripted_truth(), _twin(scenario, simulate)
    simulator, buffers = RecordedSimulator(bundle_for(layout), _settings(scenario), directory), scenario.buffers()
    scripts = [scenario.script(rank) for rank in range(layout.ranks)]
    calls: list[list[Operation]] = [[] for _ in scripts]

    def enqueue(rank: int, step: list[Planned], unit: float) -> None:
        for each in step:
            log, after = layout.group_of(rank, each.is_local), calls[rank][-1] if calls[rank] else None
            calls[rank].append(simulator.call(*log, each.call, *buffers, each.gap * unit, after))

    _damage_at_start(scenario, simulator, truth)
    for rank, script in enumerate(scripts):
        enqueue(rank, script[0], 0)
    simulator.run()
    if errors := [each.error for own in calls for each in own if each.error]:
        raise CollectiveError(f"the first step, which has no hang, failed: {errors[0]}")
    unit = truth.unit = twin.unit if twin else simulator.now
    for rank, script in enumerate(scripts):
        for step in script[1:]:
            enqueue(rank, step, unit)

    ends = calls[_innocent(scenario)][len(scenario.step) - 1 :: len(scenario.step)]
    waiting = _struck_later(scenario)
    steps, moved, latest_step = 0, simulator.now, 0.0
    while not all(each[-1].is_done for each in calls) and simulator.now - moved < _WAIT:
        # A few samples a step, as a real counter poller takes of a real job; in a hang, ever fewer.
        simulator.advance(min(max(0.77 * unit, latest_step / 7.3, (simulator.now - moved) / 6), 2 * PERIOD_SECONDS))
        if steps != (steps := sum(each.is_done for each in ends)):
            moved, latest_step = simulator.now, simulator.now - moved
        if waiting and steps >= waiting[0].step:
            simulator.advance(_moment(scenario, unit))
            for fault in waiting:
                if fault.kind != "stop":
                    _damage(scenario, fault, simulator, truth)
                    continue
                simulator.stop(f"h{fault.rank}")
                is_inside = any(not each.is_done and 0 < each.started <= simulator.now for each in calls[fault.rank])
                truth.culprits[fault.rank] = Verdict.HARDWARE if is_inside else Verdict.NOT_ENTERED
            waiting = []
        simulator.poller.sample(simulator.now)
    simulator.close()
    _time_steps(scenario, [each.finished for each in ends if each.is_done and each.started], truth, twin)
    return truth


class _Process:
    """Tells the lab through shared memory whether it is in a call, and when each step ended."""

    def __init__(self, emulation: Emulation, scenario: Scenario, rank: int, shared: Any) -> None:
        self._script, self._buffers, self._shared = scenario.script(rank), scenario.buffers(), shared
        kinds = {each.is_local for each in scenario.step}
        self._comms = {is_local: emulation.open_comm(*scenario.layout.group_of(rank, is_local)) for is_local in kinds}

    def play(self) -> None:
        with suppress(CollectiveError):
            for number, step in enumerate(self._script):
                for each in step:
                    time.sleep(each.gap * _EMULATED_UNIT)
                    self._shared[STEPS] = 1
                    self._comms[each.is_local].execute(each.call, *map(address_of, self._buffers))
                    self._shared[STEPS] = 0
                self._shared[number] = time.monotonic()


def emulate(scenario: Scenario, directory: Path, on: str = "mininet") -> Truth:
    lab = lab_named(on)
    assert isinstance(lab, MininetLab)
    lab.emulation.prepare(bundle_for(scenario.layout))
    return isolated(_in_mininet, scenario, directory, lab, _twin(scenario, partial(emulate, on=on)))


def _in_mininet(scenario: Scenario, directory: Path, lab: MininetLab, twin: Truth | None) -> Truth:
    emulation, truth = lab.emulation(bundle_for(scenario.layout), _settings(scenario)), scenario.scripted_truth()
    poller, network = emulation.record(directory), emulation.network
    shared = [RawArray("d", STEPS + 1) for _ in range(scenario.layout.ranks)]
    ranks = [
        Remote.fork(f"rank {rank}", network.pid(f"h{rank}"), partial(_Process, emulation, scenario, rank, own))
        for rank, own in enumerate(shared)
    ]
    emulation.gather(ranks, START_SECONDS)
    ends, steps, moved = shared[_innocent(scenario)], 0, time.monotonic()
    waiting = _struck_later(scenario)
    _damage_at_start(scenario, network, truth)
    with poller.running():
        for rank in ranks:
            rank.ask(_Process.play)
        wait = _WAIT * (3 if isinstance(lab, Bmv2Lab) else 1)
        while not all(rank.connection.poll() for rank in ranks) and time.monotonic() - moved < wait:
            time.sleep(0.01)
            if steps != (steps := sum(map(bool, ends[:STEPS]))):
                moved = time.monotonic()
            if waiting and steps >= waiting[0].step:
                time.sleep(_moment(scenario, _EMULATED_UNIT) * (10 if scenario.faults[0].kind == "absent" else 1))
                for fault in waiting:
                    if fault.kind != "stop":
                        _damage(scenario, fault, network, truth)
                        continue
                    os.kill(ranks[fault.rank].pid, signal.SIGSTOP)
                    os.waitpid(ranks[fault.rank].pid, os.WUNTRACED)
                    truth.culprits[fault.rank] = Verdict.HARDWARE if shared[fault.rank][STEPS] else Verdict.NOT_ENTERED
                waiting = []
    _time_steps(scenario, list(filter(None, ends[:STEPS])), truth, twin)
    return truth
