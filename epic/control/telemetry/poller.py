"""The counter poller reads the switches' counters a few times a second, and the ranks' own counts with them."""

from __future__ import annotations

import logging
import os
import threading
import time
from collections import Counter, deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from epic.control.agents.device import SwitchDevice
from epic.control.telemetry import records
from epic.control.telemetry.samples import SAMPLES_FILE, UNCOUNTED, CounterSamples, Hop, Sample, TreeCounts
from epic.ir.entries import SwitchEntries
from epic.ir.plan import Plan
from epic.ir.topology import Topology
from epic.lower.subgroups import bind_ranks
from epic.support.complaints import Complaint
from epic.support.encoding import encode_json
from epic.support.errors import EpicError
from epic.support.files import replacing

if TYPE_CHECKING:
    from epic.emit.bundle import Bundle

PERIOD_SECONDS = 0.1
SAMPLES_KEPT = 300
_SAMPLES_PER_SAVE, _SHARE_OF_A_CORE = 10, 0.03
_PORT_COUNTERS = ("port_sent", "port_received")
_EDGE_COUNTERS = ("edge_accepted", "edge_repeated", "edge_last")
_log = logging.getLogger(__name__)
Counts = dict[str, dict[int, int]]
"""By counter and index. A counter that the program lacks is left out."""


@dataclass(frozen=True)
class _Tree:
    switch: str
    children: dict[int, str]
    """By edge."""
    zero: Counts
    """Counters are never reset, and edges change hands."""


def _first_ranks(plan: Plan) -> dict[str, int]:
    hosts = list(dict.fromkeys(plan.job_hosts))
    bindings = bind_ranks(Topology(plan.fabric), hosts, len(plan.job_hosts) // len(hosts)) if hosts else []
    return {nic: rank for rank, nics in reversed(list(enumerate(bindings))) for nic in nics}


def _stripe_members(plan: Plan) -> dict[int, list[int]]:
    numbers = {group.name: group.side_qpn for group in plan.groups}
    if len(set(numbers.values())) < len(numbers):
        return {}
    return {
        numbers[stripe.group]: [subgroup.rows[rank] for rank in stripe.drivers]
        for subgroups in plan.subgroups.values()
        for subgroup in subgroups
        for stripe in subgroup.stripes
        if len(subgroups) * len(subgroup.rows) == len(plan.job_hosts)
    }


class CounterPoller:
    def __init__(self, plan: Plan, switches: Mapping[str, SwitchDevice], directory: Path) -> None:
        self._switches, self._directory = switches, directory
        self._hosts = {host: plan.address(host) for host in plan.fabric.endpoints}
        self._ranks, self._members = _first_ranks(plan), _stripe_members(plan)
        self._host_names = {address: host for host, address in self._hosts.items()}
        self._names = {address: node for node, address in plan.addresses.items()}
        ends = [((link.a, link.a_port), (link.b, link.b_port), link.wire) for link in plan.fabric.links]
        self._ends = [pair for a, b, wire in ends for pair in ((a, b, wire), (b, a, wire))]
        self._ports: dict[str, list[int]] = {name: [] for name in switches}
        for (node, port), _, _ in self._ends:
            if node in switches:
                self._ports[node].append(port)
        self._trees: dict[tuple[str, int], list[_Tree]] = {}
        self._headers: dict[tuple[str, int], records.Header] = {}
        self._closed: dict[str, int] = {}
        self._samples: deque[Sample] = deque(maxlen=SAMPLES_KEPT)
        self._lock = threading.Lock()

    @classmethod
    def of_bundle(cls, bundle: Bundle, switches: Mapping[str, SwitchDevice], directory: Path) -> CounterPoller:
        """Follows the bundle's own groups."""
        poller = cls(bundle.plan, switches, directory)
        for name in switches:
            poller.follow(name, 0, bundle.entries(name))
        return poller

    def follow(self, switch: str, key: int, entries: SwitchEntries) -> None:
        """Starts to count for the trees of these entries."""
        trees: dict[object, dict[int, str]] = {}
        for entry in (entry for entry in entries.tables if entry.action == "from_child"):
            with suppress(KeyError):  # Some targets' entries are of another form, and they have no such counters.
                edge, child = int(entry.parameters["edge"]), self._names[str(entry.match["source"])]
                trees.setdefault(entry.parameters["tree"], {})[edge] = child
        zero = self._read(switch, [edge for children in trees.values() for edge in children]) if trees else {}
        with self._lock:
            if all(name in zero for name in _EDGE_COUNTERS):
                self._trees[switch, key] = [_Tree(switch, children, zero) for children in trees.values()]

    def forget(self, switch: str, key: int) -> None:
        with self._lock:
            self._trees.pop((switch, key), None)

    def sample(self, seconds: float, is_moving: bool = False) -> None:
        """While packets move, no two counters are of one moment. So it reads twice, which bounds their difference."""
        sample = self._look(seconds)
        if is_moving:
            first, sample = sample, self._look(seconds)
            ends = zip(first.sent, first.received, sample.sent, sample.received, strict=True)
            sample = replace(sample, sent=first.sent, moved=[c + d - a - b for a, b, c, d in ends])
        if self._samples and not self._samples[-1].inside:
            self._samples.pop()
        self._samples.append(sample)

    def save(self) -> None:
        hops = [Hop(a, b, wire.rate, wire.delay, wire.loss) for (a, _), (b, _), wire in self._ends]
        with replacing(self._directory / SAMPLES_FILE) as scratch:
            scratch.write_bytes(
                encode_json(
                    CounterSamples(
                        hosts=self._hosts, hops=hops, samples=[*self._samples], ranks=self._ranks, members=self._members
                    )
                )
            )

    @contextmanager
    def running(self) -> Iterator[None]:
        """Samples on the real clock. A switch that does not answer, or a full disk, costs only evidence."""
        stop, start = threading.Event(), time.monotonic()

        def keep_sampling() -> None:
            is_last, turn = False, 0
            sampling = Complaint(_log, "cannot read the switches' counters for a diagnosis")
            saving = Complaint(_log, "cannot save the switches' counters for a diagnosis")
            while not is_last:
                # On a large fabric it samples less often, rather than take a core.
                period = max(PERIOD_SECONDS, time.thread_time() / (turn + 1) / _SHARE_OF_A_CORE)
                is_last, turn = stop.wait(period), turn + 1
                with sampling.instead_of(EpicError, OSError):
                    self.sample(time.monotonic() - start, is_moving=True)
                if is_last or turn % _SAMPLES_PER_SAVE == 0:
                    with saving.instead_of(EpicError, OSError):
                        self.save()

        thread = threading.Thread(target=keep_sampling, daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()

    def _look(self, seconds: float) -> Sample:
        with self._lock:
            trees = [tree for held in self._trees.values() for tree in held]
        edges: dict[str, list[int]] = {name: [] for name in self._switches}
        for tree in trees:
            edges[tree.switch] += tree.children
        counts = {name: self._read(name, each) for name, each in edges.items()}
        self._read_headers()
        sent, received, calls, inside = Counter[int](), Counter[int](), Counter[str](), set[int]()
        for header in self._headers.values():
            sent[header.address] += header.packets_sent
            received[header.address] += header.packets_received
            if not header.flags & records.CLOSED:
                calls[header.communicator] = max(calls[header.communicator], header.calls_started)
                if header.calls_started > header.calls_finished:
                    inside.add(header.address)

        def count(end: tuple[str, int], counter: str, by_host: Counter[int]) -> int:
            node, port = end
            if node in self._hosts:
                return by_host.get(self._hosts[node], UNCOUNTED) if port == 1 else UNCOUNTED
            return counts.get(node, {}).get(counter, {}).get(port, UNCOUNTED)

        return Sample(
            seconds,
            [count(source, "port_sent", sent) for source, _, _ in self._ends],
            [count(target, "port_received", received) for _, target, _ in self._ends],
            [_counts_of(tree, counts[tree.switch]) for tree in trees],
            sorted(self._host_names[address] for address in inside if address in self._host_names),
            dict(calls),
        )

    def _read(self, switch: str, edges: list[int]) -> Counts:
        wanted = dict.fromkeys(_PORT_COUNTERS, self._ports[switch]) | dict.fromkeys(_EDGE_COUNTERS, edges)
        return self._switches[switch].counts(wanted)

    def _read_headers(self) -> None:
        """A later communicator's file may take the name of a closed one, whose packets still count."""
        with os.scandir(self._directory) as files:
            for file in files:
                if file.name.endswith(records.SUFFIX) and self._closed.get(file.name) != file.inode():
                    with suppress(EpicError):  # Its rank may have just removed it. `diagnose` names damaged ones.
                        header = records.read_header(file.path)
                        self._headers[file.name, header.opened_wall_ns] = header
                        self._closed[file.name] = file.inode() if header.flags & records.CLOSED else 0


def _counts_of(tree: _Tree, counts: Counts) -> TreeCounts:
    columns = ([counts[name][edge] - tree.zero[name][edge] for edge in tree.children] for name in _EDGE_COUNTERS)
    return TreeCounts(tree.switch, list(tree.children.values()), *columns)
