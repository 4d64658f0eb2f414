"""Flows between random hosts of a simulated fat tree, with ECMP, flowlets or flowcells."""

from __future__ import annotations

import ctypes
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from epic.compiler import plan_source
from epic.emit.bundle import Bundle
from epic.ir import wire
from epic.ir.host import U32, U64, Counters, TrafficConfig, group_config
from epic.ir.topology import Topology
from epic.labs import library as lab
from epic.labs.settings import Settings
from epic.labs.sim.simulator import Simulator
from epic.runtime.binding import POINTER, declare, library_path, struct_of, to_c
from epic.softswitch.switch import NATIVE as SWITCH_NATIVE
from epic.support import native
from epic.support.source import Source
from tests.support.scenarios.flow_sizes import FlowSizes

SCHEMES = ("ECMP", "flowlets", "flowcells")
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
_FLOWLET_TABLE = "register<bit<32>>(65536) last_seen;\nregister<bit<32>>(65536) began;\ncontrol Routing("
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


@dataclass(frozen=True)
class _Flow:
    source: U32
    destination: U32
    source_address: U32
    destination_address: U32
    source_port: U32
    bytes: U64
    start_ps: U64
    finish_ps: U64


@dataclass(frozen=True)
class _FlowSettings:
    traffic: TrafficConfig
    mtu: U32
    window: U32
    retransmit_ns: U64


class Times(NamedTuple):
    """In microseconds."""

    mean: float
    p99: float
    flows: int
    resent: int


@cache
def _library() -> ctypes.CDLL:
    includes = [_HERE / "native", lab.NATIVE, SWITCH_NATIVE, native.INCLUDE, native.CORE, native.PROCESSOR]
    sources = [_HERE / "native" / "flows.c", Path(lab.library()._name), library_path()]
    inputs = [*map(str, sources), *native.toolchain_inputs(includes)]
    built = native.cached("flows", inputs, lambda into: native.link_library(into / "libflows.so", sources, includes))
    library = ctypes.CDLL(str(built / "libflows.so"))
    declare(library.flows_run, ctypes.c_bool, POINTER, POINTER, POINTER, ctypes.c_uint32, ctypes.c_uint64, POINTER)
    return library


def fat_tree(scheme: str, k: int, flowlet_gap: int = 100) -> Bundle:
    """For flowlets, a pause of so many microseconds lets the emitted P4 hash a flow anew."""
    multipath = "cells" if scheme == "flowcells" else "pinned"
    text = _SPEC.format(k=k, half=k // 2, cores=k * k // 4, multipath=multipath)
    bundle = Bundle.from_plan(plan_source(Source("fat-tree.epic", text), target="plain"))
    if scheme != "flowlets":
        return bundle
    programs = {name: text for name, text in bundle.files.items() if name.endswith(".p4")}
    assert all(_HASHED in text for text in programs.values())
    choice = _FLOWLET_CHOICE.format(gap=flowlet_gap) + _HASHED
    edited = {
        n: text.replace(_HASHED, choice).replace("control Routing(", _FLOWLET_TABLE) for n, text in programs.items()
    }
    return replace(bundle, files=bundle.files | edited)


def measure(bundle: Bundle, sizes: FlowSizes, load: float, seconds: float, seed: int = 0) -> Times:
    """Poisson arrivals for so long, between random hosts, at this share of the hosts' links. All run to their end."""
    plan, simulator, random = bundle.plan, Simulator(bundle, _LOSSLESS), np.random.default_rng(seed)
    config, hosts = group_config(plan, plan.groups[0], Topology(plan.fabric)), plan.groups[0].hosts
    count = max(1, round(load * config.traffic.link_rate / 8 * len(hosts) * seconds / sizes.mean))
    flows = np.zeros(count, np.dtype(struct_of(_Flow)))
    sources = random.integers(len(hosts), size=count)
    ends = {"source": sources, "destination": (sources + random.integers(1, len(hosts), size=count)) % len(hosts)}
    for name, chosen in ends.items():
        flows[name] = np.array([simulator.native_node(host)[1] for host in hosts])[chosen]
        flows[f"{name}_address"] = np.array([plan.address(host) for host in hosts])[chosen]
    flows["source_port"] = random.choice(wire.SOURCE_PORTS, count)
    flows["bytes"], flows["start_ps"] = sizes.draw(random, count), np.sort(random.random(count)) * seconds * 1e12
    settings = to_c(_FlowSettings(config.traffic, config.everyone.mtu, config.everyone.window, _RETRANSMIT_NS))
    counters, handle = struct_of(Counters)(), simulator.native_node(hosts[0])[0]
    arguments = ctypes.byref(settings), flows.ctypes.data, count, _LONGEST_PS, ctypes.byref(counters)
    if not _library().flows_run(handle, *arguments):
        raise SystemExit("a flow did not arrive whole")
    times = (flows["finish_ps"] - flows["start_ps"]) / 1e6
    return Times(float(times.mean()), float(np.percentile(times, 99)), count, counters.retransmissions)
