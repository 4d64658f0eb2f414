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
from epic.labs.settings import Faults, Marking, Settings
from epic.labs.sim.simulator import Simulator
from epic.targets.registry import target_of
from epic.tools.campaign.calls import Trial, random_job
from epic.tools.campaign.specs import random_scenario

SEEDS_PER_SCENARIO = 50  # Compiling takes as long as many runs.


class Bench:
    """The compiled scenario that a block of seeds shares. Nothing else passes from one seed to the next."""

    def __init__(self, block: int, kinds: Sequence[str], edit: Callable[[Bundle], Bundle] | None = None) -> None:
        self.scenario = random_scenario(Random(f"scenario {block}"), kinds)
        bundle = Bundle.from_plan(self.scenario.plan)
        self._simulator = Simulator(edit(bundle) if edit else bundle)
        self._topology = Topology(bundle.plan.fabric)
        modes = [each for group in bundle.plan.groups for tree in group.trees for each in tree.modes.items()]
        self._checks_icrcs = all(target_of(self._topology.switches[switch]).checks_icrc for switch, _ in modes)
        self._stateful = sorted({switch for switch, mode in modes if mode is not Mode.TERMINATED})
        self.wiped: list[str] = []
        self.settings = Settings()
        self.trials: list[Trial] = []

    def run(self, seed: int, tally: Counter[str], pcap: Path | None = None) -> str:
        """Returns what went wrong, if anything did. All groups run at once, and each rank's calls back to back."""
        chance, plan, simulator = Random(f"run {seed}"), self.scenario.plan, self._simulator
        buffer = chance.choice((Settings.buffer, Settings.buffer, Settings.buffer, 8192))
        # Ranks may fall back only if a switch fails. Otherwise that would hide a hang.
        self.wiped = chance.sample(self._stateful, 1) if self._stateful and chance.random() < 0.05 else []
        # Falling back takes a word from every rank, and they ask only every 2 s, over the same bad links.
        timeout, fallback = (60.0, 0.1) if self.wiped else (30.0, 0.0)
        self.settings = Settings(
            _faults(chance, self._checks_icrcs),
            pcap,
            timeout,
            buffer=buffer,
            fallback=fallback,
            marking=chance.choice((Marking(), Marking(), Marking(0, 4096, 0.5))),
            pfc=chance.choice((0, 0, 0, 4096)),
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
        simulator.run()
        self._count(tally)
        return next(
            (f"{trial}: {fault}" for trial in self.trials if (fault := trial.fault(plan, bool(self.wiped)))), ""
        )

    def _count(self, tally: Counter[str]) -> None:
        """Evidence of what the campaign reached."""
        plan = self.scenario.plan
        tally.update(("runs", f"runs compiled as {self.scenario.compiled_as}"))
        tally["runs in which a switch loses its state"] += len(self.wiped)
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
            yield from (f"calls on {self._topology.switches[name].kind} in {mode} mode" for name, mode in modes.items())
            nested = (edge for edge in tree.edges if edge.child in modes)
            yield from (f"calls with {modes[edge.child]} below {modes[edge.parent]}" for edge in nested)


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
