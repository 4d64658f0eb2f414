"""Random flows between the racks of a pod, and the imbalance that ECMP is expected to give them."""

from __future__ import annotations

import math
import random
import statistics

from epic.ir import wire
from epic.tools.trace.flows import UDP, FiveTuple, Flow
from epic.tools.trace.imbalance import Load
from epic.tools.trace.network import Network
from epic.tools.trace.walk import walk

SPEC = "fabric pod = clos(leaves = 4, hosts = 4, spines = 4)\ngroup all = host[*]\ncollective c = barrier over all"
LAYERS = ("leaf > spine", "spine > leaf")


def expected_imbalance(flows: int, links: int) -> float:
    """Of a link whose flows are binomial, in percent."""
    chances = (math.comb(flows, k) * (links - 1) ** (flows - k) / links**flows for k in range(flows + 1))
    return 100 * sum(chance * abs(k * links / flows - 1) for k, chance in enumerate(chances))


def draw(network: Network, chance: random.Random) -> Load:
    """Each host sends 16 flows to other racks, and receives 16. Only their source ports are random."""
    addresses = [network.address(f"host{number}") for number in range(16)]
    places, flows = network.locate(addresses), []
    for number, source in enumerate(addresses):
        for index, port in enumerate(chance.sample(wire.SOURCE_PORTS, 16)):
            destination = addresses[(number // 4 + 1 + index % 3) % 4 * 4 + (number + index // 3) % 4]
            key = FiveTuple(source, destination, UDP, port, wire.ROCE_PORT)
            flows.append(Flow(key, places[source], places[destination].node))
    return Load(walk(flows, network, network.links), network.links)


def between_leaves_and_spines(load: Load) -> float:
    return statistics.fmean(layer.fim for layer in load.layers if layer.name in LAYERS)
