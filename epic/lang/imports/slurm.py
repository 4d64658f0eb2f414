"""Slurm's `topology.conf` and `topology.yaml`, as its tree plugin reads them."""

from __future__ import annotations

import re
from collections.abc import Iterator

from epic.formats.columns import Field
from epic.formats.document import Item
from epic.ir.fabric import MAX_PORTS, RATE_TOPIC, Wire
from epic.ir.units import format_rate
from epic.lang import hostlist
from epic.lang.imports.draft import Draft, End
from epic.support.errors import SourceError, Span, suggest
from epic.support.phrases import mention
from epic.support.source import Source

# `scontrol show topology` prints the same lines, with a Level.
_KEYS = {key.lower(): key for key in ("SwitchName", "Switches", "Nodes", "LinkSpeed", "Level")}
_SETTING = re.compile(r'(\w+)\s*=(?:\s*"([^"]*)"|\s*(?!\s|\w+\s*=)((?:\[[^\[\]]*\]|,\s+(?!\s|\w+\s*=)|\S)+))?\s*')
_USUAL_GIGABITS = (1, 10, 25, 40, 50, 56, 100, 200, 400, 800, 1600)
_EXAMPLE = "write: SwitchName=leaf1 Nodes=node[01-08]"
_YAML_KEYS = {"switch": "SwitchName", "children": "Switches", "nodes": "Nodes"}
_YAML_EXAMPLE = "under 'switches', write: - { switch: leaf1, nodes: 'node[01-08]' }"
_Line = dict[str, Field]


def read_slurm(source: Source, draft: Draft) -> None:
    _add_tree([_settings(source, text, pieces) for text, pieces in _joined_lines(source)], draft)


def read_slurm_yaml(document: Item, draft: Draft) -> None:
    topologies = document.elements("topologies")
    trees = [each for each in topologies if each.get("tree")]
    if not trees:
        hint = "blocks, rings and flat topologies describe no switches: give one with 'tree'"
        raise SourceError(document.span, "this file has no tree topology", hint)
    chosen = next(filter(_is_default, trees), trees[0])
    name = chosen.require("topology", "give each topology a name").text("the name of the topology")
    draft.call(name)
    if len(topologies) > 1:
        which = "the cluster's default" if _is_default(chosen) else "the first tree"
        draft.assume("topology", f"{mention(name)}, being {which} of the file's {len(topologies)}")
    switches = chosen.get("tree").require("switches", _YAML_EXAMPLE).elements("switches")
    _add_tree(list(map(_yaml_switch, switches)), draft)


def _is_default(topology: Item) -> bool:
    flag = topology.get("cluster_default")
    return bool(flag) and flag.text("true or false").lower() in ("true", "yes", "on")


def _yaml_switch(switch: Item) -> _Line:
    line: _Line = {}
    for key, value in switch.pairs("with 'switch', and 'nodes' or 'children'"):
        if (name := key.text("a name").lower()) not in _YAML_KEYS:
            raise SourceError(key.span, f"unknown attribute {name[:80]!r}", suggest(name[:80], _YAML_KEYS))
        if names := value.value if isinstance(value.value, list) else [value] if value else []:
            line[_YAML_KEYS[name]] = Field(",".join(each.text("a hostlist") for each in names), value.span)
    if "SwitchName" not in line or len(line) == 1:
        raise SourceError(switch.span, "a switch needs 'switch', and 'nodes' or 'children'", _YAML_EXAMPLE)
    return line


def _add_tree(lines: list[_Line], draft: Draft) -> None:
    for line in lines:
        draft.add_switch(*line["SwitchName"])
    rates = _rates([_speed(line) for line in lines], draft)
    linked: set[frozenset[str]] = set()
    switches = {line["SwitchName"].text for line in lines}
    for line, rate in zip(lines, rates, strict=True):
        parent = End(*line["SwitchName"])
        if "Level" in line and "Switches" in line:
            line.pop("Nodes", None)  # scontrol lists there every node below, not the switch's own.
        for key in [key for key in ("Nodes", "Switches") if key in line]:
            span = line[key].span
            for child in _children(line[key]):
                if key == "Switches" and child not in switches:
                    raise SourceError(span, f"no SwitchName defines {child[:80]!r}", suggest(child, sorted(switches)))
                if key == "Nodes" and child in switches:
                    raise SourceError(span, f"{child[:80]!r} is a switch", "list it under Switches, or rename it")
                if child not in draft:
                    draft.add_host(child, span)
                if (pair := frozenset((child, parent.node))) not in linked:
                    linked.add(pair)
                    draft.add_link(End(child, span), parent, None, **({"rate": rate} if rate else {}))
    draft.assume("links", "one from each switch to each of its Nodes and Switches; the Nodes are the hosts")


def _joined_lines(source: Source) -> Iterator[tuple[str, list[tuple[int, int]]]]:
    """Each line without its comment and with its continuations, and the (offset, line number) of its pieces."""
    parts: list[str] = []
    pieces: list[tuple[int, int]] = []
    length = 0
    for number, line in enumerate([*source.text.split("\n"), ""], start=1):
        line = line.partition("#")[0].rstrip()
        parts.append(line.removesuffix("\\"))
        pieces.append((length, number))
        length += len(parts[-1])
        if not line.endswith("\\"):
            if (text := "".join(parts)).strip():
                yield text, pieces
            parts, pieces, length = [], [], 0


def _settings(source: Source, text: str, pieces: list[tuple[int, int]]) -> _Line:
    def span(offset: int, width: int) -> Span:
        start, number = max(piece for piece in pieces if piece[0] <= offset)
        return source.at(number, offset - start + 1, width)

    line: _Line = {}
    first = position = len(text) - len(text.lstrip())
    while position < len(text):
        match = _SETTING.match(text, position)
        if not match:
            word = text[position:].split(maxsplit=1)[0]
            if word.lower() == "include":
                raise SourceError(span(position, 7), "Include is not followed", "put that file's lines here")
            raise SourceError(span(position, len(word)), f"expected Key=value, not {word[:80]!r}", _EXAMPLE)
        place, key = span(position, len(match[1])), _KEYS.get(match[1].lower())
        if match[1].lower() in ("blockname", "blocksizes", "ringname"):
            raise SourceError(place, "blocks and rings describe no switches", "give a file for topology/tree")
        if key is None:
            raise SourceError(place, f"unknown parameter '{match[1][:80]}'", suggest(match[1][:80], _KEYS.values()))
        if key in line:
            raise SourceError(place, f"{key} is given twice on this line", "give each switch one line, with one list")
        group = 2 if match[2] else 3
        if not match[group]:
            raise SourceError(place, f"{key} has no value", _EXAMPLE)
        line[key] = Field(match[group], span(match.start(group), len(match[group])))
        position = match.end()
    if "SwitchName" not in line:
        raise SourceError(span(first, 1), "this line has no SwitchName", "to continue the line above, end it with \\")
    if "Nodes" not in line and "Switches" not in line:
        raise SourceError(line["SwitchName"].span, "this switch has neither Nodes nor Switches", _EXAMPLE)
    return line


def _children(value: Field) -> list[str]:
    try:
        return hostlist.expand(value.text, MAX_PORTS)
    except ValueError as error:
        raise SourceError(value.span, "bad hostlist", str(error)) from None


def _speed(line: _Line) -> int | None:
    if "LinkSpeed" not in line:
        return None
    text, span = line["LinkSpeed"]
    if not re.fullmatch(r"[0-9]{1,10}", text) or not int(text):
        raise SourceError(span, "bad LinkSpeed", "give a whole number above 0, of at most 10 digits and without a unit")
    return int(text)


def _rates(speeds: list[int | None], draft: Draft) -> list[float | None]:
    """Slurm gives LinkSpeed no unit, so only the numbers themselves can suggest one."""
    given = {speed for speed in speeds if speed}
    if not given:
        return [None] * len(speeds)
    if given == {1}:
        scale, meaning = Wire().rate, f"1 is Slurm's default, and stands for {format_rate(Wire().rate)}"
    elif given <= set(_USUAL_GIGABITS):
        scale, meaning = 1e9, "is in Gbps"
    elif given <= {1000 * speed for speed in _USUAL_GIGABITS}:
        scale, meaning = 1e6, "is in Mbps"
    else:
        scale, meaning = Wire().rate / max(given), f"is relative, with {max(given)} as {format_rate(Wire().rate)}"
    draft.assume(RATE_TOPIC, f"LinkSpeed {meaning}, for the links from its switch down")
    return [max(speed * scale, 1e3) if speed else None for speed in speeds]
