"""Stored JSON documents, each of which states its format's version."""

from __future__ import annotations

from pathlib import Path
from typing import TypeVar

import msgspec

from epic.errors import InputError
from epic.files import read_text

T = TypeVar("T")
MAX_FILE_BYTES = 1 << 30


class _Versioned(msgspec.Struct):
    version: int


def parse_versioned(text: str, shape: type[T], version: int, name: str) -> T:
    try:
        found = msgspec.json.decode(text, type=_Versioned).version
        if found != version:
            raise InputError(f"{name} has format version {found}, but this epicc reads {version}: upgrade epicc")
        return msgspec.json.decode(text, type=shape)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{name} is damaged: {error}") from None


def read_versioned(path: Path, shape: type[T], version: int) -> T:
    return parse_versioned(read_text(path, MAX_FILE_BYTES), shape, version, str(path))
