"""The addresses, gateways, MACs and VLANs that a fabric names, and what must hold among them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from ipaddress import IPv4Address, IPv4Interface
from typing import Any

from epic.formats.columns import Field
from epic.ir.entries import format_mac
from epic.ir.fabric import MAX_VLAN, Attachment
from epic.lang.values import Readers, between
from epic.support.errors import SourceError, Span

_SHORTEST_PREFIX = 8
_MAC = re.compile(r"[0-9a-f]{2}([:-])[0-9a-f]{2}(\1[0-9a-f]{2}){4}|[0-9a-f]{4}(\.[0-9a-f]{4}){2}", re.I)
_GROUP_BIT = 1 << 40


def _parse_address(text: str) -> IPv4Interface:
    try:
        address = IPv4Interface(text)
    except ValueError:
        raise ValueError('write an IPv4 address, such as "192.0.2.10/24"') from None
    if address.network.prefixlen < _SHORTEST_PREFIX:
        raise ValueError(f"use a prefix length from {_SHORTEST_PREFIX} to 32")
    return address


def _parse_gateway(text: str) -> IPv4Address:
    try:
        return IPv4Address(text)
    except ValueError:
        raise ValueError('write an IPv4 address without a prefix length, such as "192.0.2.1"') from None


def _parse_mac(text: str) -> int:
    if not _MAC.fullmatch(text):
        raise ValueError('write six bytes, such as "02:00:5e:10:00:01"')
    return int(re.sub("[-:.]", "", text), 16)


OWN_READERS: Readers = {"address": _parse_address, "mac": _parse_mac}
"""What a switch may say of itself."""
ATTACHMENT_READERS: Readers = {**OWN_READERS, "gateway": _parse_gateway, "vlan": between(1, MAX_VLAN)}


@dataclass(frozen=True)
class Addressing:
    """What is given for a switch, or for a host's end of a link."""

    spans: dict[str, Span] = field(default_factory=dict)
    """Where each of the fields below was given."""
    address: IPv4Interface | None = None
    gateway: IPv4Address | None = None
    mac: int | None = None
    vlan: int = 0

    def __bool__(self) -> bool:
        return bool(self.spans)

    def counted_up(self, index: int, node: str) -> Addressing:
        """That of a later element of an array."""
        if not index or not self:
            return self
        address = self.address
        if address:
            subnet, number = address.network, int(address) + index
            last = int(subnet.broadcast_address) - (subnet.prefixlen < 31)
            if subnet.prefixlen < 32 and number > last:
                message = f"the addresses run off the subnet {subnet} at '{node}'"
                raise SourceError(self.spans["address"], message, "start lower, or use a shorter prefix")
            address = IPv4Interface((number, subnet.prefixlen))
        return replace(self, address=address, mac=None if self.mac is None else self.mac + index)


def read_addressing(given: Mapping[str, Field]) -> Addressing:
    """From the text of each attribute, in another tool's file."""
    values: dict[str, Any] = {}
    for name, (text, span) in given.items():
        try:
            values[name] = ATTACHMENT_READERS[name](text)
        except ValueError as error:
            raise SourceError(span, f"bad {name} {text[:60]!r}", ascii(str(error)[:200])[1:-1]) from None
    return Addressing({name: each.span for name, each in given.items()}, **values)


class AddressBook:
    def __init__(self) -> None:
        self._owners: dict[str, tuple[str, Span]] = {}
        """By address or MAC."""
        self._gateways: dict[tuple[str, str], Span] = {}
        """By address and switch. Several switches may answer for one, as those of an anycast gateway do."""

    def claim(self, node: str, given: Addressing) -> tuple[str, str]:
        """Returns the node's address, without a prefix length, and its MAC. Either may be empty."""
        address = mac = ""
        if given.address:
            address = str(given.address.ip)
            _check_usable(given.address, f"the address of '{node}'", given.spans["address"])
            self._claim(node, "address", address, given.spans["address"])
        if given.mac is not None:
            mac = format_mac(given.mac)
            if given.mac & _GROUP_BIT or not given.mac:
                message = f"the MAC of '{node}', {mac}, is {'a multicast address' if given.mac else 'all zeros'}"
                raise SourceError(given.spans["mac"], message, "use a unicast MAC, whose first byte is even")
            self._claim(node, "MAC", mac, given.spans["mac"])
        return address, mac

    def attach(self, host: str, switch: str, given: Addressing) -> Attachment:
        _, mac = self.claim(host, given)
        if given.gateway is not None:
            _check_gateway(given.gateway, given.address, given.spans["gateway"])
            self._gateways.setdefault((str(given.gateway), switch), given.spans["gateway"])
        return Attachment(str(given.address or ""), str(given.gateway or ""), mac, given.vlan)

    def check_gateways(self) -> None:
        """Call it once every node has its address."""
        for (gateway, switch), span in self._gateways.items():
            owner, place = self._owners.get(gateway, (switch, span))
            if owner != switch:
                message = f"the gateway {gateway} is the address of '{owner}'"
                hint = f"a gateway is an address of the hosts' own switch, '{switch}'"
                raise SourceError(span, message, hint, ((place, f"'{owner}' gets it here"),))

    def _claim(self, node: str, what: str, value: str, span: Span) -> None:
        if value in self._owners:
            other, place = self._owners[value]
            who = f"two links of '{node}'" if other == node else f"'{other}' and '{node}'"
            notes = ((place, f"'{other}' gets it here"),)
            raise SourceError(span, f"{who} both have the {what} {value}", "change one; arrays count up", notes)
        self._owners[value] = node, span


def _check_gateway(gateway: IPv4Address, address: IPv4Interface | None, span: Span) -> None:
    if address is None:
        raise SourceError(span, "a gateway needs the hosts' address", 'add, say, address = "192.0.2.10/24"')
    subnet = address.network
    if gateway not in subnet:
        hint = "use an address in that subnet"
        if subnet.prefixlen == 32:
            hint = f'give the address a prefix length, as in "{address.ip}/24"'
        raise SourceError(span, f"the gateway {gateway} is outside the subnet {subnet}", hint)
    _check_usable(IPv4Interface((int(gateway), subnet.prefixlen)), "the gateway", span)


def _check_usable(address: IPv4Interface, what: str, span: Span) -> None:
    ip, subnet = address.ip, address.network
    has_ends = subnet.prefixlen < 31  # RFC 3021 gives both addresses of a /31 to nodes.
    if ip.is_multicast:
        fault = "a multicast address"
    elif ip.is_loopback:
        fault = "a loopback address"
    elif ip.is_reserved or ip.packed[0] == 0:
        fault = "a reserved address"
    elif has_ends and ip == subnet.network_address:
        fault = f"the network address of {subnet}"
    elif has_ends and ip == subnet.broadcast_address:
        fault = f"the broadcast address of {subnet}"
    else:
        return
    raise SourceError(span, f"{what}, {ip}, is {fault}", "use one that a node can have")
