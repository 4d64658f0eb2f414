"""ECMP's imbalance between leaves and spines against the binomial expectation, and what pinning leaves of it."""

from __future__ import annotations

import argparse
import math
import random
import statistics

from benchmarks.report import Figure, conclude
from epic.compiler import plan_source
from epic.emit.bundle import Bundle
from epic.ir.plan import Plan
from epic.labs.mininet.isolation import isolated
from epic.labs.mininet.network import require_mininet
from epic.labs.mininet.routers import RoutedNetwork
from epic.labs.settings import Settings
from epic.support.source import Source
from epic.tools.trace.linux import LinuxNetwork
from epic.tools.trace.network import Network
from epic.tools.trace.p4 import P4Network
from epic.tools.trace.pin_ports import pin_ports
from epic.tools.trace.pin_routes import pin_routes
from tests.support.scenarios.imbalance import SPEC, between_leaves_and_spines, draw, expected_imbalance

PINNED_DRAWS = 20


def measure(name: str, network: Network, draws: int) -> list[Figure]:
    chance, before, by_ports, by_routes = random.Random(0), [], [], []
    for number in range(draws):
        load = draw(network, chance)
        before.append(between_leaves_and_spines(load))
        if number < PINNED_DRAWS:
            by_ports.append(pin_ports(load, network).fim - load.best_fim)
            by_routes.append(pin_routes(load, network)[0].fim - load.best_fim)
    mean, error = statistics.fmean(before), statistics.stdev(before) / math.sqrt(draws)
    distance = abs(mean - expected_imbalance(64, 4)) / error
    return [
        Figure(f"{name}: ECMP has {mean:.2f}% ± {error:.2f}; standard errors from expected", distance, 3, at_most=True),
        Figure(f"{name}: most left above the best by source ports", max(by_ports), 0, at_most=True),
        Figure(f"{name}: most left above the best by routes", max(by_routes), 0, at_most=True),
    ]


def _on_linux(plan: Plan, draws: int) -> list[Figure]:
    return measure("linux", LinuxNetwork(plan, RoutedNetwork(plan, Settings()).prefix), draws)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=400)
    parser.add_argument("--linux", action="store_true", help="Also on Linux routers in Mininet, which needs root.")
    arguments, figures = parser.parse_args(), []
    print(f"expected: {expected_imbalance(64, 4):.2f}%")
    for target in ("bmv2", "tofino"):
        plan = plan_source(Source("pod.epic", SPEC), target=target)
        figures += measure(target, P4Network(Bundle.from_plan(plan)), arguments.draws)
    if arguments.linux:
        from benchmarks.network.imbalance import _on_linux  # Under its own name, by which the lab can import it.

        require_mininet(plan, {})
        figures += isolated(_on_linux, plan, arguments.draws)
    conclude(*figures)


if __name__ == "__main__":
    main()
