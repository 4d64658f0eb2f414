"""What one seed of a campaign does."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from random import Random

from epic.emit.bundle import Bundle
from epic.ir import wire
from epic.ir.plan import GroupPlan
from epic.ir.topology import Topology
from epic.ir.types import Algorithm, Mode
from epic.labs.settings import Faults, Marking, Nic, Settings
from epic.labs.sim.nics import with_nics
from epic.labs.sim.simulator import Simulator
from epic.targets.registry import target_of
from epic.tools.campaign.calls import Trial, random_job
from epic.tools.campaign.links import spare_links
from epic.tools.campaign.specs import random_scenario

SEEDS_PER_SCENARIO = 50  # Compiling takes as long as many runs.


class Bench:
    """The compiled scenario that a block of seeds shares. Nothing else passes from one seed to the next."""

    def __init__(self, block: int, kinds: Sequence[str], edit: Callable[[Bundle], Bundle] | None = None) -> None:
        self.scenario = random_scenario(Random(f"scenario {block}"), kinds)
        chance, hosts = Random(f"nics {block}"), self.scenario.plan.fabric.hosts
        self._nic_hosts = chance.sample(hosts, chance.randint(1, len(hosts))) if chance.random() < 0.3 else []
        bundle = Bundle.from_plan(with_nics(self.scenario.plan, self._nic_hosts))
        self._simulator = Simulator(edit(bundle) if edit else bundle)
        self._topology = Topology(bundle.plan.fabric)
        modes = [each for group in bundle.plan.groups for tree in group.trees for each in tree.modes.items()]
        self._checks_icrcs = all(target_of(self._topology.devices[switch]).checks_icrc for switch, _ in modes)
        self._stateful = sorted({switch for switch, mode in modes if mode is not Mode.TERMINATED})
        self._spare_links = spare_links(self._topology)
        self.wiped: list[str] = []
        self.cut: list[tuple[str, str]] = []
        """Directions of a link."""
        self.settings = Settings()
        self.trials: list[Trial] = []

    def run(self, seed: int, tally: Counter[str], pcap: Path | None = None) -> str:
        """Returns what went wrong, if anything did.

        A run that times out at the limit on MSNs in docs/reference/verbs.md is counted, and must pass without it.
        """
        fault = self._run(seed, tally, pcap, heeds_msns=True)
        if "timed out" in fault and self._has_met_the_limit_on_msns():
            tally["runs that time out at the limit on MSNs, and are repeated"] += 1
            return self._run(seed, Counter(), pcap, heeds_msns=False)
        return fault

    def _has_met_the_limit_on_msns(self) -> bool:
        counters = [
            self._simulator.nic_counters(group.name, rank)
            for group in self.scenario.plan.groups
            for rank in range(len(group.hosts))
        ]
        has_reconnected = any(each.reconnections for each in counters)
        return not self.cut and has_reconnected and any(each.false_msns for each in counters)

    def _run(self, seed: int, tally: Counter[str], pcap: Path | None, heeds_msns: bool) -> str:
        """All groups run at once, and each rank's calls back to back."""
        chance, plan, simulator = Random(f"run {seed}"), self.scenario.plan, self._simulator
        buffer = chance.choice((Settings.buffer, Settings.buffer, Settings.buffer, 8192))
        # Ranks may fall back only if a switch fails. Otherwise that would hide a hang.
        self.wiped = chance.sample(self._stateful, 1) if self._stateful and chance.random() < 0.05 else []
        # These have numbers of their own, so that they change nothing else that a seed draws.
        hardware = Random(f"hardware {seed}")
        self.cut = _cut(hardware, self._spare_links)
        nics = {host: _nic(hardware, heeds_msns and not self.cut) for host in self._nic_hosts}
        may_fall_back = bool(self.wiped or self.cut)
        # Falling back takes a word from every rank, and they ask only every 2 s, over the same bad links.
        timeout, fallback = (60.0, 0.1) if may_fall_back else (30.0, 0.0)
        self.settings = Settings(
            _faults(chance, self._checks_icrcs),
            pcap,
            timeout,
            buffer=buffer,
            fallback=fallback,
            marking=chance.choice((Marking(), Marking(), Marking(0, 4096, 0.5))),
            pfc=chance.choice((0, 0, 0, 4096)),
            reproducible=hardware.random() < 0.3,
            nics=nics,
            min_retransmit=hardware.choice((0.0, 0.0, 1e-6, 1e-3)),
        )
        simulator.restart(self.settings)
        # From less than a round trip to long enough that the others ask on the side channel.
        longest_pause = chance.choices((0, 1e-5, 1e-3, 2.0), (30, 40, 27, 3))[0]
        self.trials = [
            Trial(chance, simulator, random_job(chance, plan, group, self._topology), longest_pause)
            for group in plan.groups
            for _ in range(chance.randint(1, 4 if len(plan.groups) == 1 else 2))
        ]
        for switch in self.wiped:
            simulator.run_events(chance.randrange(1 << chance.randrange(6, 12)))
            simulator.wipe(switch)
        if self.cut:
            simulator.run_events(hardware.randrange(1 << hardware.randrange(1, 12)))
        for direction in self.cut:
            simulator.set_loss(*direction, 1)
        simulator.run()
        self._count(tally)
        may_use_ring = may_fall_back and not self.settings.reproducible
        return next((f"{trial}: {fault}" for trial in self.trials if (fault := trial.fault(plan, may_use_ring))), "")

    def _count(self, tally: Counter[str]) -> None:
        """Evidence of what the campaign reached."""
        plan = self.scenario.plan
        tally.update(("runs", f"runs compiled as {self.scenario.compiled_as}"))
        tally["runs in which a switch loses its state"] += len(self.wiped)
        tally["runs in which a link is cut"] += bool(self.cut)
        tally["runs with NICs"] += bool(self._nic_hosts)
        tally["runs with NICs in which a link is cut"] += bool(self._nic_hosts and self.cut)
        nodes = [node for group in plan.groups for tree in group.trees for node in tree.aggregators]
        tally["runs with a tree across pipes"] += any(node.pipe_children for node in nodes)
        tally["runs with loopback ports"] += any(switch.loopback for switch in plan.fabric.switches)
        tally["runs with several groups"] += len(plan.groups) > 1
        tally["frames dropped by full buffers"] += self._simulator.queues.overflows
        tally["pause frames"] += self._simulator.queues.pauses
        for group in plan.groups:
            for rank in range(len(group.hosts)):
                counters = self._simulator.counters(group.name, rank)
                tally["frames sent by hosts"] += counters.packets_sent
                tally["frames resent by hosts"] += counters.retransmissions
                tally["bad ICRCs seen by hosts"] += counters.bad_icrcs
                tally["rate cuts"] += counters.rate_cuts
                tally["queue pairs connected again"] += self._simulator.nic_counters(group.name, rank).reconnections
        for job in (trial.job for trial in self.trials):
            tally.update(("calls", f"calls by {job.choice.algorithm}"))
            if job.choice.algorithm is not Algorithm.TREE:
                tally["calls with flowcells"] += bool(plan.group(job.spec.group).traffic.cell)
            if job.choice.algorithm.uses_switches:
                tally.update(set(self._features(plan.group(job.spec.group))))
                tally["calls in fixed point"] += bool(job.choice.lane_bits)
                tally["calls with a scale for each run"] += job.choice.as_ring and not job.scales_each_element
                tally["calls with an allgather beside them"] += job.gather is not None

    def _features(self, group: GroupPlan) -> Iterator[str]:
        if group.first_psn > wire.PSN_MODULUS * 3 // 4:
            yield "calls on trees that start near the PSN wrap"
        for tree in group.trees:
            modes = tree.modes
            yield from (f"calls on {self._topology.devices[name].kind} in {mode} mode" for name, mode in modes.items())
            nested = (edge for edge in tree.edges if edge.child in modes)
            yield from (f"calls with {modes[edge.child]} below {modes[edge.parent]}" for edge in nested)


def _cut(chance: Random, links: Sequence[tuple[str, str]]) -> list[tuple[str, str]]:
    if not links or chance.random() > 0.3:
        return []
    ends = chance.choice(links)
    return chance.choice(([ends, ends[::-1]], [ends, ends[::-1]], [ends], [ends[::-1]]))


def _nic(chance: Random, completes_by_msn: bool) -> Nic:
    """Connecting again restarts a NIC's MSNs at one end, which two NICs that complete by them may never get over."""
    timeout = chance.choice((1e-3, 0.017, 0.268))
    return Nic(chance.choice((0, 1, 1, 2, 3, 7, 16)), timeout, completes_by_msn)


def _faults(chance: Random, may_corrupt: bool) -> Faults:
    def sometimes(*chances: float) -> float:
        return chance.choice(chances) if chance.random() < 0.6 else 0.0

    return Faults(
        loss=sometimes(0.002, 0.01, 0.03, 0.08),
        reorder=sometimes(0.01, 0.05, 0.2),
        duplicate=sometimes(0.01, 0.05, 0.2),
        seed=chance.getrandbits(64),
        corrupt=sometimes(0.002, 0.02) * may_corrupt,
        burst=sometimes(0.001, 0.005),
        late=sometimes(0.01, 0.1),
    )
