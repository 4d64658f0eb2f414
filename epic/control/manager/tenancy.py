"""What the groups have of the fabric: numbers, connections, memory and links. It is kept up as they come and go, so
that a new group costs the same however many there are."""

from __future__ import annotations

import secrets
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from itertools import islice
from typing import TypeVar

from epic.control.manager.crowding import Crowding
from epic.control.manager.policies import Claim, Occupancy, Refused, placed_at, starts_of
from epic.control.manager.state import GroupRecord, Holding, State
from epic.control.manager.terms import Terms
from epic.ir import wire
from epic.ir.plan import GroupPlan, Plan, Tree
from epic.ir.program import MAX_GROUPS
from epic.ir.topology import Topology
from epic.ir.units import format_size
from epic.lower.queue_pairs import number_group
from epic.support.errors import ToolError
from epic.targets.registry import capacity_of, target_of

_NEIGHBOURS_WEIGHED = 64
_T = TypeVar("_T")


class Tenancy:
    def __init__(self, base: Plan, topology: Topology, terms: Terms, state: State) -> None:
        self._base, self._topology, self._terms, self._state = base, topology, terms, state
        self._occupancy, self.crowding = Occupancy(terms.policy, topology), Crowding(topology)
        self._numbers: Counter[tuple[str, int]] = Counter()
        """By host and group number."""
        self._edges: Counter[tuple[str, int]] = Counter()
        self._bytes: Counter[tuple[str, str]] = Counter()
        """By job and switch."""
        self._claims: dict[str, list[Claim]] = {}
        self._holders: defaultdict[str, dict[int, GroupPlan]] = defaultdict(dict)
        """By switch and tree id."""
        self._ids_taken: Counter[str] = Counter()
        """By switch. No tree id up to this one is free."""
        self._running: defaultdict[str, dict[str, tuple[Tree, ...]]] = defaultdict(dict)
        """By rack and group, the oldest first."""

    def add(self, record: GroupRecord) -> None:
        """Without its holding."""
        self._count(record, 1)

    def remove(self, record: GroupRecord) -> None:
        self._count(record, -1)

    def hold(self, record: GroupRecord, holding: Holding) -> None:
        self._claims[record.key] = [Claim(tree) for tree in holding.group.trees]
        for claim in self._claims[record.key]:
            self._occupancy.hold(claim, starts_of(claim.tree))
            self._bytes.update({(record.owner, switch): need.size for switch, need in claim.needs.items()})
        for switch, tree_id in holding.tree_ids.items():
            self._holders[switch][tree_id] = holding.group
        if not record.takes_turns:
            self._count_running(record, 1)

    def release(self, record: GroupRecord, holding: Holding) -> None:
        for claim in self._claims.pop(record.key):
            self._occupancy.release(claim)
            for switch, need in claim.needs.items():
                _change(self._bytes, (record.owner, switch), -need.size)
        for switch, tree_id in holding.tree_ids.items():
            del self._holders[switch][tree_id]
            self._ids_taken[switch] = min(self._ids_taken[switch], tree_id - 1)
        if not record.takes_turns:
            self._count_running(record, -1)

    def place(self, group: GroupPlan, owner: str, after: Sequence[GroupPlan] = ()) -> GroupPlan:
        """The group with a place in each switch's memory that leaves one for those `after`. May raise Refused."""
        with ExitStack() as kept:
            for other in after:
                with suppress(Refused):  # No place need be kept for one that would not fit anyway.
                    claims = [Claim(tree) for tree in other.trees]
                    for claim, starts in [(each, self._occupancy.place(each)) for each in claims]:
                        self._occupancy.hold(claim, starts)
                        kept.callback(self._occupancy.release, claim)
            claims = [Claim(tree) for tree in group.trees]
            for claim in claims:
                self._require_quota(claim, owner)
            trees = tuple(placed_at(claim.tree, self._occupancy.place(claim)) for claim in claims)
        for switch in group.modes:
            self._require_entries(group, switch)
        return replace(group, trees=trees)

    def free_tree_id(self, switch: str) -> int:
        while self._ids_taken[switch] + 1 in self._holders[switch]:
            self._ids_taken[switch] += 1
        return self._ids_taken[switch] + 1

    def neighbours(self, hosts: Sequence[str]) -> list[Tree]:
        """The latest trees from these hosts' racks."""
        groups: dict[str, tuple[Tree, ...]] = {}
        for rack in self._topology.racks(hosts):
            groups.update(islice(reversed(self._running[rack].items()), _NEIGHBOURS_WEIGHED))
        return [tree for trees in groups.values() for tree in trees]

    def number(self, group: GroupPlan) -> GroupPlan:
        """Numbers go round, and PSNs start anywhere, so that a packet of an ended group fits no new one."""
        state, given = self._state, set[tuple[str, int]]()
        numbers = _round_from(state.last_number, MAX_GROUPS)
        number = next((each for each in numbers if not any(self._numbers[host, each] for host in group.hosts)), 0)
        if not number:
            raise ToolError(f"these hosts are already in {MAX_GROUPS} groups")
        state.last_number = number

        def next_edge(switch: str) -> int:
            """These go round too. A rank that has outlived its group still sends to its old connection."""
            edges = _round_from(state.last_edges.get(switch, 0), capacity_of(self._topology.devices[switch]).edges)
            edge = next((each for each in edges if not self._edges[switch, each] and (switch, each) not in given), 0)
            if not edge:
                raise Refused(f"{switch} has no more connections", [switch])
            given.add((switch, edge))
            state.last_edges[switch] = edge
            return edge

        return replace(number_group(group, number, next_edge), first_psn=secrets.randbelow(wire.PSN_MODULUS))

    def _require_quota(self, claim: Claim, owner: str) -> None:
        quota = self._terms.quota
        for switch, need in claim.needs.items():
            if quota is not None and (wanted := self._bytes[owner, switch] + need.size) > quota:
                reason = f"its job would hold {format_size(wanted)} of {switch}, and the quota is {format_size(quota)}"
                raise Refused(reason, [switch])

    def _require_entries(self, group: GroupPlan, switch: str) -> None:
        plan = replace(self._base, groups=(*self._holders[switch].values(), group))
        if overflow := next(target_of(self._topology.devices[switch]).overflows(plan, self._topology, {switch}), None):
            raise Refused(overflow[1].message, [switch])

    def _count(self, record: GroupRecord, change: int) -> None:
        plan = record.plan
        for qpn in filter(None, (plan.side_qpn, record.former_qpn)):
            for host in plan.hosts:
                _change(self._numbers, (host, qpn >> wire.GROUP_QPN_SHIFT), change)
        for edge in (edge for tree in plan.trees for edge in tree.edges):
            for node, qpn in ((edge.child, edge.child_qpn), (edge.parent, edge.parent_qpn)):
                if qpn & wire.SWITCH_QPN_BIT:
                    _change(self._edges, (node, qpn ^ wire.SWITCH_QPN_BIT), change)
        if record.takes_turns:
            self._count_running(record, change)

    def _count_running(self, record: GroupRecord, change: int) -> None:
        for tree in record.plan.trees:
            self.crowding.count(tree, change)
        for rack in self._topology.racks(record.plan.hosts):
            if change > 0:
                self._running[rack][record.key] = record.plan.trees
            else:
                del self._running[rack][record.key]


def _round_from(last: int, most: int) -> Iterator[int]:
    return ((last + step) % most + 1 for step in range(most))


def _change(counter: Counter[tuple[str, _T]], key: tuple[str, _T], change: int) -> None:
    counter[key] += change
    if not counter[key]:
        del counter[key]
