"""Small compiled plans as C, so that the frame targets run without Python."""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from dataclasses import fields, is_dataclass, replace
from typing import Any

from epic.compiler import plan_source
from epic.emit.bundle import Bundle
from epic.ir.topology import Topology
from epic.ir.types import Word
from epic.labs.wiring import is_internal, processor_of, with_processors
from epic.lower.configs import group_config, processor_configs
from epic.softswitch.switch import EmbeddedSwitch, load_program
from epic.softswitch.translate import Translation, translate
from epic.support.source import Source
from epic.tools.campaign.specs import is_hybrid, plan_with_layout

_SPEC = """
fabric f {{
    switch top : {} {{ memory = 64KiB }}
    switch low : {} {{ memory = 64KiB }}
    switch far : {} {{ memory = 64KiB }}
    host h[3]
    link h[0:2] -- low  link h[2] -- far  link low, far -- top
}}
group g = h[*] {{ payload = {}, window = 2, first_psn = 16777213 }}
collective c = allreduce(sum) of int32[16] over g
collective s = reduce_scatter(sum) of int32[3Ki] over g
collective w = allgather of int32[1Ki] over g {{ overlaps = s }}
"""
_STRUCTS = {
    "Member": "epic_member",
    "Rule": "epic_rule",
    "RingPosition": "epic_seat",
    "EngineEdge": "engine_edge",
    "EngineConfig": "engine_config",
    "int": "uint32_t",
}


def bundles() -> list[Bundle]:
    """Each mode on two levels, and a rack with leaders for the hybrids."""
    choices = [
        ("translated", "bmv2", "bmv2", "plain", 512),
        ("augmented", "bmv2", "bmv2", "plain", 64),
        ("terminated", "engine", "engine", "plain", 64),
    ]
    plans = [plan_source(Source("scene.epic", _SPEC.format(*rest)), mode=mode) for mode, *rest in choices]
    # The cost model would never choose a hybrid for so few ranks.
    plans.append(plan_with_layout(_SPEC.format("plain", "engine", "plain", 64), is_hybrid))
    return [Bundle.from_plan(plan) for plan in plans]


def initializer(value: Any) -> str:
    if is_dataclass(value):
        return (
            "{" + ", ".join(f".{each.name} = {initializer(getattr(value, each.name))}" for each in fields(value)) + "}"
        )
    if value is None or value == ():
        return "NULL"
    if isinstance(value, tuple):
        return _array(f"const {_STRUCTS[type(value[0]).__name__]}", list(map(initializer, value)))
    if isinstance(value, Word):
        return str(value.code)
    if isinstance(value, list):  # The words of a key or an action, or the pairs of a multicast group.
        if value and isinstance(value[0], tuple):
            return _array("p4_replica", [f"{{{port}, {instance}}}" for port, instance in value])
        return _array("uint64_t", list(map(initializer, value)))
    return repr(value) if isinstance(value, float) else f"{int(value)}u"


def _array(element: str, items: Sequence[str]) -> str:
    return f"({element}[]){{{', '.join(items)}}}"


class _Recorder:
    """Stands in for a switch's library, and writes down as C the calls that install its entries."""

    def __init__(self, real: Any) -> None:
        self._real = real
        self.statements: list[str] = []

    def __getattr__(self, function: str) -> Any:
        def record(*arguments: Any) -> int:
            if len(arguments) > 1:
                self.statements.append(f"    {function}(sw, {', '.join(map(initializer, arguments[1:]))});\n")
            return 1

        return getattr(self._real, function) if function.isupper() else record


def _installer(name: str, program: int, bundle: Bundle, switch: str) -> str:
    loaded = load_program(switch, bundle.program(switch))
    library = copy(loaded.library)
    library.c = recorder = _Recorder(library.c)
    EmbeddedSwitch(replace(loaded, library=library)).install(bundle.entries(switch))
    start = f"p4_switch *p4_create{program}(void);\nstatic p4_switch *{name}(void)\n{{\n"
    return f"{start}    p4_switch *sw = p4_create{program}();\n{''.join(recorder.statements)}    return sw;\n}}\n"


def scene_sources(targets_switches: bool) -> tuple[str, list[str]]:
    """The scenes, and the C of their P4 programs. Program n must be built with `p4_create` renamed `p4_create<n>`."""
    programs: dict[str, Translation] = {}
    functions: list[str] = []
    scenes = [_scene(bundle, programs, functions) for bundle in bundles()]
    lines = [
        '#include "scene.h"',
        *functions,
        f"const scene scenes[] = {{{', '.join(scenes)}}};",
        f"const uint32_t scene_count = {len(scenes)};",
        f"const bool targets_switches = {int(targets_switches)};",
    ]
    return "\n".join(lines) + "\n", [each.c_source for each in programs.values()]


def _scene(bundle: Bundle, programs: dict[str, Translation], functions: list[str]) -> str:
    plan, topology = bundle.plan, Topology(bundle.plan.fabric)
    processors = processor_configs(plan, topology)
    ports = Topology(with_processors(topology, processors)).ports
    numbers = {name: number for number, name in enumerate(ports)}
    nodes = dict.fromkeys(ports, "{0}")
    for switch in topology.switches:
        text, name = bundle.program(switch), f"create_switch{len(functions)}"
        if text not in programs:
            programs[text] = translate(switch, text)
        functions.append(_installer(name, list(programs).index(text), bundle, switch))
        nodes[switch] = f"{{.create_switch = {name}}}"
    for switch, config in processors.items():
        own = f"&(const processor_config){initializer(config)}"
        nodes[processor_of(switch)] = f"{{.processor = {own}, .processor_of = {numbers[switch]}}}"
    links = []
    for name, wires in ports.items():
        for port, peer, peer_port, wire in wires:
            link = {"node": numbers[name], "port": port, "peer": numbers[peer], "peer_port": peer_port, "mtu": wire.mtu}
            fields = {**link, "internal": is_internal(name, peer), "rate": float(wire.rate), "delay": wire.delay}
            links.append("{" + ", ".join(f".{field} = {initializer(value)}" for field, value in fields.items()) + "}")
    group = group_config(plan, plan.groups[0], topology)
    # Small rings fill their windows with short calls, and are quick to allocate.
    small = {name: replace(getattr(group, name), mtu=64, window=4) for name in ("everyone", "leaders")}
    small["traffic"] = replace(group.traffic, paths=2, cell=1)
    members = [
        _array("scene_node", list(nodes.values())),
        str(len(nodes)),
        _array("const sim_link", links),
        str(len(links)),
        f"&(const epic_group){initializer(replace(group, **small))}",
        initializer(tuple(numbers[host] for host in plan.groups[0].hosts)),
    ]
    return "{" + ",\n".join(members) + "}"
