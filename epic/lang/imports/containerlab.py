"""containerlab's topology files, which do not say which nodes are hosts."""

from __future__ import annotations

import re
from typing import NamedTuple

from epic.formats.columns import Field
from epic.formats.document import Item
from epic.ir import units
from epic.lang.imports.draft import Draft, End
from epic.lang.imports.host_commands import HostCommands
from epic.lang.properties import WIRE_READERS
from epic.support.errors import SourceError, Span, suggest
from epic.support.phrases import some
from epic.targets.registry import DEFAULT_TARGET, target_names

LABEL = "epic-kind"
_ROLES = ("host", *target_names())
_COMPUTERS = ("linux", "ext-container", "generic_vm", "k8s-kind", "host")
_OUTSIDE = ("host", "macvlan", "mgmt-net")
_FORWARDS = re.compile(
    r"(?<![a-z])(frr|frrouting|bird|quagga|bmv2|p4|ovs|sonic|(super)?spine|leaf|tor|sw|switch|router)(e?s)?(?![a-z])"
)
_MAX_MTU = 9216  # Below containerlab's usual 9500.
_SHAPE = "a containerlab file has 'topology', and under it 'nodes' and 'links'"


class _Node(NamedTuple):
    span: Span
    kind: str
    role: str
    """From our label, if it has one."""
    description: str
    """Its name, group and image, in which to look for signs of a switch."""
    commands: list[Item]
    """The `exec` lists that it has or inherits, the most general first."""


class _Plug(NamedTuple):
    """What the file says of one end of a link."""

    interface: str
    address: Item
    mac: Item

    @property
    def given(self) -> dict[str, Field]:
        items = {"address": self.address, "mac": self.mac}
        return {name: Field(item.text(f"the {name}"), item.span) for name, item in items.items() if item.value}


class _Cable(NamedTuple):
    a: End
    b: End
    mtu: int | None
    plugs: list[_Plug]


def read_containerlab(document: Item, draft: Draft) -> None:
    topology = document.require("topology", _SHAPE)
    if name := document.get("name"):
        draft.call(name.text("the name of the lab"))
    entries = topology.require("nodes", _SHAPE).pairs("from node names to settings")
    nodes = {key.text("a name"): _node(key, settings, topology) for key, settings in entries}
    cables = _cables(topology.require("links", _SHAPE), nodes, draft)
    peers: dict[str, list[str]] = {name: [] for name in nodes}
    for a, b, *_ in cables:
        peers[a.node].append(b.node)
        peers[b.node].append(a.node)
    hosts = _add_nodes(nodes, peers, draft)
    if not hosts:
        kinds = some(dict.fromkeys(node.kind for node in nodes.values()), 12)
        hint = f"link a node of kind 'linux', or one with the label '{LABEL}: host'"
        span = entries[0][0].span if entries else topology.span
        raise SourceError(span, f"this lab has no host among its kinds: {kinds}", hint)
    setups = {name: _commands(nodes[name]) for name in hosts if draft.takes_addresses}
    for a, b, mtu, plugs in cables:
        if a.node != b.node and a.node in hosts and b.node in hosts:
            hint = f"if one is a switch, give it the label '{LABEL}: {DEFAULT_TARGET}'"
            raise SourceError(a.span, f"{a.node!r} and {b.node!r} are linked, but both seem to be hosts", hint)
        given = None
        for end, own, far in zip((a, b), plugs, plugs[::-1], strict=True):
            if end.node in setups:
                given = _attachment(setups[end.node], own, far)
        draft.add_link(a, b, given, **({"mtu": min(mtu, _MAX_MTU)} if mtu else {}))
    if any(cable.mtu and cable.mtu > _MAX_MTU for cable in cables):
        draft.assume("mtu", f"{_MAX_MTU} for each link that gives more")
    draft.assume("ports", "a switch's port is the last number in its interface's name")


def _commands(node: _Node) -> HostCommands:
    return HostCommands(command for listed in node.commands for command in listed.elements("commands"))


def _attachment(commands: HostCommands, own: _Plug, far: _Plug) -> dict[str, Field]:
    """Unless a route names another, the gateway is the address of the switch's end."""
    given = commands.settings(own.interface, own.given)
    if "address" in given and (gateway := far.given.get("address")):
        given.setdefault("gateway", Field(gateway.text.partition("/")[0], gateway.span))
    return given


def _node(key: Item, settings: Item, topology: Item) -> _Node:
    settings.pairs("of the node's settings")
    layers = [settings, topology.get("defaults")]

    def inherited(setting: str) -> str:
        return next((layer.get(setting).text(f"the {setting}") for layer in layers if layer.get(setting)), "")

    # A node's own settings come first, then its group's, its kind's and the defaults.
    layers.insert(1, topology.get("groups").get(inherited("group")))
    layers.insert(2, topology.get("kinds").get(inherited("kind")))
    role = ""
    if label := next(filter(None, (layer.get("labels").get(LABEL) for layer in layers)), None):
        role = label.text("'host' or a kind of switch").lower()
        if role not in _ROLES:
            raise SourceError(label.span, f"unknown {LABEL} {role[:80]!r}", suggest(role[:80], _ROLES))
    if not role and not inherited("kind"):
        raise SourceError(key.span, "this node has no kind", "give it one, such as 'kind: linux' for a host")
    description = " ".join(text[:200] for text in (key.text("a name"), inherited("group"), inherited("image")))
    commands = [layer.get("exec") for layer in reversed(layers)]
    return _Node(key.span, inherited("kind")[:200].lower(), role, description.lower(), commands)


def _cables(links: Item, nodes: dict[str, _Node], draft: Draft) -> list[_Cable]:
    cables = []
    taken: dict[tuple[str, str], Span] = {}
    listed = links.elements("links")
    for link in listed:
        if link.get("endpoint") and link.get("type"):  # The one-ended types: vxlan, macvlan, dummy and so on.
            continue
        items = link.require("endpoints", 'write: - endpoints: ["a:eth1", "b:eth1"]').elements("two endpoints")
        if len(items) != 2:
            raise SourceError(link.span, f"a link has two endpoints, not {len(items)}", "write one link for each cable")
        ends, plugs = [], []
        addresses = link.get("ipv4").elements("addresses") if draft.takes_addresses else []
        for index, item in enumerate(items):
            node, interface = _endpoint(item)
            plugs.append(
                _Plug(interface, addresses[index] if index < len(addresses) else item.get("ipv4"), item.get("mac"))
            )
            if node in nodes:
                if interface and (node, interface) in taken:
                    notes = ((taken[node, interface], "first used here"),)
                    raise SourceError(item.span, "this interface has two links", "use another", notes)
                taken[node, interface] = item.span
                number = re.search(r"(?<![0-9])[0-9]{1,9}$", interface)
                ends.append(End(node, item.span, int(number[0]) if number else None))
            elif node not in _OUTSIDE:
                raise SourceError(item.span, f"unknown node {node[:80]!r}", suggest(node[:80], nodes))
        if len(ends) == 2:
            mtu = link.get("mtu").read("mtu", _mtu) if link.get("mtu") else None
            cables.append(_Cable(ends[0], ends[1], mtu, plugs))
    if len(cables) < len(listed):
        draft.assume("left out", f"each link that leaves the lab, {len(listed) - len(cables)} of {len(listed)}")
    return cables


def _endpoint(item: Item) -> tuple[str, str]:
    if isinstance(item.value, dict):
        node = item.require("node", "an endpoint has 'node' and 'interface'").text("the name of a node")
        return node, item.get("interface").text("an interface") if item.get("interface") else ""
    node, _, interface = item.text('an endpoint, such as "leaf1:eth1"').partition(":")
    return node.strip(), interface.strip()


def _mtu(text: str) -> int:
    size = units.parse_size(text)
    return size if size > _MAX_MTU else int(WIRE_READERS["mtu"](text))


def _add_nodes(nodes: dict[str, _Node], peers: dict[str, list[str]], draft: Draft) -> dict[str, None]:
    """Returns the hosts, in order."""

    def is_stub(name: str) -> bool:
        return nodes[name].kind in _COMPUTERS and len(peers[name]) == 1

    hosts: dict[str, None] = {}
    routers = []
    for name, node in nodes.items():
        if not peers[name]:
            continue
        is_host = node.role == "host" if node.role else node.kind in _COMPUTERS
        could_forward = is_host and not node.role and len(peers[name]) > 1
        if could_forward and (_FORWARDS.search(node.description) or any(map(is_stub, peers[name]))):
            routers.append(name)
            is_host = False
        if is_host:
            hosts[name] = None
            draft.add_host(name, node.span)
        else:
            draft.add_switch(name, node.span, node.role or None)
    if guessed := [name for name in hosts if not nodes[name].role]:
        kinds = some(dict.fromkeys(nodes[name].kind for name in guessed))
        draft.assume("hosts", f"{some(guessed)}, being of kind {kinds} (the label {LABEL} overrides this)")
    if others := dict.fromkeys(
        n.kind for name, n in nodes.items() if peers[name] and not n.role and n.kind not in _COMPUTERS
    ):
        draft.assume("switches", f"the nodes of kind {some(others)}")
    if routers:
        draft.assume("switches", f"also {some(routers)}, by name, image or links (the label {LABEL} overrides this)")
    if unlinked := [name for name in nodes if not peers[name]]:
        draft.assume("left out", f"{some(unlinked)}, for having no link")
    return hosts
