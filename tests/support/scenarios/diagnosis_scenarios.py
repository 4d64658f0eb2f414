"""Seeded jobs with faults in them, and what a right diagnosis of each says. Nothing here looks at the records."""

from __future__ import annotations

import random
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from epic.compiler import plan_source
from epic.emit.bundle import Bundle
from epic.ir.host import Call
from epic.ir.types import Algorithm, DType, Kind, Operator
from epic.lower.timing import both_ways
from epic.runtime.arrays import Array
from epic.support.source import Source
from epic.tools.diagnose.findings import Diagnosis, Verdict

STEPS, WORLD = 14, "world"
MODES = ("translated", "augmented", "terminated", "host")
SINGLES = ("skip", "absent", "other call", "stop", "compute", "cut", "lossy", "slow link")
PAIRS = (
    *(("compute", "slow link"), ("compute", "lossy"), ("compute", "compute"), ("lossy", "lossy")),
    *(("stop", "stop"), ("cut", "cut"), ("other call", "other call"), ("absent", "cut"), ("compute", "absent")),
)
SUBTLE = ("slow from the start", "two slow links", "most ranks compute")
"""A fifth of the faulty draws. Neither a rank's own past, nor the worst link, nor the median rank gives them away."""
TOFINO_MODES = {"translated": "tofino", "augmented": "tofino2", "host": "tofino"}
SLOWING = {"compute", "lossy", "slow link"}
_SIZES = {4: 18, 8: 36, 12: 16, 16: 16, 32: 8, 64: 3, 128: 1.5, 256: 1.5}
Hop = tuple[str, str]


class Layout(NamedTuple):
    ranks: int
    racks: int
    """1 is a single switch. Otherwise each rack has a leaf, under two spines, and may have a communicator."""
    has_subgroups: bool
    mode: str
    rate: float
    on_tofinos: bool = False

    def group_of(self, rank: int, is_local: bool) -> tuple[str, int]:
        rack, place = divmod(rank, self.ranks // self.racks)
        return (f"rack{rack}", place) if is_local else (WORLD, rank)


class Planned(NamedTuple):
    is_local: bool
    call: Call
    gap: float
    """Before it, in units of the time that a step's calls take."""


@dataclass(frozen=True)
class Fault:
    kind: str
    rank: int
    step: int
    place: float
    """From 0 to 1. It picks the call, the moment or the link."""
    severity: float
    """From 0 to 1."""

    @property
    def loss(self) -> float:
        return 1.0 if self.kind == "cut" else 0.03 + 0.17 * self.severity

    @property
    def rate_divisor(self) -> float:
        return 8 + 32 * self.severity


@dataclass
class Truth:
    culprits: dict[int, Verdict] = field(default_factory=dict)
    links: dict[frozenset[str], Verdict] = field(default_factory=dict)
    slowdown: float = 1.0
    """Of the steps after the fault, by the ranks' own stopwatches."""
    step_seconds: float = 0.0
    unit: float = 0.0
    """What the calls of a step take without a fault."""

    def add_link(self, fault: Fault, hop: Hop) -> None:
        verdict = self.links[frozenset(hop)] = Verdict.HARDWARE if fault.kind == "cut" else Verdict.COMMUNICATION
        self.culprits |= {int(node[1:]): verdict for node in hop if node.startswith("h")}

    @property
    def verdict(self) -> Verdict:
        found = {*self.culprits.values(), *self.links.values()}
        if found == {Verdict.COMPUTATION, Verdict.COMMUNICATION}:
            return Verdict.MIXED
        return min(found, key=lambda verdict: verdict.code, default=Verdict.HEALTHY)

    def is_told_by(self, diagnosis: Diagnosis) -> bool:
        """Every culprit under its own class, and nobody else. A host's link may be named by its rank alone."""
        culprits = {(rank, each.verdict) for each in diagnosis.findings for rank in each.ranks}
        links = {(frozenset(link), each.verdict) for each in diagnosis.findings for link in each.links}
        trunks = {item for item in self.links.items() if not any(node.startswith("h") for node in item[0])}
        return (diagnosis.verdict, culprits) == (self.verdict, set(self.culprits.items())) and (
            trunks <= links <= set(self.links.items())
        )


@dataclass(frozen=True)
class Scenario:
    seed: int
    layout: Layout
    step: tuple[Planned, ...]
    faults: tuple[Fault, ...]
    background_loss: float
    times_out: bool
    """Else the records are read while the ranks still wait."""
    host_pace: float = 1.0
    """If it is over 1, every host moves packets about so many times slower than its link, give or take a quarter."""

    @property
    def name(self) -> str:
        """Of its faults."""
        kinds = [fault.kind for fault in self.faults]
        if len(kinds) == 1:
            return kinds[0] if self.faults[0].step else "slow from the start"
        if len(kinds) == 2:
            return "two slow links" if set(kinds) == {"slow link"} else "two at once"
        return "most ranks compute" if kinds else "healthy"

    def script(self, rank: int) -> list[list[Planned]]:
        """The rank's calls, step by step. Every rank jitters, and may have one or two long pauses."""
        dice, length = random.Random(f"{self.seed} {rank}"), 1 + sum(each.gap for each in self.step)
        steps = [[each._replace(gap=each.gap * dice.uniform(0.75, 1.25)) for each in self.step] for _ in range(STEPS)]
        for step in [step for step in steps if dice.random() < 0.15 / self.layout.ranks][:2]:
            step[0] = step[0]._replace(gap=step[0].gap + dice.uniform(1, 8) * length)
        for fault in (fault for fault in self.faults if fault.rank == rank):
            index = int(fault.place * len(self.step))
            if fault.kind == "compute":
                for step in steps[fault.step :]:
                    step[index] = step[index]._replace(gap=step[index].gap + (1.3 + 4 * fault.severity) * length)
            elif fault.kind == "skip":
                del steps[fault.step][index]
            elif fault.kind == "absent":
                steps = [*steps[: fault.step], steps[fault.step][:index]]
            elif fault.kind == "other call":
                call = steps[fault.step][index].call
                other = replace(call, count=call.count * 2) if fault.severity < 0.5 and call.count else _OTHER
                steps[fault.step][index] = steps[fault.step][index]._replace(
                    call=replace(other, algorithm=call.algorithm)
                )
        return steps

    def scripted_truth(self) -> Truth:
        """Of the faults that lie in the scripts. The lab adds those that it causes."""
        truth = Truth()
        kinds = {"compute": Verdict.COMPUTATION, "absent": Verdict.NOT_ENTERED, "other call": Verdict.INCONSISTENT}
        for fault in self.faults:
            if fault.kind in kinds:
                truth.culprits[fault.rank] = kinds[fault.kind]
            elif fault.kind == "skip":
                # Where it first parts from the others, it is in their communicator with another call, or elsewhere.
                own = [each[:2] for step in self.script(fault.rank) for each in step]
                theirs = [each[:2] for each in self.step] * STEPS
                a, b = next(((a, b) for a, b in zip(own, theirs, strict=False) if a != b), ((0,), (1,)))
                truth.culprits[fault.rank] = Verdict.INCONSISTENT if a[0] == b[0] else Verdict.NOT_ENTERED
        return truth

    def hop(self, fault: Fault, trunks: list[Hop]) -> Hop:
        """One direction of the rank's link, or of one between switches that carries data."""
        if trunks and fault.place < 0.3 and all(each.kind != "absent" for each in self.faults):
            return trunks[fault.rank % len(trunks)]
        ends = f"h{fault.rank}", f"leaf{fault.rank * self.layout.racks // self.layout.ranks}"
        return ends if round(fault.place * 1000) % 2 else ends[::-1]

    def buffers(self) -> tuple[Array, Array]:
        """Large enough for any call. Results are not looked at here."""
        longest = 2 * max(
            each.call.count * self.layout.ranks ** (each.call.kind is Kind.ALLGATHER) for each in self.step
        )
        return np.ones(longest + _OTHER.count, np.int32), np.empty(longest + _OTHER.count, np.int32)


_OTHER = Call(Kind.ALLREDUCE, DType.INT32, Operator.MAX, 0, Algorithm.TREE, 0, 768)


def draw(seed: int, is_faulty: bool, is_emulated: bool = False, on_tofinos: bool = False) -> Scenario:
    dice = random.Random(f"{seed} {is_faulty} {is_emulated}")
    ranks = 8 if is_emulated else dice.choices(list(_SIZES), list(_SIZES.values()))[0]
    racks = dice.choice([each for each in (1, 2, 3, 4, 8, 16) if ranks % each == 0 and 4 <= ranks // each <= 32])
    mode = dice.choice((*MODES, "host"))
    mode = "translated" if on_tofinos and mode not in TOFINO_MODES else mode
    rate = 200e6 if is_emulated else dice.choice((10e9, 25e9, 100e9))
    layout = Layout(ranks, racks, racks > 1 and dice.random() < 0.5, mode, rate, on_tofinos)

    def planned(kind: Kind, count: int, is_local: bool, gap: float, on_hosts: Algorithm) -> Planned:
        count = count // ranks * ranks if kind.splits_input else count
        count = {Kind.BARRIER: 0, Kind.ALLGATHER: count // ranks + 1}.get(kind, count)
        algorithm = Algorithm.RING if kind.transposes else on_hosts if mode == "host" else Algorithm.TREE
        return Planned(is_local, Call(kind, DType.INT32, Operator.SUM, 0, algorithm, 0, count), gap)

    large = dice.randrange(32 << 10, 128 << 10 if ranks <= 32 and not is_emulated else 64 << 10)
    large //= 4 if on_tofinos and mode != "host" else 1  # As many packets, of a quarter of the size.
    step = [planned(Kind.ALLREDUCE, large, False, dice.uniform(0.3, 2), Algorithm.RING)]
    for _ in range(dice.randrange(3) + layout.has_subgroups):
        collective, count = dice.choice(list(Kind)), int(2 ** dice.uniform(8, 14))
        collective = Kind.BARRIER if collective.transposes and ranks > 32 else collective  # It would take long.
        on_hosts = dice.choice((Algorithm.RING, Algorithm.DOUBLING)) if ranks <= 32 else Algorithm.DOUBLING
        is_local = layout.has_subgroups and (len(step) == 1 or dice.random() < 0.3)
        step.append(
            planned(collective, count // (1 if ranks <= 32 else 8) + ranks, is_local, dice.uniform(0, 0.3), on_hosts)
        )
    dice.shuffle(step)

    kinds: tuple[str, ...] = (
        () if not is_faulty else dice.choice(PAIRS) if dice.random() < 0.25 and ranks > 4 else (dice.choice(SINGLES),)
    )
    subtle = dice.choice(SUBTLE) if is_faulty and dice.random() < 0.2 else ""
    kinds = {"slow from the start": ("slow link",), "two slow links": ("slow link",) * 2}.get(subtle, kinds)
    onset, place, faults = 0 if subtle == "slow from the start" else dice.randrange(4, 7), dice.random(), []
    # Two that disagree are in different racks or a large one, so that a majority remains.
    culprits = dice.sample(range(ranks), len(kinds))
    while len(culprits) == 2 and layout.has_subgroups and len({layout.group_of(r, True)[0] for r in culprits}) == 1:
        culprits = dice.sample(range(ranks), 2)
    for kind, rank in zip(kinds, culprits, strict=True):
        at = STEPS - 2 if kinds == ("compute", "absent") and kind == "absent" else onset
        faults.append(Fault(kind, rank, at, place if kind in ("other call", "stop") else dice.random(), dice.random()))
    if subtle == "most ranks compute":
        most = dice.sample(range(ranks), dice.randrange(ranks // 2 + 1, ranks))
        faults = [replace(faults[0], kind="compute", rank=rank) for rank in most]
    background = 1e-6 if is_emulated else dice.choice((0, 0, 1e-4))
    times_out = ranks <= 32 and dice.random() < 0.5
    host_pace = dice.uniform(2, 20) if not is_faulty and not is_emulated and dice.random() < 0.2 else 1.0
    return Scenario(seed, layout, tuple(step), tuple(faults), background, times_out, host_pace)


@lru_cache(maxsize=32)
def bundle_for(layout: Layout) -> Bundle:
    size = layout.ranks // layout.racks
    racks = [f"h[{rack * size}:{(rack + 1) * size}]" for rack in range(layout.racks)]
    lines = [f"fabric f {{ switch leaf[{layout.racks}] host h[{layout.ranks}]"]
    lines += (f"link {hosts} -- leaf[{rack}]" for rack, hosts in enumerate(racks))
    lines += ["switch spine[2] link leaf[*] -- spine[*]"] * (layout.racks > 1) + ["}"]
    groups = {WORLD: "h[*]"} | {f"rack{rack}": hosts for rack, hosts in enumerate(racks) if layout.has_subgroups}
    for name, hosts in groups.items():
        lines += (f"group {name} = {hosts}", f"collective on_{name} = allreduce(sum) of int32[1Mi] over {name}")
    target = "engine" if layout.mode == "terminated" else "bmv2"
    target = TOFINO_MODES[layout.mode] if layout.on_tofinos else target
    source = Source("scenario.epic", "\n".join(lines))
    return Bundle.from_plan(plan_source(source, target=target, mode=layout.mode, rate=layout.rate))


def trunks_in_use(bundle: Bundle) -> list[Hop]:
    """The directions of links between switches that carry the large allreduce's data."""
    world = bundle.plan.group(WORLD)
    paths = both_ways(world.trees[0]) if world.trees else world.everyone.paths
    return sorted({hop for path in paths for hop in pairwise(path) if not any(node.startswith("h") for node in hop)})
