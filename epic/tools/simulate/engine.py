"""The clock. Jobs with rivals are followed flow by flow; the others coast to their end in one step."""

from __future__ import annotations

import heapq
import math
from bisect import bisect_right
from collections.abc import Iterable
from itertools import count

from epic.control.manager.policies import Occupancy, Policy
from epic.tools.cluster.offload import take
from epic.tools.simulate.contention import Contention
from epic.tools.simulate.fairness import Flow, Sharing
from epic.tools.simulate.network import Network
from epic.tools.simulate.runner import COASTING, COMPUTING, WAITING, Runner

_NOTHING = 1e-9


class Engine:
    def __init__(self, network: Network, may_coast: bool) -> None:
        self.now, self._may_coast = 0.0, may_coast
        self._contention, self._sharing = Contention(network), Sharing(network.capacities)
        self._turns = Occupancy(Policy.TEMPORAL, network.topology)
        self._events: list[tuple[float, int, Runner | Flow, Runner]] = []
        self._latest: dict[Runner | Flow, int] = {}
        """The number of each one's event. Any others of its events are stale."""
        self._owners: dict[Flow, Runner] = {}
        self._numbers = count()
        self._finished: list[Runner] = []

    def add(self, runner: Runner, delay: float = 0.0) -> None:
        self._schedule(runner, runner, delay)
        self.reroute([runner])

    def reroute(self, runners: list[Runner]) -> None:
        """To be called when their transfers have changed."""
        affected = {each: None for runner in runners for each in self._contention.declare(runner)}
        for runner in runners:
            if runner.state == COASTING:
                self._wake(runner)
            runner.alone = self._contention.alone(runner)
        self._review(affected)

    def remove(self, runner: Runner) -> None:
        """Afterwards, its `left` is what remains to be done."""
        if runner.state == COASTING:
            self._wake(runner)
        if runner.state != WAITING:
            self._shrink(runner, 0)
        for flow in list(runner.flows):
            self._stop(runner, flow)
        self._latest.pop(runner, None)
        self._review(each for each in self._contention.declare(runner, is_present=False) if each is not runner)

    def run(self, until: float) -> list[Runner]:
        """Stops early when some runners finish, and returns them."""
        events, latest = self._events, self._latest
        while not self._finished:
            for flow in self._sharing.settle(self.now):
                self._schedule(flow, self._owners[flow], flow.left / flow.rate)
            while events and latest.get(events[0][2]) != events[0][1]:
                heapq.heappop(events)
            if not events or events[0][0] > until:
                self.now = until
                break
            self.now = events[0][0]
            while events and events[0][0] <= self.now:
                _, number, subject, runner = heapq.heappop(events)
                if latest.get(subject) == number:
                    self._handle(subject, runner)
        finished, self._finished = self._finished, []
        return finished

    def _schedule(self, subject: Runner | Flow, runner: Runner, delay: float) -> None:
        number = self._latest[subject] = next(self._numbers)
        heapq.heappush(self._events, (self.now + delay, number, subject, runner))

    def _handle(self, subject: Runner | Flow, runner: Runner) -> None:
        if isinstance(subject, Flow):
            exchange = runner.flows[subject]
            runner.payload += runner.batch * exchange.payload
            if exchange.is_offloaded or subject.transfer is not exchange.transfer:
                runner.offloaded += runner.batch * exchange.payload
            self._stop(runner, subject)
            if runner.flows:
                return
        if runner.state == COASTING:
            self._credit(runner, runner.batch)
        elif runner.state != WAITING:
            if runner.state + 1 < len(runner.phases):
                self._begin_phase(runner, runner.state + 1)
                return
            runner.left -= runner.batch
        self._begin_batch(runner)

    def _begin_batch(self, runner: Runner) -> None:
        runner.since = self.now
        if runner.left < _NOTHING:
            runner.state = WAITING
            self._finished.append(runner)
        elif not runner.phases or (self._may_coast and not runner.has_rivals):
            runner.state, runner.batch = COASTING, runner.left
            self._schedule(runner, runner, runner.left * runner.alone.period)
        else:
            runner.state, runner.batch = COMPUTING, min(runner.left, runner.allowed)
            self._schedule(runner, runner, runner.batch * runner.compute)

    def _begin_phase(self, runner: Runner, index: int, elapsed: float = 0.0) -> None:
        """`elapsed` is how far into the phase one undisturbed iteration would be."""
        runner.state = index
        for exchange, end in zip(runner.phases[index], runner.alone.ends[index], strict=True):
            if end > elapsed:
                turn = exchange.turn
                transfer = turn.transfer if turn and take(self._turns, turn.claim) else exchange.transfer
                flow = Flow(transfer, transfer.size * runner.batch * (1 - elapsed / end), self.now)
                runner.flows[flow], self._owners[flow] = exchange, runner
                self._sharing.start(flow)
        if not runner.flows:
            self._schedule(runner, runner, 0.0)

    def _stop(self, runner: Runner, flow: Flow) -> None:
        turn = runner.flows.pop(flow).turn
        if turn and flow.transfer is turn.transfer:
            self._turns.release(turn.claim)
        self._sharing.stop(flow)
        self._latest.pop(flow, None)
        del self._owners[flow]

    def _review(self, runners: Iterable[Runner]) -> None:
        for runner in runners:
            self._contention.review(runner)
            if runner.state == COASTING and runner.has_rivals:
                self._wake(runner)
            elif runner.state >= COMPUTING and runner.batch > runner.allowed:
                self._shrink(runner, runner.allowed)
            for flow in runner.flows:
                flow.advance(self.now)
                self._sharing.stop(flow)
                self._sharing.start(flow)

    def _credit(self, runner: Runner, iterations: float) -> None:
        runner.left -= iterations
        runner.payload += iterations * sum(exchange.payload for phase in runner.phases for exchange in phase)
        runner.offloaded += iterations * runner.alone.offloaded

    def _wake(self, runner: Runner) -> None:
        """Puts a coasting runner where it would have been by now."""
        alone = runner.alone
        done = min(runner.left, (self.now - runner.since) / alone.period)
        whole = math.floor(done / runner.allowed) * runner.allowed
        self._credit(runner, whole)
        runner.batch = min(runner.left, runner.allowed)
        elapsed = (done - whole) / runner.batch * alone.period if runner.batch > 0 else 0.0
        index = min(bisect_right(alone.starts, elapsed), len(runner.phases)) - 1
        if index == COMPUTING:
            runner.state, runner.since = COMPUTING, self.now - elapsed * runner.batch
            self._schedule(runner, runner, max(0.0, runner.compute - elapsed) * runner.batch)
        else:
            del self._latest[runner]
            self._begin_phase(runner, index, elapsed - alone.starts[index])

    def _shrink(self, runner: Runner, batch: float) -> None:
        """Goes on from the same point of a smaller batch, with credit for the work done on the rest."""
        if runner.batch <= 0:
            return
        scale, starts = batch / runner.batch, runner.alone.starts
        if runner.state == COMPUTING:
            elapsed = (self.now - runner.since) / runner.batch
            runner.since = self.now - elapsed * batch
            self._schedule(runner, runner, max(0.0, runner.compute - elapsed) * batch)
        else:
            to_go = 0.0
            for flow in runner.flows:
                flow.advance(self.now)
                to_go = max(to_go, min(1.0, flow.left / flow.transfer.size / runner.batch))
                flow.left *= scale
            elapsed = starts[runner.state + 1] - to_go * (starts[runner.state + 1] - starts[runner.state])
        runner.left -= (runner.batch - batch) * elapsed / runner.alone.period
        runner.batch = batch
