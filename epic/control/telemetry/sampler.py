"""Reads the switches' counters, and sets them beside the ranks' own counts."""

from __future__ import annotations

import threading
from collections import Counter, deque
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

from epic.control.telemetry import records
from epic.control.telemetry.samples import UNCOUNTED, Hop, Sample, TreeCounts
from epic.ir.entries import SwitchEntries
from epic.ir.plan import Plan
from epic.targets.connection import FRAME_COUNTERS, Counting, Counts

SAMPLES_KEPT = 300
_PORT_COUNTERS = ("port_sent", "port_received", *FRAME_COUNTERS)
_EDGE_COUNTERS = ("edge_accepted", "edge_repeated", "edge_last")


@dataclass(frozen=True)
class _Tree:
    switch: str
    children: dict[int, str]
    """By edge."""
    zero: Counts
    """Counters are never reset, and edges change hands."""


class Reading(NamedTuple):
    trees: list[_Tree]
    counts: dict[str, Counts]
    """By switch."""


class Sampler:
    def __init__(self, plan: Plan, switches: Mapping[str, Counting]) -> None:
        self.hosts = {host: plan.address(host) for host in plan.fabric.endpoints}
        self.samples: deque[Sample] = deque(maxlen=SAMPLES_KEPT)
        self._switches = switches
        self._host_names = {address: host for host, address in self.hosts.items()}
        self._names = {address: node for node, address in plan.addresses.items()}
        ends = [((link.a, link.a_port), (link.b, link.b_port), link.wire) for link in plan.fabric.links]
        self._ends = [pair for a, b, wire in ends for pair in ((a, b, wire), (b, a, wire))]
        self._ports: dict[str, list[int]] = {name: [] for name in switches}
        for (node, port), _, _ in self._ends:
            if node in switches:
                self._ports[node].append(port)
        self._trees: dict[tuple[str, int], list[_Tree]] = {}
        self._counting_frames: set[str] = set()
        self._lock = threading.Lock()

    def hops(self) -> list[Hop]:
        return [
            Hop(a, b, wire.rate, wire.delay, wire.loss, (a in self._counting_frames) != (b in self._counting_frames))
            for (a, _), (b, _), wire in self._ends
        ]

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

    def read(self) -> Reading:
        with self._lock:
            trees = [tree for held in self._trees.values() for tree in held]
        edges: dict[str, list[int]] = {name: [] for name in self._switches}
        for tree in trees:
            edges[tree.switch] += tree.children
        return Reading(trees, {name: self._read(name, each) for name, each in edges.items()})

    def combine(self, seconds: float, reading: Reading, headers: Iterable[records.Header]) -> Sample:
        """`headers` are of every communicator that the hosts have had, since a closed one's packets still count."""
        sent, received, calls, inside = Counter[int](), Counter[int](), Counter[str](), set[int]()
        for header in headers:
            sent[header.address] += header.packets_sent
            received[header.address] += header.packets_received
            if not header.flags & records.CLOSED:
                calls[header.communicator] = max(calls[header.communicator], header.calls_started)
                if header.calls_started > header.calls_finished:
                    inside.add(header.address)

        def count(end: tuple[str, int], counter: str, by_host: Mapping[int, int]) -> int:
            node, port = end
            if node in self.hosts:
                return by_host.get(self.hosts[node], UNCOUNTED) if port == 1 else UNCOUNTED
            return reading.counts.get(node, {}).get(counter, {}).get(port, UNCOUNTED)

        return Sample(
            seconds,
            [count(source, "port_sent", sent) for source, _, _ in self._ends],
            [count(target, "port_received", received) for _, target, _ in self._ends],
            [_counts_of(tree, reading.counts[tree.switch]) for tree in reading.trees],
            sorted(self._host_names[address] for address in inside if address in self._host_names),
            dict(calls),
            queued=[count(source, "queued_bytes", {}) for source, _, _ in self._ends] if self._counting_frames else [],
        )

    def keep(self, sample: Sample, before: Sample | None = None) -> None:
        """While packets move, no two counters are of one moment. A sample from just `before` bounds the error."""
        if before:
            ends = zip(before.sent, before.received, sample.sent, sample.received, strict=True)
            sample = replace(sample, sent=before.sent, moved=[c + d - a - b for a, b, c, d in ends])
        if self.samples and not self.samples[-1].inside:
            self.samples.pop()
        self.samples.append(sample)

    def _read(self, switch: str, edges: list[int]) -> Counts:
        wanted = dict.fromkeys(_PORT_COUNTERS, self._ports[switch]) | dict.fromkeys(_EDGE_COUNTERS, edges)
        counts = self._switches[switch].counts(wanted)
        if "frames_received" in counts:
            self._counting_frames.add(switch)
            # What a full queue dropped was meant for the link, and so is lost on it.
            sent = {port: n + counts["frames_dropped"][port] for port, n in counts["frames_transmitted"].items()}
            counts |= {"port_sent": sent, "port_received": counts["frames_received"]}
        return counts


def _counts_of(tree: _Tree, counts: Counts) -> TreeCounts:
    columns = ([counts[name][edge] - tree.zero[name][edge] for edge in tree.children] for name in _EDGE_COUNTERS)
    return TreeCounts(tree.switch, list(tree.children.values()), *columns)
