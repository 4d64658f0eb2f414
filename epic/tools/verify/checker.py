"""Explores every run of an instance within a budget of faults."""

from __future__ import annotations

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from epic.labs.sim.trace import Action, Step
from epic.labs.workload.oracle import count_wrong_on_rank
from epic.support.errors import ToolError
from epic.support.headers import CData, Library
from epic.tools.verify.findings import Event, Finding, Flaw
from epic.tools.verify.instance import Instance
from epic.tools.verify.library import library
from epic.tools.verify.wiring import Wiring, output_bytes

MAX_STATES = 30_000_000
_STATES_TO_FIND_HARM = 1_000_000
_NONE = 0xFFFFFFFF
_SENTENCES = {
    Flaw.EARLY_ACK: "{node} acknowledges packet {psn} of {peer} before that is safe",
    Flaw.EARLY_RETIREMENT: "{node} gives up packet {psn}, which {peer} has not acknowledged",
    Flaw.LOST_SLOT: "{node} would not send packet {psn} again as it was, though {peer} may still need it",
    Flaw.WRONG_RESULT: "{node} returns a wrong result",
    Flaw.FAILED_CALL: "the call fails on {node}: {error}",
    Flaw.STRAY_FRAME: "a frame of {node} reaches {peer}, with which it has no connection",
    Flaw.STATEFUL_ROUTING: "a frame of {node} that {peer} should only route changes its registers",
}


@dataclass(frozen=True)
class Budget:
    """How often each fault may strike in one run, anywhere in the network."""

    losses: int = 1
    duplicates: int = 1
    reorders: int = 1
    timeouts: int = 1
    """Early ones. A timer may fire any number of times while the network is idle."""
    faults: int = 400
    """Of all kinds together."""


def check(
    instance: Instance, budget: Budget, max_states: int = MAX_STATES, *, reduces: bool = True, core: Path | None = None
) -> Finding:
    """`core` names other sources for the host core. Without `reduces`, independent moves are tried in every order."""
    each_kind = [budget.losses, budget.duplicates, budget.reorders, budget.timeouts]
    config = {"budget": each_kind, "max_faults": budget.faults, "max_states": max_states, "reduces": reduces}
    for_harm = config | {"max_states": _STATES_TO_FIND_HARM, "harm_only": True}
    with closing(_Search(instance, library(core))) as search:
        finding = search.run(config)
        if not finding.flaw.breaks_rule:
            return finding
        # A replay can show only a wrong result or a hang. So look for one: onward from here, or else from the start.
        onward = search.run(for_harm)
    if onward.events:
        return replace(finding, events=finding.events + onward.events, harm=onward.harm)
    with closing(_Search(instance, library(core))) as search:
        other = search.run(for_harm)
    return other if other.events else finding


@contextmanager
def _signals_held() -> Iterator[None]:
    """An exception that a signal raised inside the judge could not pass through C, and would look like a verdict."""
    arrived: list[int] = []
    numbers = [each for each in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) if callable(signal.getsignal(each))]
    if threading.current_thread() is not threading.main_thread():
        numbers = []  # Only the main thread runs handlers.
    handlers = {number: signal.signal(number, lambda each, _: arrived.append(each)) for number in numbers}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for each in arrived:
            signal.raise_signal(each)


class _Search:
    def __init__(self, instance: Instance, loaded: Library) -> None:
        self._instance, self._library, self._c = instance, loaded, loaded.c
        self._wiring, self._judge = Wiring(instance, loaded), ResultJudge(instance, loaded)
        self._returned = [0] * len(self._wiring.actors)
        self._handle = self._c.search_create(self._wiring.config, self._judge.callback)
        if not self._handle:
            raise ToolError("the checker ran out of memory")

    def close(self) -> None:
        self._c.search_destroy(self._handle)

    def run(self, config: dict[str, object]) -> Finding:
        """Starts where the previous run's counterexample ended."""
        totals, goes_on, started = self._library.ffi.new("search_totals *"), True, time.process_time()
        self._c.search_begin(self._handle, self._library.new("search_config", config))
        while goes_on:
            with _signals_held():
                goes_on = self._c.search_continue(self._handle, totals)
        flaw, seconds = list(Flaw)[totals.flaw], time.process_time() - started
        if flaw.is_limit:
            return Finding(flaw, totals.states, totals.moves, totals.node_states, seconds)
        events, harm = tuple(map(self._event, range(totals.path_length))), Flaw.NONE if flaw.breaks_rule else flaw
        return Finding(flaw, totals.states, totals.moves, totals.node_states, seconds, events, harm)

    def _frame(self, number: int) -> tuple[int, bytes]:
        view = self._c.search_frame(self._handle, number)
        return view.port, self._library.ffi.buffer(view.bytes, view.length)[:]

    def _name_of(self, address: int) -> str:
        plan = self._instance.bundle.plan
        return next((name for name in plan.addresses if plan.address(name) == address), "")

    def _event(self, index: int) -> Event:
        report, wiring = self._library.ffi.new("step_report *"), self._wiring
        if not self._c.search_walk(self._handle, index, report):
            raise ToolError("the checker ran out of memory")
        action, node = list(Action)[report.kind], wiring.actors[report.actor]
        taken, reaction = report.effect.taken, report.effect.reaction
        port, frame = self._frame(taken.frame) if taken.frame != _NONE else (0, b"")
        peer, qpn = "", 0
        if action.is_timeout:
            end = wiring.config.nodes[report.actor].ends[report.which]
            peer, qpn = self._name_of(end.peer_address), end.qpn
        elif frame:
            peer, _ = wiring.channels[taken.channel]
        deliveries = (self._c.search_delivery(self._handle, report, n) for n in range(reaction.delivery_count))
        sent = tuple((wiring.channels[each.channel][1], self._frame(each.frame)[1]) for each in deliveries)
        names = [job.spec.name for job in self._instance.jobs]
        called = names[reaction.calls_started - 1] if action is Action.CALL else ""
        returned = names[reaction.calls_returned - 1] if reaction.calls_returned > self._returned[report.actor] else ""
        if returned:
            self._returned[report.actor] += 1
        step = Step(action, wiring.nodes[report.actor], port, qpn, frame)
        return Event(step, node, peer, sent, called, returned, self._sentence(report.actor, reaction.flaw))

    def _sentence(self, actor: int, found: CData) -> str:
        flaw = list(Flaw)[found.kind]
        error = self._library.text(self._c.search_rank_error(self._handle, actor)) if flaw is Flaw.FAILED_CALL else ""
        node, peer = self._wiring.actors[actor], self._name_of(found.peer_address)
        return _SENTENCES.get(flaw, "").format(node=node, peer=peer, psn=f"{found.psn:06x}", error=error)


class ResultJudge:
    """Asks the NumPy oracle once about each different output."""

    def __init__(self, instance: Instance, library: Library) -> None:
        self._instance, self._ffi = instance, library.ffi
        self._verdicts: dict[tuple[int, int, bytes], bool] = {}
        self.callback = library.ffi.callback("result_judge *", self._is_right)

    def _is_right(self, rank: int, call: int, address: CData) -> bool:
        job = self._instance.jobs[call]
        key = rank, call, self._ffi.buffer(address, output_bytes(job) + output_bytes(job.gather))[:]
        if key not in self._verdicts:
            outputs = (job, key[2][: output_bytes(job)]), (job.gather, key[2][output_bytes(job) :])
            self._verdicts[key] = not any(
                count_wrong_on_rank(self._instance.bundle.plan, each, rank, np.frombuffer(output, each.inputs.dtype))
                for each, output in outputs
                if each
            )
        return self._verdicts[key]
