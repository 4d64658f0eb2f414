"""Stored JSON documents, each of which states its format's version.

What one release stores, every later one opens. So a stored field is never renamed or removed, and a new one has a
default that means what its absence meant. tests/project/test_stored.py holds samples to that.
"""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from epic.support.encoding import encode_json
from epic.support.errors import InputError, suggest
from epic.support.files import read_text

T = TypeVar("T")
MAX_FILE_BYTES = 1 << 30


class _Versioned(msgspec.Struct):
    version: int


class _Members(list[tuple[str, Any]]):
    """A JSON object as it was written, repeated names included."""


def parse_versioned(text: str, shape: type[T], version: int, name: str) -> T:
    """`version` is the latest. Nothing in the text is passed over, since a default would take its place unseen."""
    try:
        found = msgspec.json.decode(text, type=_Versioned).version
        if found > version:
            raise InputError(f"{name} has format version {found}, but this epicc reads {version}: upgrade epicc")
        if found < 1:
            raise ValueError(f"there is no format version {found}")
        document = msgspec.json.decode(text, type=shape)
        understood = encode_json(document)
        if understood != msgspec.json.format(text.encode(), indent=-1):
            _require_understood(json.loads(text, object_pairs_hook=_Members), json.loads(understood), name, "$")
        return document
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise InputError(f"{name} is damaged: {error}") from None


def read_versioned(path: Path, shape: type[T], version: int) -> T:
    return parse_versioned(read_text(path, MAX_FILE_BYTES), shape, version, str(path))


def to_json(document: object) -> str:
    return msgspec.json.format(encode_json(document), indent=2).decode() + "\n"


def _require_understood(written: Any, understood: Any, name: str, place: str) -> None:
    if isinstance(written, _Members):
        seen = set()
        for key, value in written:
            if key in seen:
                raise InputError(f"{name} gives {key!a} twice at `{place}`")
            if key not in understood:
                hint = f"if a later epicc wrote it, upgrade; otherwise, {suggest(key, list(understood))}"
                raise InputError(f"{name} has an unknown field {key!a} at `{place}`: {hint}")
            seen.add(key)
            _require_understood(value, understood[key], name, f"{place}.{key}")
    elif isinstance(written, list):
        # A set may have lost repeats, but holds no objects.
        for index, pair in enumerate(zip(written, understood, strict=False)):
            _require_understood(*pair, name, f"{place}[{index}]")
