"""Fabrics from files: our own, and those that other tools keep."""

from __future__ import annotations

from pathlib import Path

from epic.ir.fabric import Fabric
from epic.lang.fabrics import own_fabric
from epic.lang.imports.detect import choose_reader
from epic.lang.imports.draft import Draft
from epic.lang.names import NodeNames
from epic.lang.syntax import parse
from epic.support.errors import InputError
from epic.support.source import MAX_SPEC_BYTES, Source

MAX_FILE_BYTES = 8 << 20


def read_fabric_file(path: Path, target: str) -> Fabric:
    """The fabric in a file of any format that `--fabric` takes."""
    return read_named_fabric(path, target)[0]


def read_named_fabric(path: Path, target: str) -> tuple[Fabric, NodeNames]:
    source = Source.read_pasted(path, MAX_FILE_BYTES)
    reader = choose_reader(source)
    if reader is None:
        fabric, names = _read_spec(source, target)
    else:
        draft = Draft(source, target)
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
