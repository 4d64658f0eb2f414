"""Whether the ranks that have joined form an ordinary group, or one with stripes."""

from __future__ import annotations

from epic.control.manager.places import Places
from epic.control.manager.state import Striping
from epic.control.messages import Join, StripeOffer, StripeTerms
from epic.ir.host import GroupConfig, StripeConfig
from epic.ir.plan import Plan
from epic.ir.program import Group
from epic.ir.servers import Subgroup
from epic.ir.topology import Topology
from epic.ir.types import Mode
from epic.lower.dynamic import plan_rails
from epic.lower.stripes import Rail, as_stripes, find_rails
from epic.support.errors import InputError


def arrange(
    base: Plan, topology: Topology, places: Places, joins: dict[str, Join], wishes: Group, mode: Mode
) -> Rail | Striping:
    """`joins` is by place, in rank order. An ordinary group is one rail."""
    ranks, first = tuple(range(len(joins))), next(iter(joins.values()))
    if first.stripe:
        _check_terms(topology, first.stripe)
        return Rail(tuple(joins), ranks, 1.0, first.stripe.link_share, first.stripe.reducer)
    bindings = [places.nics(place) for place in joins]
    if first.revision == 1 or any(join.queue_pairs and not join.roce_addresses for join in joins.values()):
        nics = tuple(each[0] for each in bindings)
        if len(set(nics)) < len(nics):
            raise InputError("ranks that bring their own queue pairs, or the first release, cannot share a NIC")
        return Rail(nics, ranks, 1.0)
    subgroup, rails = Subgroup("", ranks, tuple(map(places.host, joins)), ()), find_rails(topology, bindings)
    if all(join.wants_switches for join in joins.values()):
        rails = plan_rails(base, topology, wishes, subgroup, rails, mode)
    elif subgroup.places == 1:
        rails = rails[:1]
    if len(rails) == 1 and subgroup.places == 1:
        return rails[0]
    stripes = as_stripes({str(index): rail for index, rail in enumerate(rails)})
    return Striping(
        tuple(
            StripeOffer(rail.nics, rail.drivers, stripe.share, StripeTerms(rail.link_share, rail.reducer))
            for rail, stripe in zip(rails, stripes, strict=True)
        )
    )


def _check_terms(topology: Topology, terms: StripeTerms) -> None:
    if not 0 < terms.link_share <= 1 or terms.reducer not in ("", *(each.name for each in topology.fabric.reducers)):
        raise InputError("a stripe asks for an impossible share of its links, or for an unknown reducer")


def striped_config(striping: Striping, hosts: tuple[str, ...]) -> GroupConfig:
    stripes = tuple(StripeConfig(None, each.drivers, each.share) for each in striping.stripes)
    return GroupConfig.striped(Subgroup("", (), hosts, ()).servers, striping.meeting, stripes)
