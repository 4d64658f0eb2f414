"""Slows each link to what its ports carry, so that no plan counts on a rate that it will not have."""

from __future__ import annotations

import logging
import math
from collections import defaultdict
from dataclasses import replace

from epic.ir.fabric import Fabric
from epic.ir.topology import Topology
from epic.ir.units import format_rate
from epic.support.phrases import some
from epic.targets.registry import target_of

_log = logging.getLogger(__name__)


def within_port_rates(fabric: Fabric) -> Fabric:
    topology = Topology(fabric)
    limits = {each.name: target_of(each).fastest_rate(topology, each.name) for each in fabric.switches}
    links, slowed = [], defaultdict[tuple[float, float], dict[str, None]](dict)
    for link in fabric.links:
        rate, switch = min((limits.get(end, math.inf), end) for end in (link.a, link.b))
        if rate < link.wire.rate:
            slowed[rate, link.wire.rate][switch] = None
            link = replace(link, wire=replace(link.wire, rate=rate))
        links.append(link)
    for (rate, asked), switches in slowed.items():
        message = "the ports of %s carry %s, so their links of %s are planned at that rate"
        _log.warning(message, some(switches), format_rate(rate), format_rate(asked))
    return replace(fabric, links=tuple(links))
