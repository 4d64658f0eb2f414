"""Flows between random hosts of a simulated fat tree, with ECMP, flowlets, flowcells or ideal spraying."""

from __future__ import annotations

from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from epic.compiler import plan_source
from epic.emit.bundle import Bundle
from epic.ir import wire
from epic.ir.topology import Topology
from epic.labs import library as lab
from epic.labs.settings import Settings
from epic.labs.sim.simulator import Simulator
from epic.lower.configs import group_config
from epic.runtime.arrays import Array
from epic.runtime.binding import library_path
from epic.support import native
from epic.support.headers import Library
from epic.support.source import Source
from tests.support.scenarios.flow_sizes import FlowSizes

SCHEMES = ("ECMP", "flowlets", "flowcells", "spraying")
_HERE = Path(__file__).parent
_LOSSLESS = Settings(pfc=512 << 10)
_RETRANSMIT_NS = 4_000_000  # As on a NIC. Nothing is lost here, so a shorter one would only fire in vain.
_LONGEST_PS = 10**12
_SPEC = """
fabric tree = clos(pods = {k}, leaves = {half}, hosts = {half}, spines = {half}, cores = {cores})
group everyone = host[*] {{ multipath = {multipath} }}
collective meet = barrier over everyone
"""
_HASHED = "        bit<32> mixed = (flow * salt) >> 16;\n"
_CHOSEN = "        next_hop = first_hop + (bit<16>) ((mixed * (bit<32>) hops) >> 16);\n"
_ROUTING = "control Routing("
_FLOWLET_TABLE = "register<bit<32>>(65536) last_seen;\nregister<bit<32>>(65536) began;\n"
_FLOWLET_CHOICE = """
        bit<32> now = (bit<32>) std.ingress_global_timestamp;
        bit<32> seen;
        bit<32> since;
        last_seen.read(seen, flow & 0xffff);
        began.read(since, flow & 0xffff);
        if (now - seen > {gap}) {{
            since = now;
        }}
        last_seen.write(flow & 0xffff, now);
        began.write(flow & 0xffff, since);
        flow = flow ^ (since * 0x9e3779b1);
"""
_SPRAYING_TABLE = "register<bit<16>>(2) turns;\n"
# Long and short packets take turns apart, or ACKs would make the uplinks' bytes uneven.
_SPRAYING_CHOICE = """
        if (hops > 1) {
            bit<32> kind = std.packet_length > 2048 ? 32w1 : 32w0;
            bit<16> turn;
            turns.read(turn, kind);
            next_hop = first_hop + turn;
            turns.write(kind, turn + 1 < hops ? turn + 1 : 16w0);
        }
"""


class Times(NamedTuple):
    """In microseconds."""

    mean: float
    p99: float
    flows: int
    resent: int
    pauses: int


@cache
def _library() -> Library:
    includes = [_HERE / "native", *lab.lab_includes()]
    sources = [_HERE / "native" / "flows.c", lab.library().path, library_path()]
    return Library(native.shared_library("flows", sources, includes), ["flows.h"], includes)


def fat_tree(scheme: str, k: int, flowlet_gap: int = 100) -> Bundle:
    """For flowlets, a pause of so many microseconds lets the emitted P4 hash a flow anew."""
    multipath = "cells" if scheme == "flowcells" else "pinned"
    text = _SPEC.format(k=k, half=k // 2, cores=k * k // 4, multipath=multipath)
    bundle = Bundle.from_plan(plan_source(Source("fat-tree.epic", text), target="plain"))
    if scheme == "flowlets":
        return _edited(bundle, _FLOWLET_TABLE, _HASHED, _FLOWLET_CHOICE.format(gap=flowlet_gap) + _HASHED)
    if scheme == "spraying":
        return _edited(bundle, _SPRAYING_TABLE, _CHOSEN, _CHOSEN + _SPRAYING_CHOICE)
    return bundle


def _edited(bundle: Bundle, table: str, old: str, new: str) -> Bundle:
    programs = {name: text for name, text in bundle.files.items() if name.endswith(".p4")}
    assert all(old in text for text in programs.values())
    edited = {name: text.replace(old, new).replace(_ROUTING, table + _ROUTING) for name, text in programs.items()}
    return replace(bundle, files=bundle.files | edited)


def measure(bundle: Bundle, sizes: FlowSizes, load: float, seconds: float, seed: int = 0) -> Times:
    """Poisson arrivals for so long, between random hosts, at this share of the hosts' links. All run to their end."""
    plan, simulator, random = bundle.plan, Simulator(bundle, _LOSSLESS), np.random.default_rng(seed)
    config, hosts = group_config(plan, plan.groups[0], Topology(plan.fabric)), plan.groups[0].hosts
    count = max(1, round(load * config.traffic.link_rate / 8 * len(hosts) * seconds / sizes.mean))
    ffi = _library().ffi
    layout: Any = {name: (f"u{ffi.sizeof(field.type)}", field.offset) for name, field in ffi.typeof("flow").fields}
    flows: Array = np.zeros(count, np.dtype(layout, align=True))
    sources = random.integers(len(hosts), size=count)
    ends = {"source": sources, "destination": (sources + random.integers(1, len(hosts), size=count)) % len(hosts)}
    for name, chosen in ends.items():
        flows[name] = np.array([simulator.native_node(host)[1] for host in hosts])[chosen]
        flows[f"{name}_address"] = np.array([plan.address(host) for host in hosts])[chosen]
    flows["source_port"] = random.choice(wire.SOURCE_PORTS, count)
    flows["bytes"], flows["start_ps"] = sizes.draw(random, count), np.sort(random.random(count)) * seconds * 1e12
    ring = {"mtu": config.everyone.mtu, "window": config.everyone.window, "retransmit_ns": _RETRANSMIT_NS}
    sprays = any(_SPRAYING_TABLE in text for text in bundle.files.values())
    settings = _library().new("flow_settings", {"traffic": config.traffic, "reorders": sprays, **ring})
    counters, handle = ffi.new("epic_counters *"), ffi.cast("sim *", simulator.native_node(hosts[0])[0])
    if not _library().c.flows_run(handle, settings, ffi.from_buffer("flow[]", flows), count, _LONGEST_PS, counters):
        raise SystemExit("a flow did not arrive whole")
    pauses = simulator.queues.pauses
    times = (flows["finish_ps"] - flows["start_ps"]) / 1e6
    return Times(float(times.mean()), float(np.percentile(times, 99)), count, counters.retransmissions, pauses)
