"""One Linux router: its interfaces, matched to the fabric's ports, and how it hashes."""

from __future__ import annotations

import re
from collections.abc import Collection
from ipaddress import IPv4Address
from typing import Any

from epic.support.errors import InputError, ToolError
from epic.support.phrases import some
from epic.tools.trace.shell import Shell

_NUMBERED = re.compile(r"(.*?)([0-9]{1,9})([^0-9]*)")
_SETTINGS = ("fib_multipath_hash_policy", "fib_multipath_hash_fields")
_SOURCE_PORT_FIELD = 0x10


def list_interfaces(shell: Shell, node: str) -> list[dict[str, Any]]:
    [found] = shell.ip(node, ["address show"])
    if isinstance(found, str):
        raise ToolError(f"cannot list the interfaces of {node}: {found}")
    return [each for each in found if "ifname" in each]


def addresses_of(interface: dict[str, Any]) -> list[int]:
    known = interface.get("addr_info", ())
    return [int(IPv4Address(each["local"])) for each in known if (each["family"], each["scope"]) == ("inet", "global")]


class Router:
    def __init__(self, shell: Shell, name: str, ports: Collection[int], pattern: str | None) -> None:
        interfaces = {each["ifname"]: each for each in list_interfaces(shell, name)}
        self.devices = _match_ports(name, ports, interfaces, pattern)
        self.ports = {device: port for port, device in self.devices.items()}
        self.addresses = {address for each in interfaces.values() for address in addresses_of(each)}
        self.masters = {port: interfaces[device].get("master") for port, device in self.devices.items()}
        """The bridge or bond that each port is in, if any."""
        self.dead = {port for port, device in self.devices.items() if "LOWER_UP" not in interfaces[device]["flags"]}
        said = shell.run(name, ["cat", *(f"/proc/sys/net/ipv4/{setting}" for setting in _SETTINGS)]).stdout
        self.policy, self._fields, *_ = (*map(int, re.findall(r"^[0-9]+$", said, re.M)), None, None)

    @property
    def ignores_source_ports(self) -> bool:
        return self.policy in (0, 2) or (self.policy == 3 and not (self._fields or 0) & _SOURCE_PORT_FIELD)

    def members(self, device: str) -> list[int]:
        """The ports behind a device that routes can name."""
        if device in self.ports:
            return [self.ports[device]]
        return [port for port, master in self.masters.items() if master == device]


def _match_ports(router: str, ports: Collection[int], names: Collection[str], pattern: str | None) -> dict[int, str]:
    """Port n is the interface whose last number is n, among a family of names that has all the ports."""
    if pattern is not None or not ports:
        patterns = [pattern or ""]
    else:
        families = {f"{match[1]}{{}}{match[3]}" for name in names if (match := _NUMBERED.fullmatch(name))}
        patterns = sorted(families)
    candidates = [{port: each.replace("{}", str(port)) for port in ports} for each in patterns]
    fitting = [each for each in candidates if all(device in names for device in each.values())]
    if len(fitting) == 1:
        return fitting[0]
    if fitting:
        rivals = " and ".join(repr(each[min(ports)]) for each in fitting)
        raise InputError(
            f"port {min(ports)} of {router} could be {rivals}: name the ports, as in --interfaces 'eth{{}}'"
        )
    raise InputError(
        f"{router} has the interfaces {some(names, 12)}, which do not match its ports in the fabric, "
        f"{some([str(port) for port in ports], 12)}: port n must be " + (repr(pattern) if pattern else "like eth<n>")
    )
