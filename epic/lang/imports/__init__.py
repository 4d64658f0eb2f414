"""Fabrics from files: our own, and those that other tools keep."""

from __future__ import annotations

import re
from pathlib import Path

from epic.ir.fabric import Fabric
from epic.ir.types import SwitchKind
from epic.lang.fabrics import own_fabric
from epic.lang.names import NodeNames
from epic.lang.syntax import parse
from epic.support.errors import InputError
from epic.support.files import read_text
from epic.support.source import MAX_SPEC_BYTES, Source

MAX_FILE_BYTES = 8 << 20

# Left by pasting from a web page or by joining files, and invisible in an editor.
_INVISIBLE = str.maketrans("\xa0\u202f\x85\u2028\u2029\f", " " * 6, "\u200b\ufeff\x1a")
_MARKDOWN_FENCE = re.compile(r"^```\w*[ \t]*$", re.M)


def read_fabric_file(path: Path, target: SwitchKind) -> Fabric:
    """The fabric in a file of any format that `--fabric` takes."""
    return read_named_fabric(path, target)[0]


def read_named_fabric(path: Path, target: SwitchKind) -> tuple[Fabric, NodeNames]:
    # Imported here, so that a spec without --fabric does not pay for them.
    from epic.lang.imports.detect import choose_reader
    from epic.lang.imports.draft import Draft

    source = Source(str(path), _MARKDOWN_FENCE.sub("", read_text(path, MAX_FILE_BYTES).translate(_INVISIBLE)))
    reader = choose_reader(source)
    if reader is None:
        fabric, names = _read_spec(source, target)
    else:
        draft = Draft(source, target)
        reader(source, draft)
        fabric, names = draft.finish()
    names.arrays.setdefault("host", dict(enumerate(fabric.hosts)))
    return fabric, names


def _read_spec(source: Source, target: SwitchKind) -> tuple[Fabric, NodeNames]:
    if len(source.text.encode()) > MAX_SPEC_BYTES:
        raise InputError(f"{source.name} is larger than the limit of {MAX_SPEC_BYTES >> 20} MiB")
    found = own_fabric(source, parse(source), target)
    if found is None:
        raise InputError(f"{source.name} has no fabric statement")
    if not found[0].hosts:
        raise InputError(f"{source.name} has no host")
    return found
