"""A manager's state over HTTP: /metrics for Prometheus, and /healthz."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from http import HTTPStatus
from http.server import ThreadingHTTPServer
from typing import Any

from prometheus_client import CollectorRegistry, Metric, MetricsHandler
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from epic.control.manager.service import Manager
from epic.support.errors import EpicError, InputError, ToolError

Health = Callable[[], Mapping[str, str]]
"""By an agent's address, what is wrong with it; empty if nothing is."""


def _family(kind: Any, name: str, meaning: str, label: str, values: Mapping[str, float]) -> Any:
    family = kind(f"epicc_{name}", meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family


class _ManagerCollector(Collector):
    def __init__(self, manager: Manager, health: Health) -> None:
        self._manager, self._health = manager, health

    def collect(self) -> Iterator[Metric]:
        up = {address: float(not fault) for address, fault in self._health().items()}
        yield _family(GaugeMetricFamily, "agent_up", "Whether an agent and its device work.", "agent", up)
        yield _family(CounterMetricFamily, "groups", "Groups since the manager started.", "event", self._manager.events)
        yield from self._accounts()
        yield from self._diagnoses()
        try:
            status = self._manager.status(None)
        except EpicError:  # The agents are down, which the first metric says.
            return
        for kind, name, field, meaning in (
            (GaugeMetricFamily, "switch_memory_bytes", "memory", "Memory for aggregation."),
            (GaugeMetricFamily, "switch_used_bytes", "used", "Memory that groups hold."),
            (GaugeMetricFamily, "switch_trees", "trees", "Trees that groups hold."),
            (CounterMetricFamily, "switch_packets", "packets", "Packets that were taken for aggregation."),
        ):
            values = {switch: getattr(each, field) for switch, each in status.switches.items()}
            yield _family(kind, name, meaning, "switch", values)
        groups, memory, packets = Counter[str](), Counter[str](), Counter[str]()
        for group in status.groups:
            job = group.job
            groups[job] += 1
            memory[job] += group.memory
            packets[job] += group.packets
        yield _family(GaugeMetricFamily, "job_groups", "A job's open groups.", "epic_job", groups)
        yield _family(GaugeMetricFamily, "job_used_bytes", "Switch memory that they hold.", "epic_job", memory)
        yield _family(GaugeMetricFamily, "job_packets", "Packets that switches took from them.", "epic_job", packets)

    def _diagnoses(self) -> Iterator[Metric]:
        verdicts, ranks, links = (
            GaugeMetricFamily(f"epicc_job_{name}", meaning, labels=["epic_job", *labels])
            for name, meaning, labels in (
                ("verdict", "1 for a job's latest verdict.", ["verdict"]),
                ("blamed_rank", "1 for each rank that it blames.", ["rank"]),
                ("blamed_link", "1 for each link that it blames.", ["source", "target"]),
            )
        )
        for each in self._manager.diagnoses:
            verdicts.add_metric([each.job, each.verdict], 1)
            for rank in each.ranks:
                ranks.add_metric([each.job, str(rank)], 1)
            for link in each.links:
                links.add_metric([each.job, *link], 1)
        yield from (verdicts, ranks, links)

    def _accounts(self) -> Iterator[Metric]:
        accounts, labels = self._manager.accounts(), ["epic_job", "path"]
        for name, meaning in (("calls", "A job's collectives."), ("bytes", "Of one rank's inputs to them.")):
            family = CounterMetricFamily(f"epicc_job_{name}", meaning, labels=labels)
            for job, account in accounts.items():
                for path in ("switches", "hosts"):
                    family.add_metric(
                        [job, path], sum(n for sort, n in getattr(account, name).items() if sort[2] == path)
                    )
            yield family
        resent = {job: account.retransmissions for job, account in accounts.items()}
        yield _family(
            CounterMetricFamily, "job_retransmissions", "Packets that its ranks sent again.", "epic_job", resent
        )


def serve_metrics(address: str, manager: Manager, health: Health) -> str:
    """Returns the address, with any port 0 filled in."""
    registry = CollectorRegistry()
    registry.register(_ManagerCollector(manager, health))

    class Handler(MetricsHandler):
        timeout = 10

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            if path == "/metrics":
                super().do_GET()
            elif path != "/healthz":
                self.send_error(HTTPStatus.NOT_FOUND)
            else:
                faults = "".join(f"{agent}: {fault}\n" for agent, fault in health().items() if fault)
                self.send_response(HTTPStatus.SERVICE_UNAVAILABLE if faults else HTTPStatus.OK)
                self.send_header("Content-Type", "text/plain; charset=utf-8")
                self.end_headers()
                self.wfile.write((faults or "ok\n").encode())

    Handler.registry = registry
    host, _, port = address.rpartition(":")
    if not host or not port.isdecimal():
        raise InputError(f"--metrics needs HOST:PORT, such as 127.0.0.1:9790, not {address!a}")
    try:
        server = ThreadingHTTPServer((host, int(port)), Handler)
    except (OSError, OverflowError) as error:
        raise ToolError(f"cannot serve metrics at {address}: {error}") from None
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"{host}:{server.server_port}"
