"""Fabrics from files: our own, and those that other tools keep. The content tells the format, or else the name."""

from __future__ import annotations

import re
from collections.abc import Callable
from pathlib import Path, PurePath

from epic.formats.json_document import parse_json
from epic.ir.fabric import Fabric
from epic.lang.fabrics import own_fabric
from epic.lang.imports.containerlab import read_containerlab
from epic.lang.imports.draft import Draft
from epic.lang.imports.p4_tutorial import read_p4_tutorial
from epic.lang.imports.slurm import read_slurm, read_slurm_yaml
from epic.lang.imports.table import read_table
from epic.lang.names import NodeNames
from epic.lang.syntax import parse
from epic.support.errors import InputError, SourceError
from epic.support.source import MAX_SPEC_BYTES, Source

MAX_FILE_BYTES = 8 << 20
Reader = Callable[[Source, Draft], None]


def read_fabric_file(path: Path, target: str, addresses: bool = False) -> Fabric:
    """The fabric in a file of any format that `--fabric` takes."""
    return read_named_fabric(path, target, addresses)[0]


def read_named_fabric(path: Path, target: str, addresses: bool = False) -> tuple[Fabric, NodeNames]:
    """The `addresses` of another tool's file are taken only if asked for. Those of a spec always are."""
    source = Source.read_pasted(path, MAX_FILE_BYTES)
    reader = _choose_reader(source)
    if reader is None:
        fabric, names = _read_spec(source, target)
    else:
        draft = Draft(source, target, addresses)
        reader(source, draft)
        fabric, names = draft.finish()
    names.arrays.setdefault("host", dict(enumerate(fabric.hosts)))
    return fabric, names


def _read_spec(source: Source, target: str) -> tuple[Fabric, NodeNames]:
    if len(source.text.encode()) > MAX_SPEC_BYTES:
        raise InputError(f"{source.name} is larger than the limit of {MAX_SPEC_BYTES >> 20} MiB")
    found = own_fabric(source, parse(source), target)
    if found is None:
        raise InputError(f"{source.name} has no fabric statement")
    if not found[0].hosts:
        raise InputError(f"{source.name} has no host")
    return found


def _read_json(source: Source, draft: Draft) -> None:
    document = parse_json(source)
    (read_containerlab if document.get("topology") else read_p4_tutorial)(document, draft)


def _read_yaml(source: Source, draft: Draft) -> None:
    from epic.formats.yaml_document import parse_yaml  # PyYAML is slow to import.

    document = parse_yaml(source)
    (read_slurm_yaml if isinstance(document.value, list) else read_containerlab)(document, draft)


def _read_graphviz(source: Source, draft: Draft) -> None:
    from epic.lang.imports.graphviz import read_graphviz  # So is pydot.

    read_graphviz(source, draft)


_SIGNATURES: tuple[tuple[str, Reader | None], ...] = (
    (r'\A\s*\{\s*"', _read_json),
    (r"^[ \t]*fabric\s+\w+\s*(\{|=\s*\w+\s*\()", None),
    (r"^[ \t]*(Switch|Block|Ring)Name[ \t]*=", read_slurm),
    (r"""^[ \t]*-\s+["']?topology["']?[ \t]*:""", _read_yaml),
    (r"""^[ \t]*(strict\s+)?(di)?graph\b\s*(\w+|"[^"\n]*")?\s*\{""", _read_graphviz),
    (r"""^[ \t]*["']?topology["']?[ \t]*:[ \t]*(\{|(&\S+)?\s*^[ \t]+["']?[\w-]+["']?[ \t]*:)""", _read_yaml),
)
_SUFFIXES: dict[str, Reader | None] = {
    ".epic": None,
    ".json": _read_json,
    ".yml": _read_yaml,
    ".yaml": _read_yaml,
    ".conf": read_slurm,
    ".dot": _read_graphviz,
    ".gv": _read_graphviz,
    ".csv": read_table,
    ".tsv": read_table,
}


def _choose_reader(source: Source) -> Reader | None:
    """None for a file in our own language."""
    lines = (line.partition("#")[0].rstrip() for line in source.text.split("\n"))
    text = "\n".join(filter(None, lines))
    if not text:
        raise SourceError(source.at(1, 1), "this file is empty, or holds only comments", "describe a fabric in it")
    for signature, reader in _SIGNATURES:
        if re.search(signature, text, re.I | re.M):
            return reader
    suffix = PurePath(source.name).suffix.lower()
    if suffix in _SUFFIXES:
        return _SUFFIXES[suffix]
    if re.search(r"\w[ \"]?[,;\t|]", text):
        return read_table
    hint = "give a .epic fabric, a file of containerlab, Slurm, Graphviz or the P4 tutorials, or a CSV"
    raise SourceError(source.at(1, 1), "cannot tell the format of this file", hint)
