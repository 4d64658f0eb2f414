"""One random collective of a campaign: its algorithm, data and buffers, and the verdict on it."""

from __future__ import annotations

from dataclasses import replace
from random import Random

import numpy as np

from epic.ir.plan import Choice, CollectivePlan, GroupPlan, Plan
from epic.ir.printer import format_signature
from epic.ir.program import Collective
from epic.ir.topology import Topology
from epic.ir.types import Algorithm
from epic.labs.sim.simulator import Operation, Simulator
from epic.labs.workload.floats import from_real, to_real
from epic.labs.workload.jobs import Job, random_inputs
from epic.labs.workload.oracle import count_wrong
from epic.lower.lanes import choose_lanes, fixed_point_bound
from epic.lower.sizing import Infeasible
from epic.runtime.arrays import Array
from epic.tools.campaign.specs import random_collective

_MARGIN = 8  # Elements on both sides of each buffer, which nothing may write.


def random_job(chance: Random, plan: Plan, group: GroupPlan, topology: Topology) -> Job:
    """Sometimes a collective as the compiler planned it. Mostly any other that the group's layout can run."""
    ranks = len(group.hosts)
    if chance.random() < 0.15:
        planned = chance.choice([each for each in plan.collectives if each.spec.group == group.name])
        spec, choice = planned.spec, planned.choices[0]
    else:
        spec, choice = _any_collective(chance, group, topology)
    length = _length(chance, spec, choice, group)
    inputs = random_inputs(spec, (ranks, length), chance.getrandbits(32))
    if spec.dtype.is_float and length and chance.random() < 0.3:
        values = to_real(inputs, spec.dtype)
        for _ in range(chance.randint(1, 4)):
            odd = chance.choice((np.inf, -np.inf, np.nan, 0.0, 1e-6, 1e3))
            values[chance.randrange(ranks), chance.randrange(length)] = odd
        inputs = from_real(values, spec.dtype)
    return Job(CollectivePlan(replace(spec, length=length), (choice,)), inputs)


def _any_collective(chance: Random, group: GroupPlan, topology: Topology) -> tuple[Collective, Choice]:
    hybrids = Algorithm.HYBRID_RING, Algorithm.HYBRID_DOUBLING
    for _ in range(8 if group.trees and chance.random() < 0.8 else 0):
        spec = random_collective(chance, "any", group.name, len(group.hosts))
        fits_hybrid = spec.kind.can_be_hybrid and not (spec.rounds_floats and spec.dtype.is_narrow_float)
        if group.leaders.paths and not fits_hybrid:
            continue
        try:
            bits = choose_lanes(spec, group.trees, topology)
        except Infeasible:  # Another is drawn.
            continue
        algorithm = chance.choice(hybrids) if group.leaders.paths else Algorithm.TREE
        return spec, Choice(algorithm, None, bits, fixed_point_bound(group.trees, bits))
    spec = random_collective(chance, "any", group.name, len(group.hosts))
    return spec, Choice(chance.choice((Algorithm.RING, Algorithm.DOUBLING)))


def _length(chance: Random, spec: Collective, choice: Choice, group: GroupPlan) -> int:
    """Counted in packets: mostly a few, and now and then more than any window and its slots hold."""
    ranks = len(group.hosts)
    if not spec.kind.has_data or chance.random() < 0.03:
        return 0
    payload = min(tree.payload for tree in group.trees) if choice.algorithm.uses_switches else group.everyone.payload
    packets = chance.choices((1, 4, 12, 40, 300), (25, 35, 30, 9, 1))[0]
    length = chance.randint(1, max(1, packets * payload // spec.dtype.size))
    part = -(-length // ranks)
    return spec.kind.input_length(part, ranks) if spec.kind.scatters or spec.kind.gathers else length


class Trial:
    """A job whose ranks have queued their calls, each in place or not, and some late."""

    def __init__(self, chance: Random, simulator: Simulator, job: Job, longest_pause: float) -> None:
        self.job, call = job, job.call
        (ranks, length), output_length = job.inputs.shape, job.output_shape[1]
        # A row for each rank: a margin, the larger buffer, a margin, the smaller unless it is in place, a margin.
        larger, smaller = max(length, output_length), min(length, output_length)
        shape = ranks, (3 * _MARGIN + larger + smaller) * job.inputs.itemsize
        self._memory: Array = np.full(shape, 0xA5, np.uint8).view(job.inputs.dtype)
        self._outputs: list[slice] = []
        self._operations: list[Operation] = []
        for rank, row in enumerate(self._memory):
            in_place = _MARGIN + (rank * smaller if smaller < larger else 0)
            start = chance.choice((in_place, 2 * _MARGIN + larger))
            places = slice(_MARGIN, _MARGIN + larger), slice(start, start + smaller)
            source, target = places if length == larger else places[::-1]
            row[source] = job.inputs[rank]
            pause = longest_pause * chance.random() ** 4 if chance.random() < 0.3 else 0.0
            self._outputs.append(target)
            self._operations.append(simulator.call(job.spec.group, rank, call, row[source], row[target], pause))
        self._before = self._memory.copy()

    def __str__(self) -> str:
        return f"{format_signature(self.job.spec)}, by {self.job.choice.algorithm}"

    def fault(self, plan: Plan, may_fall_back: bool) -> str:
        """What went wrong, once the simulator has run."""
        spec, operations = self.job.spec, self._operations
        for rank, operation in enumerate(operations):
            if operation.error:
                return f"rank {rank}: {operation.error}"
        outputs = np.stack([row[place] for row, place in zip(self._memory, self._outputs, strict=True)])
        wrong = count_wrong(plan, self.job, outputs)
        if wrong and may_fall_back:
            # The hosts round floats otherwise than fixed point does.
            wrong = count_wrong(plan, Job(CollectivePlan(spec, (Choice(Algorithm.RING),)), self.job.inputs), outputs)
        if wrong:
            return f"{wrong} elements are wrong"
        for rank, place in enumerate(self._outputs):
            if not spec.kind.ends_at_root or rank == spec.root:
                self._before[rank, place] = outputs[rank]
        if self._before.tobytes() != self._memory.tobytes():
            return "memory outside the output was written"
        if not spec.kind.has_data and min(each.finished for each in operations) < max(
            each.started for each in operations
        ):
            return "a rank left the barrier before all had entered"
        return ""
