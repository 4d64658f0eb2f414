"""Trees for groups that come and go: the compiler's search, and the manager's admission."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

from epic.control.manager.crowding import Crowding
from epic.control.manager.policies import Claim, Occupancy, Policy, Refused
from epic.ir import memory
from epic.ir.plan import Tree
from epic.ir.program import Group
from epic.ir.topology import Topology
from epic.ir.types import Mode
from epic.lower.sizing import Infeasible, fit_tree
from epic.lower.trees import Modes, spanning_trees
from epic.targets.registry import capacity_of, target_of

_TREES_TRIED = 4


class Offload:
    def __init__(self, topology: Topology, policy: Policy) -> None:
        self.topology, self.policy, self.occupancy = topology, policy, Occupancy(policy, topology)
        # Only a translated switch has no connection state to lose between turns.
        mix = (Mode.TRANSLATED,) if policy is Policy.TEMPORAL else (Mode.TRANSLATED, Mode.TERMINATED)
        reachable = topology.distances(topology.home(topology.fabric.hosts[0]))
        self._modes = {
            name: mode
            for name, switch in topology.switches.items()
            for mode in mix
            if mode in target_of(switch).capabilities.modes and name in reachable and all(capacity_of(switch))
        }
        self._empty: defaultdict[str, memory.Footprint] = defaultdict(memory.Footprint)
        self._crowding = Crowding(topology)

    def request(self, hosts: Sequence[str], is_worthwhile: Callable[[Tree], bool]) -> Claim | None:
        """A tree that the policy admits, going round the switches that refuse, as the manager does.

        Under the temporal policy it holds nothing yet, and must `take` its place for each collective.
        """
        modes, used = self._modes, self._crowding.seen_from(hosts)
        for attempt in range(_TREES_TRIED):
            # A spread-out tree takes ten times as long to find, and seldom makes up for a switch that is full.
            tree = next(filter(is_worthwhile, self.search(hosts, used, modes, may_spread=not attempt)), None)
            if tree is None:
                break
            claim = Claim(tree)
            try:
                if self.policy is not Policy.TEMPORAL:
                    self.occupancy.hold(claim, self.occupancy.place(claim))
            except Refused as refusal:
                modes = {name: mode for name, mode in modes.items() if name not in refusal.switches}
            else:
                self._crowding.count(tree, 1)
                return claim
        return None

    def insist(self, tree: Tree) -> Claim | None:
        """As `request`, for this tree or none."""
        claim = Claim(tree)
        if self.policy is not Policy.TEMPORAL and not take(self.occupancy, claim):
            return None
        self._crowding.count(tree, 1)
        return claim

    def give_back(self, claim: Claim) -> None:
        if self.policy is not Policy.TEMPORAL:
            self.occupancy.release(claim)
        self._crowding.count(claim.tree, -1)

    def search(
        self, hosts: Sequence[str], used: Counter[str], modes: Modes | None = None, may_spread: bool = True
    ) -> Iterator[Tree]:
        """Each with the window that it would have in empty switches."""
        modes = self._modes if modes is None else modes
        if not modes:
            return
        for tree in islice(spanning_trees(self.topology, hosts, modes, used), 2 if may_spread else 1):
            try:
                yield fit_tree(tree, Group("ranks", tuple(hosts)), self.topology, self._empty)
            except Infeasible:  # A job without any tree runs on its hosts, and is counted so.
                continue


def take(occupancy: Occupancy, claim: Claim) -> bool:
    try:
        occupancy.hold(claim, occupancy.place(claim))
    except Refused:
        return False
    return True
