"""The cost model's prediction for a collective in each mode, beside its simulated time."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from epic.compiler import plan_source
from epic.emit.bundle import Bundle
from epic.ir.types import Mode
from epic.labs.settings import Faults, Settings
from epic.labs.sim.simulator import Simulator
from epic.lower.configs import call_for
from epic.runtime.arrays import numpy_type
from epic.support.errors import SourceError
from epic.support.source import Source

_RACKS = """switch spine : {spine}  switch leaf[3] : {leaf}  host host[12]
    link host[0:4] -- leaf[0]  link host[4:8] -- leaf[1]  link host[8:12] -- leaf[2]
    link leaf[*] -- spine {{ {trunk} }}"""
FABRICS = {
    "pair": "{ switch s  host host[2]  link host[*] -- s }",
    "star": "{ switch s  host host[5]  link host[*] -- s }",
    "slow engine": "{ switch s : engine  host host[8]  link host[*] -- s { rate = 10Gbps, mtu = 1500 } }",
    "clos": "= clos(leaves = 4, hosts = 4, spines = 2)",
    "thin trunks": "{" + _RACKS.format(spine="plain", leaf="bmv2", trunk="rate = 40Gbps") + "}",
    "long trunks": "{" + _RACKS.format(spine="bmv2", leaf="engine", trunk="delay = 20us") + "}",
    "plain leaves": "{" + _RACKS.format(spine="bmv2", leaf="plain", trunk="rate = 200Gbps") + "}",
}
COLLECTIVES = (
    "barrier",
    "allreduce(sum) of int32[256]",
    "allreduce(sum) of float32[16Ki]",
    "allreduce(sum) of float32[512Ki]",
    "allreduce(avg) of bfloat16[256Ki]",
    "reduce(max) of int64[64Ki]",
    "broadcast of uint8[1Mi]",
    "reduce_scatter(sum) of int32[240Ki]",
    "allgather of float16[20000]",
)


@dataclass(frozen=True)
class Case:
    fabric: str
    collective: str
    predicted: dict[Mode, float]
    simulated: dict[Mode, float]

    @property
    def worst_error(self) -> float:
        return max(abs(self.predicted[mode] / seconds - 1) for mode, seconds in self.simulated.items())

    @property
    def regret(self) -> float:
        """How much slower `auto` is than the best forced mode."""
        return self.simulated[Mode.AUTO] / min(self.simulated.values()) - 1


def simulate(bundle: Bundle, seed: int = 0) -> float:
    """The time of a bundle's first collective, on zeros."""
    collective, simulator = bundle.plan.collectives[0], Simulator(bundle, Settings(Faults(seed=seed)))
    spec, ranks = collective.spec, len(bundle.plan.groups[0].hosts)
    length = spec.nominal_length(ranks)
    input, output = (
        np.zeros(size, numpy_type(spec.dtype)) for size in (length, spec.kind.output_length(length, ranks))
    )
    calls = [simulator.call(spec.group, rank, call_for(collective, length), input, output) for rank in range(ranks)]
    simulator.run()
    assert not any(call.error for call in calls)
    return max(call.finished for call in calls)


def measure(name: str, fabric: str, collective: str, seeds: int = 1, cpu: str | None = None) -> Case:
    """Hosts that state nothing are ideal, unless `cpu` replaces them."""
    source = Source(name, f"fabric f {fabric}\ngroup g = host[*]\ncollective c = {collective} over g")
    case = Case(name, collective, {}, {})
    for mode in Mode:
        try:
            bundle = Bundle.from_plan(plan_source(source, mode=mode, cpu=cpu))
        except SourceError:
            continue  # These switches do not have that mode.
        case.predicted[mode] = bundle.plan.collectives[0].predicted_seconds
        case.simulated[mode] = sum(simulate(bundle, seed) for seed in range(seeds)) / seeds
    return case
