"""Calls C through cffi, with the types and prototypes that its own headers declare."""

from __future__ import annotations

import os
import re
import runpy
from collections.abc import Iterator, Sequence
from dataclasses import fields, is_dataclass
from enum import Enum
from pathlib import Path
from typing import Any

import _cffi_backend

from epic.support import native
from epic.support.errors import InputError

CData = Any
"""A C value or pointer, whose fields only the headers know."""
_LINE_MARKER = re.compile(r'^# \d+ "(.*)"(.*)\n', re.M)
_NUMBER_MACRO = re.compile(r"#define \w+ \d+")
_FORMAT_ATTRIBUTE = re.compile(r"__attribute__\(\(format\(.*?\)\)\)")  # Others may change a layout, so cffi refuses.
_loaded: dict[Path, Any] = {}


class Library:
    """`c` has the functions and the constants. Other Python threads run during every call."""

    def __init__(self, path: Path, headers: Sequence[str], includes: Sequence[Path]) -> None:
        self.path, self.ffi = path, declarations(headers, includes)
        # Several switch programs define the same names. None is unloaded, since a thread may still be in it at exit.
        self.c = self.ffi.dlopen(str(path), os.RTLD_NOW | os.RTLD_LOCAL | os.RTLD_NODELETE)

    def new(self, struct: str, value: object) -> CData:
        """A pointer to a struct, filled by field name from a dataclass or a dict. It keeps alive what it points to."""
        kept: list[CData] = []
        try:
            pointer = self.ffi.new(f"{struct} *", self._initializer(self.ffi.typeof(struct), value, kept))
        except OverflowError as error:
            raise InputError(f"a number is out of range for {struct}: {error}") from None
        return self.ffi.gc(pointer, lambda _: kept.clear())

    def as_dict(self, pointer: CData) -> dict[str, Any]:
        return {name: getattr(pointer, name) for name, _ in self.ffi.typeof(pointer).item.fields}

    def text(self, pointer: CData) -> str:
        return bytes(self.ffi.string(pointer)).decode()

    def strerror(self) -> str:
        """Why this thread's latest call failed."""
        return os.strerror(self.ffi.errno)

    def _initializer(self, ctype: Any, value: Any, kept: list[CData]) -> Any:
        if is_dataclass(value):
            # Not vars(), which corrupts memory in Python 3.11 if two threads call it on one object at once.
            value = {field.name: getattr(value, field.name) for field in fields(value)}
        if isinstance(value, dict):
            members = dict(ctype.fields)
            if unknown := value.keys() - members.keys():
                raise TypeError(f"{ctype.cname} has no field {min(unknown)}")
            return {name: self._initializer(members[name].type, each, kept) for name, each in value.items()}
        if isinstance(value, Enum):
            return ctype.relements[f"EPIC_{value.name}"]
        if ctype.kind != "pointer":
            return value
        if isinstance(value, str):
            value = self.ffi.new("char[]", os.fsencode(value))
        elif isinstance(value, tuple):
            items = [self._initializer(ctype.item, each, kept) for each in value]
            # Null if empty, since C may take the length from another field, as for a striped group's members.
            value = self.ffi.new(self.ffi.getctype(ctype.item, "[]"), items) if items else None
        kept.append(value)
        return self.ffi.cast(ctype, value or 0)


def declarations(headers: Sequence[str], includes: Sequence[Path]) -> Any:
    """The FFI of these headers. It is cached as a module, so that only the first process parses any C."""

    def build(directory: Path) -> None:
        from cffi import FFI, recompiler

        source = directory / "headers.c"
        source.write_text("".join(f'#include "{header}"\n' for header in headers))
        flags = ["-E", "-dD", "-w", *native.include_flags(includes)]
        ffi = FFI()
        ffi.cdef(_without_hidden("\n".join(_own_lines(native.run_tool([*native.compiler(), *flags, str(source)])))))
        with (directory / "declarations.py").open("w") as module:
            recompiler.make_py_source(ffi, "declarations", module)

    inputs = [*headers, _cffi_backend.__version__, Path(__file__), *native.toolchain_inputs(includes, "*.h")]
    module = native.cached("headers", inputs, build) / "declarations.py"
    # Each FFI has types of its own, so threads that race must get the same one, which functools.cache does not promise.
    return _loaded.get(module) or _loaded.setdefault(module, runpy.run_path(str(module))["ffi"])


def _own_lines(preprocessed: str) -> Iterator[str]:
    """Leaves out the system's headers, whose common types cffi knows, and all macros but plain numbers."""
    _, *parts = _LINE_MARKER.split(preprocessed)
    pieces = list(zip(parts[::3], parts[1::3], parts[2::3], strict=True))
    own = {file for file, flags, _ in pieces if "3" not in flags and not file.startswith("<")}  # 3 marks the system's.
    for line in "".join(text for file, _, text in pieces if file in own).splitlines():
        if not line.startswith("#") or _NUMBER_MACRO.fullmatch(line):
            yield _FORMAT_ATTRIBUTE.sub("", line)


def _without_hidden(source: str) -> str:
    """Leaves out inline functions and thread-local variables, which cffi can neither parse nor reach."""
    kept, depth, is_hidden = [], 0, False
    for token in re.split(r"([{};]|\bstatic\b|\bextern _Thread_local\b)", source):
        depth += {"{": 1, "}": -1}.get(token, 0)
        if token in ("static", "extern _Thread_local"):
            is_hidden = True
        elif not is_hidden:
            kept.append(token)
        elif depth == 0 and token in ("}", ";"):
            is_hidden = False
    return "".join(kept)
