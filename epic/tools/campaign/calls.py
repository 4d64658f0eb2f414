"""One random collective of a campaign: its algorithm, data and buffers, and the verdict on it."""

from __future__ import annotations

from dataclasses import replace
from random import Random

import numpy as np

from epic.ir.plan import Choice, CollectivePlan, Exchange, GroupPlan, Plan
from epic.ir.printer import format_signature
from epic.ir.program import RING, Collective, Tolerance
from epic.ir.topology import Topology
from epic.ir.types import Algorithm, DType, Kind, Operator
from epic.labs.sim.simulator import Operation, Simulator
from epic.labs.workload.floats import from_real, to_real
from epic.labs.workload.jobs import Job, random_inputs
from epic.labs.workload.oracle import count_wrong
from epic.lower.lanes import choose_lanes
from epic.lower.sizing import Infeasible
from epic.runtime.arrays import Array, address_of
from epic.tools.campaign.specs import random_collective

_MARGIN = 8  # Elements on both sides of each buffer, which nothing may write.


def random_job(chance: Random, plan: Plan, group: GroupPlan, topology: Topology) -> Job:
    """Sometimes a collective as the compiler planned it. Mostly any other that the group's layout can run."""
    if group.trees and group.trees[0].exchanges and chance.random() < 0.5:
        return _random_exchange(chance, group, topology)
    if chance.random() < 0.15:
        planned = chance.choice([each for each in plan.collectives if each.spec.group == group.name])
        return _with_data(chance, planned.spec, planned.choices[0], group)
    return _with_data(chance, *_any_collective(chance, group, topology), group)


def _random_exchange(chance: Random, group: GroupPlan, topology: Topology) -> Job:
    dtypes = [each for each in DType if each is not DType.FLOAT64]
    operator = chance.choice((Operator.SUM, Operator.AVG))
    tolerance: Tolerance = chance.choice((None, RING))
    spec = Collective("any", Kind.REDUCE_SCATTER, group.name, chance.choice(dtypes), operator, tolerance=tolerance)
    choice = choose_lanes(spec, group.trees, topology, as_integers=True)
    scatter = _with_data(chance, spec, choice, group)
    gather = Collective("beside", Kind.ALLGATHER, group.name, chance.choice(list(DType)))
    collective = replace(scatter.collective, exchange=Exchange(choice, 0.0))
    return replace(scatter, collective=collective, gather=_with_data(chance, gather, Choice(Algorithm.TREE), group))


def _with_data(chance: Random, spec: Collective, choice: Choice, group: GroupPlan) -> Job:
    ranks = len(group.hosts)
    length = _length(chance, spec, choice, group)
    inputs = random_inputs(spec, (ranks, length), chance.getrandbits(32))
    if spec.dtype.is_float and length and chance.random() < 0.3:
        values = to_real(inputs, spec.dtype)
        if chance.random() < 0.5:  # Small sums beside large ones, and zeros.
            values[:, :: chance.randint(2, 40)] *= chance.choice((0.0, 1e-3, 1e-9, 1e-30))
        for _ in range(chance.randint(0, 4)):
            odd = chance.choice((np.inf, -np.inf, np.nan, 0.0, 1e-6, 1e3))
            values[chance.randrange(ranks), chance.randrange(length)] = odd
        inputs = from_real(values, spec.dtype)
    job = Job(CollectivePlan(replace(spec, length=length), (choice,)), inputs)
    # Or nearly all float sums would be short ones.
    return replace(job, stands_for_long=job.scales_each_element and chance.random() < 0.6)


def _any_collective(chance: Random, group: GroupPlan, topology: Topology) -> tuple[Collective, Choice]:
    hybrids = Algorithm.HYBRID_RING, Algorithm.HYBRID_DOUBLING
    for _ in range(8 if group.trees and chance.random() < 0.8 else 0):
        spec = random_collective(chance, "any", group.name, len(group.hosts))
        fits_hybrid = spec.kind.can_be_hybrid and not (spec.rounds_floats and spec.dtype.is_narrow_float)
        if spec.kind.transposes or (group.leaders.paths and not fits_hybrid):
            continue
        try:
            lanes = choose_lanes(spec, group.trees, topology)
        except Infeasible:  # Another is drawn.
            continue
        algorithm = chance.choice(hybrids) if group.leaders.paths else Algorithm.TREE
        return spec, replace(lanes, algorithm=algorithm)
    spec = random_collective(chance, "any", group.name, len(group.hosts))
    as_ring = spec.tolerance == RING and spec.can_gain_from_ring
    return spec, Choice(chance.choice((Algorithm.RING, Algorithm.DOUBLING)), as_ring=as_ring)


def _length(chance: Random, spec: Collective, choice: Choice, group: GroupPlan) -> int:
    """Counted in packets: mostly a few, and now and then more than any window and its slots hold."""
    ranks = len(group.hosts)
    if not spec.kind.has_data or chance.random() < 0.03:
        return 0
    payload = min(tree.payload for tree in group.trees) if choice.algorithm.uses_switches else group.everyone.payload
    packets = chance.choices((1, 4, 12, 40, 300), (25, 35, 30, 9, 1))[0]
    length = chance.randint(1, max(1, packets * payload // spec.dtype.size))
    part = -(-length // ranks)
    return spec.kind.input_length(part, ranks) if spec.kind.splits_input or spec.kind.gathers else length


class _Buffers:
    """A job's memory on every rank, each in place or not."""

    def __init__(self, chance: Random, job: Job) -> None:
        self.job = job
        (ranks, length), output_length = job.inputs.shape, job.output_shape[1]
        # A row for each rank: a margin, the larger buffer, a margin, the smaller unless it is in place, a margin.
        larger, smaller = max(length, output_length), min(length, output_length)
        shape = ranks, (3 * _MARGIN + larger + smaller) * job.inputs.itemsize
        self._memory: Array = np.full(shape, 0xA5, np.uint8).view(job.inputs.dtype)
        self.inputs: list[Array] = []
        self.outputs: list[Array] = []
        self._places: list[slice] = []
        for rank, row in enumerate(self._memory):
            in_place, apart = _MARGIN + (rank * smaller if smaller < larger else 0), 2 * _MARGIN + larger
            start = apart if job.spec.kind.transposes else chance.choice((in_place, apart))
            places = slice(_MARGIN, _MARGIN + larger), slice(start, start + smaller)
            source, target = places if length == larger else places[::-1]
            row[source] = job.inputs[rank]
            self.inputs.append(row[source])
            self.outputs.append(row[target])
            self._places.append(target)
        self._before = self._memory.copy()

    def fault(self, plan: Plan, may_fall_back: bool) -> str:
        spec, outputs = self.job.spec, np.stack(self.outputs)
        wrong = count_wrong(plan, self.job, outputs)
        if wrong and may_fall_back:
            # The hosts round floats otherwise than fixed point does.
            on_hosts = Choice(Algorithm.RING, as_ring=self.job.choice.as_ring)
            wrong = count_wrong(plan, Job(CollectivePlan(spec, (on_hosts,)), self.job.inputs), outputs)
        if wrong:
            return f"{wrong} elements of the {spec.kind} are wrong"
        for rank, place in enumerate(self._places):
            if not spec.kind.ends_at_root or rank == spec.root:
                self._before[rank, place] = outputs[rank]
        return "memory outside the output was written" if self._before.tobytes() != self._memory.tobytes() else ""


class Trial:
    """A job whose ranks have queued their calls, some of them late."""

    def __init__(self, chance: Random, simulator: Simulator, job: Job, longest_pause: float) -> None:
        self.job, call = job, job.call
        self._buffers = [_Buffers(chance, each) for each in (job, job.gather) if each]
        self._operations: list[Operation] = []
        own, gathered = self._buffers[0], self._buffers[-1]
        for rank in range(len(job.inputs)):
            if job.gather:
                addresses = address_of(gathered.inputs[rank]), address_of(gathered.outputs[rank])
                call = replace(call, gather_input=addresses[0], gather_output=addresses[1])
            pause = longest_pause * chance.random() ** 4 if chance.random() < 0.3 else 0.0
            self._operations.append(
                simulator.call(job.spec.group, rank, call, own.inputs[rank], own.outputs[rank], pause)
            )

    def __str__(self) -> str:
        return (
            " beside ".join(format_signature(each.job.spec) for each in self._buffers)
            + f", by {self.job.choice.algorithm}"
        )

    def fault(self, plan: Plan, may_fall_back: bool) -> str:
        """What went wrong, once the simulator has run."""
        for rank, operation in enumerate(self._operations):
            if operation.error:
                return f"rank {rank}: {operation.error}"
        last_entry = max(each.started for each in self._operations)
        if not self.job.spec.kind.has_data and any(each.finished < last_entry for each in self._operations):
            return "a rank left the barrier before all had entered"
        return next(filter(None, (each.fault(plan, may_fall_back) for each in self._buffers)), "")
