"""Slows each link to what its ports carry, so that no plan counts on a rate that it will not have."""

from __future__ import annotations

import logging
from collections import defaultdict
from dataclasses import replace

from epic.ir import tofino
from epic.ir.fabric import Fabric
from epic.ir.tofino_ports import Panel
from epic.ir.topology import Topology
from epic.ir.units import format_rate
from epic.support.phrases import some

_log = logging.getLogger(__name__)


def within_port_rates(fabric: Fabric) -> Fabric:
    chips = [switch.name for switch in fabric.switches if switch.kind in tofino.CHIPS]
    if not chips:
        return fabric
    topology = Topology(fabric)
    limits = {name: Panel(topology, name).fastest_rate for name in chips}
    links, slowed = [], defaultdict[tuple[float, float], dict[str, None]](dict)
    for link in fabric.links:
        rate, switch = min(((limits[end], end) for end in (link.a, link.b) if end in limits), default=(0.0, ""))
        if switch and rate < link.wire.rate:
            slowed[rate, link.wire.rate][switch] = None
            link = replace(link, wire=replace(link.wire, rate=rate))
        links.append(link)
    for (rate, asked), switches in slowed.items():
        message = "the ports of %s carry %s, so their links of %s are planned at that rate"
        _log.warning(message, some(switches), format_rate(rate), format_rate(asked))
    return replace(fabric, links=tuple(links))
