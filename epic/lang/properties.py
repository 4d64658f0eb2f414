"""The attributes that links, switches and hosts have, however they are declared."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from epic.ir import units
from epic.ir.cpu import CPUS, MAX_STRIPES, MAX_THREADS, MEASURED, ByteCosts, Cpu
from epic.ir.memory import MAX_MEMORY
from epic.lang import values
from epic.lang.values import between
from epic.support.errors import InputError, suggest

WIRE_READERS: values.Readers = {
    "rate": units.parse_rate,
    "delay": between(0, 10, units.parse_duration),
    "mtu": between(576, 9216, units.parse_size),
    "loss": units.parse_fraction,
}
SWITCH_READERS: values.Readers = {
    "memory": between(0, MAX_MEMORY, units.parse_size),
    "pipes": between(1, 4),
    "breakout": between(1, 8),
    "loopback": between(0, 16),
}


def _named_cpu(text: str) -> Cpu:
    if text.lower() not in CPUS:
        raise ValueError(f"use {' or '.join(CPUS)}")
    return CPUS[text.lower()]


def _duration_up_to(longest: str) -> Callable[[str], float]:
    def read(text: str) -> float:
        seconds = 0.0 if text.strip() == "0" else units.parse_duration(text)
        if seconds > units.parse_duration(longest):
            raise ValueError(f"use at most {longest}")
        return seconds

    return read


CPU_READERS: values.Readers = {
    "cpu": _named_cpu,
    "threads": between(1, MAX_THREADS),
    "stripes": between(1, MAX_STRIPES),
    "message_time": _duration_up_to("1ms"),
    "byte_time": _duration_up_to("1us"),
    "min_retransmit": _duration_up_to("10s"),
}


def take_cpu(settings: dict[str, Any]) -> Cpu | None:
    """Removes a host's attributes from the settings. None if there are none."""
    given = {name: settings.pop(name) for name in CPU_READERS if name in settings}
    if not given:
        return None
    cpu: Cpu = given.pop("cpu", MEASURED)
    if "stripes" in given:
        given.setdefault("threads", given["stripes"])
    if "message_time" in given:
        given["message_ns"] = round(given.pop("message_time") * 1e9, 6)
    if "byte_time" in given:
        picoseconds = round(given.pop("byte_time") * 1e12, 6)
        given["tree_ps"] = given["ring_ps"] = ByteCosts(picoseconds, picoseconds, picoseconds, picoseconds)
    return replace(cpu, **given)


def read_cpu(text: str) -> Cpu:
    """From a host's attributes without their braces, as `--cpu` takes them. A word alone is the value of `cpu`."""
    settings = {}
    for part in text.split(","):
        key, _, value = part.partition("=") if "=" in part else ("cpu", "", part)
        if (name := key.strip().lower()) not in CPU_READERS:
            raise InputError(f"--cpu: a host has no attribute {key.strip()!a}: {suggest(name, CPU_READERS)}")
        if name in settings:
            raise InputError(f"--cpu: {name} is given twice")
        try:
            settings[name] = CPU_READERS[name](value.strip())
        except ValueError as error:
            raise InputError(f"--cpu: bad {name}: {error}") from None
    return take_cpu(settings) or MEASURED
