"""A bundle's switches, on the embedded switch."""

from __future__ import annotations

from collections.abc import Container

from epic.emit.bundle import Bundle
from epic.softswitch.switch import EmbeddedSwitch, Program, load_program


def build_programs(bundle: Bundle, skipped: Container[str] = ()) -> dict[str, Program]:
    """Switches that run the same text share one build."""
    switches = [each for each in bundle.plan.fabric.switches if each.name not in skipped]
    built: dict[str, Program] = {}
    for switch in switches:
        if (text := bundle.program(switch.name)) not in built:
            built[text] = load_program(f"switch/{switch.name}.p4", text, bundle.includes(switch.name))
    return {switch.name: built[bundle.program(switch.name)] for switch in switches}


def start_switches(bundle: Bundle) -> dict[str, EmbeddedSwitch]:
    switches = {name: EmbeddedSwitch(program) for name, program in build_programs(bundle).items()}
    for name, switch in switches.items():
        switch.install(bundle.entries(name))
    return switches
