"""What the commands that set a Linux host up say of its interfaces. They are read, and never run."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from ipaddress import IPv4Address, IPv4Interface
from itertools import pairwise

from epic.formats.columns import Field
from epic.formats.document import Item

_SEPARATORS = re.compile(r"""&&|\|\||[;\n"']""")
_ADDRESS = re.compile(r"[0-9]{1,3}(\.[0-9]{1,3}){3}(/[0-9.]{1,15})?")
_ADDS = ("add", "a", "replace", "change")


class HostCommands:
    def __init__(self, commands: Iterable[Item]) -> None:
        self._settings: dict[str, dict[str, Field]] = {}
        """By interface."""
        self._parents: dict[str, str] = {}
        """Of each VLAN's interface."""
        self._gateways: list[Field] = []
        """Those of default routes first."""
        self.neighbours: dict[str, Field] = {}
        """MACs by address."""
        for command in commands:
            for part in _SEPARATORS.split(command.text("a command")):
                words = [Field(word, command.span) for word in part.split()]
                self._read(words[1:] if words and words[0].text == "sudo" else words)

    def settings(self, interface: str, given: Mapping[str, Field]) -> dict[str, Field]:
        """Adds to what is given: the interface's own settings, or those of its first VLAN that has an address."""
        found = {**given, **self._settings.get(interface, {})}
        for vlan, parent in self._parents.items():
            if parent == interface and "address" not in found and "address" in self._settings[vlan]:
                found |= self._settings[vlan]
        for gateway in self._gateways:
            with suppress(KeyError, ValueError):  # A bad address is refused where it is read.
                if IPv4Address(gateway.text) in IPv4Interface(found["address"].text).network:
                    return found | {"gateway": gateway}
        return found

    def _read(self, words: list[Field]) -> None:
        texts = [word.text for word in words if word.text != "-4"]
        program, topic, verb = (*texts, "", "", "")[:3]
        after = {word.text: following for word, following in pairwise(words)}
        before = {word.text: previous for previous, word in pairwise(words)}
        address = next((word for word in words if _ADDRESS.fullmatch(word.text)), None)
        device = after["dev"].text if "dev" in after else ""
        match program.rpartition("/")[2]:
            case "ip" if topic and "address".startswith(topic) and verb in _ADDS and address:
                self._settings.setdefault(device, {}).setdefault("address", address)
            case "ip" if topic and "route".startswith(topic) and verb in _ADDS and "via" in after:
                self._add_gateway(after["via"], "default" in texts or "0.0.0.0/0" in texts)
            case "ip" if topic and "neighbour".startswith(topic[:6]) and address and "lladdr" in after:
                self.neighbours[address.text] = after["lladdr"]
            case "ip" if topic and "link".startswith(topic) and verb == "set" and "address" in after:
                self._settings.setdefault(device or texts[3], {})["mac"] = after["address"]
            case "ip" if verb in _ADDS and {"type", "vlan", "id", "link"} <= after.keys():
                name = after.get("name", before["type"]).text
                self._parents[name] = after["link"].text
                self._settings.setdefault(name, {})["vlan"] = after["id"]
            case "ifconfig" if address:
                mask = f"/{after['netmask'].text}" if "netmask" in after else ""
                self._settings.setdefault(topic, {})["address"] = Field(address.text + mask, address.span)
            case "route" if topic == "add" and "gw" in after:
                self._add_gateway(after["gw"], "default" in texts)
            case "arp" if address and "-s" in texts and address.text in after:
                self.neighbours[address.text] = after[address.text]

    def _add_gateway(self, gateway: Field, is_default: bool) -> None:
        self._gateways.insert(0 if is_default else len(self._gateways), gateway)
