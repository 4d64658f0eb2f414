"""A size sweep of allreduce: ours, and beside it the peers' on the same links."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from epic.compiler import plan_source, ranks_source
from epic.emit.bundle import Bundle
from epic.ir.cpu import MEASURED
from epic.ir.plan import Plan
from epic.ir.program import Collective, Program
from epic.ir.topology import Topology
from epic.ir.types import DType, Kind
from epic.labs.lab import Lab
from epic.labs.mininet.isolation import isolated
from epic.labs.mininet.lab import MininetLab
from epic.labs.mininet.network import Network
from epic.labs.mininet.processes import START_SECONDS, Remote, gather
from epic.labs.settings import Settings
from epic.labs.sim.lab import simulate_batch
from epic.labs.sim.simulator import Simulator
from epic.labs.workload.jobs import Job, require_memory
from epic.lower.composites import Composition
from epic.support.errors import CollectiveError, InputError
from epic.support.source import Source
from epic.tools.bench import peers
from epic.tools.bench.contenders import Contender, Epic, RankData

_BATCH_SECONDS = 0.1
_MAX_CALLS = 1000
_PEER_SLACK = 100  # How many times the wire's own time a peer may take before it counts as hung.


@dataclass(frozen=True)
class Sweep:
    """Of the first collective of a bundle, which is a sum of any length."""

    sizes: tuple[int, ...]
    """In bytes; 0 times a barrier."""
    peers: tuple[str, ...] = ()
    repeats: int = 5


@dataclass(frozen=True)
class Timing:
    library: str
    bytes: int
    ranks: int
    seconds: float
    wrong: int
    algorithm: str = ""
    switch_cpu_seconds: float | None = None
    """For one call, over all switch processes."""

    @property
    def algorithm_bandwidth(self) -> float:
        """Bytes a second. A lone rank sends none, and in the simulator takes no time."""
        return self.bytes / self.seconds if self.seconds else 0.0

    @property
    def bus_bandwidth(self) -> float:
        """What each link of a ring would have to carry to be as fast, as nccl-tests defines it."""
        return self.algorithm_bandwidth * 2 * (self.ranks - 1) / self.ranks


def sweep_bundle(spec: Path | int, dtype: DType, **choices: Any) -> Bundle:
    """Compiles a sum of any length over a spec's first group, or over so many ranks. `choices` are compile's."""
    source = ranks_source(spec) if isinstance(spec, int) else Source.read(spec)

    def only_the_sweep(program: Program) -> Program:
        group = program.groups[0]
        sweep = Collective("sweep", Kind.ALLREDUCE, group.name, dtype, length=None)
        spans = {sweep.name: program.group_spans[group.name]}
        return replace(program, groups=(group,), collectives=(sweep,), collective_spans=spans)

    return Bundle.from_plan(plan_source(source, edit=only_the_sweep, default_cpu=MEASURED, **choices))


def speedups(timings: Sequence[Timing]) -> dict[Timing, float]:
    """For each of our timings, how many times as long the faster peer took."""
    ratios = {}
    for ours in (timing for timing in timings if timing.library == "epicc"):
        rivals = [timing.seconds for timing in timings if timing.bytes == ours.bytes and timing is not ours]
        if rivals:
            ratios[ours] = min(rivals) / ours.seconds
    return ratios


def _subject(plan: Plan) -> tuple[Collective, tuple[str, ...]]:
    """What is timed, and the host of each rank."""
    composition = Composition(plan, Topology(plan.fabric))
    spec = composition.collectives()[0].spec
    return spec, composition.subgroups(spec.group)[0].hosts


def bench(bundle: Bundle, sweep: Sweep, lab: Lab, settings: Settings) -> list[Timing]:
    spec, hosts = _subject(bundle.plan)
    for size in sweep.sizes:
        if size % spec.dtype.size:
            raise InputError(f"{size} bytes are not a whole number of {spec.dtype}")
    require_memory(len(hosts) * max(sweep.sizes) * 2)
    if not isinstance(lab, MininetLab):
        if sweep.peers:
            raise InputError("Gloo and Open MPI do not run in the simulator: use --on mininet")
        return [_simulate(bundle, size, settings) for size in sweep.sizes]
    peers.require_peers(sweep.peers)
    lab.emulation.prepare(bundle)
    timings = isolated(_emulate, lab, bundle, sweep, settings)
    if sweep.peers:  # In a lab of their own, so that none of our processes competes with them.
        timings += isolated(_emulate_peers, bundle.plan, sweep, settings)
    return sorted(timings, key=lambda timing: timing.bytes)


def _simulate(bundle: Bundle, size: int, settings: Settings) -> Timing:
    spec, hosts = _subject(bundle.plan)
    ranks_data = [RankData(rank, len(hosts), spec.dtype) for rank in range(len(hosts))]
    inputs = np.stack([rank_data.input(size // spec.dtype.size) for rank_data in ranks_data])
    simulator = Simulator(bundle, settings)
    composition = simulator.composition
    job = Job(composition.collectives()[0], inputs, composite=composition.composites.get(spec.name))
    (outcome,) = simulate_batch(simulator, [job], settings)
    if outcome.errors:
        raise CollectiveError(outcome.errors[min(outcome.errors)])
    wrong = sum(rank_data.count_wrong(row) for rank_data, row in zip(ranks_data, outcome.outputs, strict=True))
    return Timing("epicc", size, len(hosts), outcome.seconds, wrong)


def _emulate(lab: MininetLab, bundle: Bundle, sweep: Sweep, settings: Settings) -> list[Timing]:
    (spec, hosts), emulation = _subject(bundle.plan), lab.emulation(bundle, settings)
    call = partial(emulation.composition.call, emulation.composition.collectives()[0])
    open_comm = partial(emulation.open_comm, spec.group)
    ranks = [
        Remote.fork(
            f"rank {rank}",
            emulation.network.pid(host),
            partial(Epic, RankData(rank, len(hosts), spec.dtype), call, open_comm),
        )
        for rank, host in enumerate(hosts)
    ]
    return list(_measure("epicc", emulation.network, ranks, sweep, emulation.switch_cpu_seconds))


def _emulate_peers(plan: Plan, sweep: Sweep, settings: Settings) -> list[Timing]:
    (spec, hosts), network = _subject(plan), peers.peer_network(plan, settings)
    dtype = spec.dtype
    timings: list[Timing] = []
    if "gloo" in sweep.peers:
        timings += _measure("gloo", network, peers.start_gloo(network, hosts, dtype), sweep)
    if "mpi" in sweep.peers:
        by_algorithm = []
        for number, (allreduce, barrier) in enumerate(zip(peers.MPI_ALLREDUCES, peers.MPI_BARRIERS, strict=True)):
            with peers.open_mpi(network, hosts, dtype, number) as ranks:
                measured = _measure("mpi", network, ranks, sweep)
                by_algorithm.append(
                    [replace(each, algorithm=allreduce if each.bytes else barrier) for each in measured]
                )
        timings += (min(same_size, key=lambda each: each.seconds) for same_size in zip(*by_algorithm, strict=True))
    return timings


def _measure(
    library: str,
    network: Network,
    ranks: Sequence[Remote[Contender]],
    sweep: Sweep,
    switch_cpu: Callable[[], float] | None = None,
) -> Iterator[Timing]:
    """The median over batches of back-to-back calls, each batch timed by its slowest rank."""
    slowest_rate = min(1e9, *(link.wire.rate for link in network.plan.fabric.links))
    limit = START_SECONDS + network.settings.timeout + _PEER_SLACK * 8 * max(sweep.sizes) / slowest_rate

    def on_all(method: Callable[..., object], *arguments: int) -> list[Any]:
        for rank in ranks:
            rank.ask(method, *arguments)
        return gather(ranks, limit, network.services)

    gather(ranks, START_SECONDS, network.services)
    for size in sweep.sizes:
        wrong = sum(on_all(Contender.warm_up, size // _subject(network.plan)[0].dtype.size))
        calls = max(1, min(_MAX_CALLS, int(_BATCH_SECONDS / max(on_all(Contender.time, 1)))))
        cpu_before = switch_cpu() if switch_cpu else 0.0
        seconds = statistics.median(max(on_all(Contender.time, calls)) for _ in range(sweep.repeats))
        cpu = (switch_cpu() - cpu_before) / calls / sweep.repeats if switch_cpu else None
        wrong += sum(on_all(Contender.check_again))
        yield Timing(library, size, len(ranks), seconds, wrong, switch_cpu_seconds=cpu)
