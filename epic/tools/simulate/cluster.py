"""One scenario from the first arrival to the last departure: queueing, placing, running and moving jobs."""

from __future__ import annotations

import math
import random
from collections import Counter, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from epic.tools.cluster.racks import with_memory
from epic.tools.defrag.placement import Segment
from epic.tools.defrag.planner import Planner
from epic.tools.simulate.engine import Engine
from epic.tools.simulate.jobs import Job, Model, Server, parties
from epic.tools.simulate.network import Network
from epic.tools.simulate.results import JobResult, Result
from epic.tools.simulate.runner import Runner
from epic.tools.simulate.scenario import Scenario, Setup
from epic.tools.simulate.scheduler import Scheduler
from epic.tools.simulate.traffic import Router, Traffic

_FEWEST_BATCHES, _MOST_BATCHES = 32, 1024


@dataclass(eq=False)
class _Tenant:
    number: int
    job: Job
    hosts: tuple[str, ...]
    start: float
    left: float
    resumes: float = 0.0
    moves: int = 0
    payload: float = 0.0
    offloaded: float = 0.0
    traffic: Traffic = field(default_factory=Traffic)


def simulate(
    setup: Setup, jobs: Sequence[Job], scenario: Scenario, on_finish: Callable[[], None] = lambda: None
) -> Result:
    """`jobs` are in order of arrival, and none is larger than the cluster. They start in that order."""
    return _Cluster(setup, jobs, scenario).run(on_finish)


def rings_of(model: Model, server: Server) -> int:
    """How many links' worth of traffic a job can send across the edge of a rack."""
    nics = server.nics * math.ceil(model.tp / server.gpus)
    return nics if server.stripes else min(model.tp, nics)


def bounds_for(setup: Setup, jobs: Sequence[Job]) -> dict[str, int]:
    """By default a rack's uplinks, or if those are too few, the least bound that can always be met."""
    if setup.bound is not None:
        return dict.fromkeys(setup.racks.hosts, setup.bound)
    spanning = {job.model for job in jobs if job.model.gpus > setup.server.gpus}
    safe = 2 * max((rings_of(model, setup.server) for model in spanning), default=0)
    return {rack: max(uplinks, safe) for rack, uplinks in setup.racks.uplinks.items()}


class _Cluster:
    def __init__(self, setup: Setup, jobs: Sequence[Job], scenario: Scenario) -> None:
        self._setup, self._jobs, self._scenario = setup, jobs, scenario
        network = Network(with_memory(setup.fabric, scenario.memory), setup.server.nics, setup.wires)
        self._engine, self._router = Engine(network, not setup.is_exact), Router(setup, scenario, network)
        self._scheduler, self._bounds = Scheduler(setup.racks, setup.server.gpus), bounds_for(setup, jobs)
        self._tenants: dict[Runner, _Tenant] = {}
        self._runners: dict[Traffic, Runner] = {}
        self._spanning: dict[str, _Tenant] = {}
        """The jobs with hosts in several racks, by the name of their segments."""
        self._methods: Counter[str] = Counter()

    def run(self, on_finish: Callable[[], None]) -> Result:
        engine, waiting = self._engine, deque(enumerate(self._jobs))
        results: dict[int, JobResult] = {}
        while waiting or self._tenants:
            next_arrival = waiting[0][1].arrival if waiting else math.inf
            for runner in engine.run(next_arrival if next_arrival > engine.now or not self._tenants else math.inf):
                tenant = self._tenants[runner]
                self._stop(tenant)
                self._scheduler.release(tenant.job.model.gpus, tenant.hosts)
                self._spanning.pop(str(tenant.number), None)
                results[tenant.number] = self._result(tenant)
                on_finish()
            while waiting and waiting[0][1].arrival <= engine.now and self._place(*waiting[0]):
                waiting.popleft()
        return Result(self._scenario, [results[number] for number in range(len(results))], self._methods)

    def _place(self, number: int, job: Job) -> bool:
        hosts = self._scheduler.place(job.model.gpus)
        if not hosts:
            return False
        tenant = _Tenant(number, job, hosts, self._engine.now, job.iterations)
        starting = [tenant]
        if self._scenario.defrag and len({self._setup.racks.of[host] for host in hosts}) > 1:
            self._spanning[str(number)] = tenant
            moved = [each for each in self._defragment() if each is not tenant]
            for each in moved:
                self._stop(each)
            starting += moved
        for each in starting:
            self._start(each)
        return True

    def _start(self, tenant: _Tenant) -> None:
        job, stride = tenant.job, 1
        if parties(job.model, self._setup.server):
            # Seeded by the job, so that it meets the same hashes in every scenario.
            chance = random.Random(f"{self._setup.seed} {tenant.number}")
            tenant.traffic, rerouted = self._router.open(job.model, tenant.hosts, chance)
            self._reroute(rerouted)
            batches = min(max(_FEWEST_BATCHES, 2 * math.sqrt(job.iterations)), _MOST_BATCHES)
            stride = 1 if self._setup.is_exact else max(1, int(job.iterations / batches))
        runner = self._runners[tenant.traffic] = Runner(job.model.compute, tenant.traffic.phases, tenant.left, stride)
        self._tenants[runner] = tenant
        self._engine.add(runner, max(0.0, tenant.resumes - self._engine.now))

    def _stop(self, tenant: _Tenant) -> None:
        runner = self._runners.pop(tenant.traffic)
        del self._tenants[runner]
        self._engine.remove(runner)
        self._reroute(self._router.close(tenant.traffic))
        tenant.left = runner.left
        tenant.payload += runner.payload
        tenant.offloaded += runner.offloaded

    def _reroute(self, changed: list[Traffic]) -> None:
        self._engine.reroute([self._runners[traffic] for traffic in changed])

    def _defragment(self) -> list[_Tenant]:
        """Returns the jobs that have new hosts. Each stands still while its workers move, one after another."""
        segments = [segment for tenant in self._spanning.values() for segment in self._segments(tenant)]
        planner = Planner(self._setup.racks, segments, self._scheduler.free, self._bounds)
        if planner.is_within_bounds:
            return []
        plan = planner.fewest_moves(self._setup.solver_seconds)
        self._methods[plan.method] += 1
        self._scheduler.move({move.source for move in plan.moves}, {move.destination for move in plan.moves})
        moves = Counter(move.segment.job for move in plan.moves)
        for name, count in moves.items():
            tenant = self._spanning[name]
            tenant.hosts = tuple(host for segment in plan.segments if segment.job == name for host in segment.hosts)
            tenant.moves += count
            tenant.resumes = max(tenant.resumes, self._engine.now) + count * self._setup.move_seconds
        return [self._spanning[name] for name in moves]

    def _segments(self, tenant: _Tenant) -> list[Segment]:
        model, server, hosts = tenant.job.model, self._setup.server, tenant.hosts
        # Stages that share a host cannot be moved apart.
        size = len(hosts) if model.gpus % (model.pp * server.gpus) else len(hosts) // model.pp
        return [
            Segment(str(tenant.number), hosts[first : first + size], rings_of(model, server), first // size)
            for first in range(0, len(hosts), size)
        ]

    def _result(self, tenant: _Tenant) -> JobResult:
        job = tenant.job
        phases = parties(job.model, self._setup.server)
        payload = job.iterations * sum(each.payload for phase in tenant.traffic.phases for each in phase)
        return JobResult(
            job,
            tenant.hosts,
            tenant.start,
            self._engine.now,
            job.iterations * self._setup.ideal(job.model),
            bool(phases),
            payload,
            payload * tenant.offloaded / tenant.payload if tenant.payload else 0.0,
            tenant.moves,
        )
