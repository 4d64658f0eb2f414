"""A running instance of a P4 program, and its control plane."""

from __future__ import annotations

import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import msgspec

from epic.ir.entries import MulticastGroup, SwitchEntries, TableEntry, fitted, matching_names
from epic.softswitch.model import VALUE_SET_KEY, ArrayInfo, TableInfo
from epic.support import native
from epic.support.errors import InputError, ToolError, suggest
from epic.support.files import data_directory
from epic.support.headers import CData, Library

NATIVE = Path(__file__).parent / "native"
_RECIRCULATION_GBPS = 100
_UNUSED_IS_FINE = ("-Wno-unused", "-Wno-unused-parameter", "-Wno-type-limits", "-Wno-missing-braces")


@dataclass(frozen=True)
class Program:
    library: Library
    tables: list[TableInfo]
    arrays: list[ArrayInfo]


def load_program(name: str, text: str) -> Program:
    """Translates and builds P4 text, unless the cache already has it."""

    def build(directory: Path) -> None:
        from epic.softswitch.translate import translate

        translation = translate(name, text)
        (directory / "program.c").write_text(translation.c_source)
        (directory / "interface.json").write_bytes(msgspec.json.encode((translation.tables, translation.arrays)))
        sources = [directory / "program.c", NATIVE / "p4_switch.c", native.CORE / "crc32.c"]
        native.link_library(directory / "program.so", sources, [NATIVE, native.CORE], _UNUSED_IS_FINE)

    translator = [*sorted(NATIVE.parent.glob("*.py")), data_directory("grammar") / "p4.lark"]
    shared = [native.CORE / name for name in ("bytes.h", "checksum.h", "crc32.h", "crc32.c")]
    return _open(native.cached("switch", [text, *translator, *shared, *native.toolchain_inputs([NATIVE])], build))


@cache
def _open(directory: Path) -> Program:
    library = Library(directory / "program.so", ["p4_switch.h"], [NATIVE])
    interface = (directory / "interface.json").read_bytes()
    return Program(library, *msgspec.json.decode(interface, type=tuple[list[TableInfo], list[ArrayInfo]]))


def _find(name: str, names: list[str], what: str) -> int:
    found = matching_names(name, names)
    if len(found) != 1:
        raise InputError(f"the P4 program has no single {what} '{name}': {suggest(name, names)}")
    return names.index(found[0])


def _padded(values: list[int], length: int) -> list[int]:
    return values + [0] * (length - len(values))


class EmbeddedSwitch:
    def __init__(self, program: Program) -> None:
        self._program, self._c, self._ffi = program, program.library.c, program.library.ffi
        self._table_numbers: dict[str, int] = {}
        self.handle: CData = self._ffi.cast("void *", self._c.p4_create())
        """The `p4_switch *` that C drivers take. It is untyped, since each library has types of its own."""
        if not self.handle:
            raise ToolError("there is not enough memory for the switch's registers")
        weakref.finalize(self, self._c.p4_destroy, self.handle)

    def install(self, entries: SwitchEntries) -> None:
        for entry in entries.tables:
            self._add_entry(entry)
        for group in entries.multicast:
            self._set_multicast(group)
        for port in entries.ports:
            numbers = (fitted(number, 9, "port")[0] for number in (port.number, port.device_port))
            self._c.p4_bind_port(self.handle, *numbers)
        for device_port in entries.recirculation:
            self._c.p4_loop_port(self.handle, fitted(device_port, 9, "port")[0], _RECIRCULATION_GBPS)
        for port in entries.loopback:
            if not 0 < port.gbps < 1 << 16:
                raise InputError(f"loopback port {port.label} cannot run at {port.gbps} Gbps")
            self._c.p4_loop_port(self.handle, fitted(port.device_port, 9, "port")[0], port.gbps)
        for name, values in entries.value_sets.items():
            for value in values:
                self._add_entry(TableEntry(name, {VALUE_SET_KEY: value}, "NoAction", {}))

    def read(self, name: str, index: int) -> list[int]:
        """An element of a register or a counter, in each pipe. A struct's fields are joined, the first highest."""
        number = _find(name, [array.name for array in self._program.arrays], "register or counter")
        array = self._program.arrays[number]
        if not 0 <= index < array.size:
            raise InputError(f"'{name}' has {array.size} elements, and none at {index}")
        buffer, values = self._ffi.new("uint8_t[]", -(-array.width // 8)), []
        for pipe in range(array.pipes):
            self._c.p4_read_array(self.handle, number, pipe, index, buffer)
            values.append(int.from_bytes(self._ffi.buffer(buffer)[:], "big") >> -array.width % 8)
        return values

    def counts(self, wanted: Mapping[str, Sequence[int]]) -> dict[str, dict[int, int]]:
        """Elements of several 64-bit counters, by name and index. Counters that the program lacks are left out."""
        found, buffer, read = {}, self._ffi.new("uint8_t[8]"), self._c.p4_read_array
        for number, array in enumerate(self._program.arrays):
            if (name := array.name.rpartition(".")[2]) in wanted and (array.width, array.pipes) == (64, 1):
                values = found[name] = dict.fromkeys(wanted[name], 0)
                for index in (index for index in values if 0 <= index < array.size):
                    read(self.handle, number, 0, index, buffer)
                    values[index] = int.from_bytes(self._ffi.buffer(buffer)[:], "big")
        return found

    def process(self, port: int, frame: bytes, now_ns: int = 0) -> list[tuple[int, bytes]]:
        """One frame in, and the frames that it causes with their ports. For tools and tests; drivers stay in C."""
        output: list[tuple[int, bytes]] = []

        def collect(_: CData, out_port: int, data: CData, length: int) -> None:
            output.append((out_port, self._ffi.buffer(data, length)[:]))

        emit = self._ffi.callback("p4_emit *", collect)
        self._c.p4_process(self.handle, port, frame, len(frame), now_ns, emit, self._ffi.NULL)
        return output

    def _table_number(self, name: str) -> int:
        if name not in self._table_numbers:
            self._table_numbers[name] = _find(name, [table.name for table in self._program.tables], "table")
        return self._table_numbers[name]

    def _key(self, number: int, entry: TableEntry) -> tuple[list[int], list[int], int]:
        """Its values, its masks and its priority."""
        values, masks, priority = [], [], 0
        for key in self._program.tables[number].keys:
            value, prefix = fitted(entry.match[key.name], key.width, key.name)
            length = key.width if prefix is None or key.match != "lpm" else prefix
            values.append(value)
            masks.append((1 << key.width) - (1 << key.width - length))
            priority += length
        return _padded(values, self._c.P4_MAX_KEYS), _padded(masks, self._c.P4_MAX_KEYS), priority

    def _locate(self, entry: TableEntry) -> tuple[CData, ...]:
        number = self._table_number(entry.table)
        return self.handle, number, *self._key(number, entry)[:2]

    def _add_entry(self, entry: TableEntry) -> None:
        number = self._table_number(entry.table)
        table = self._program.tables[number]
        action = next((index for index, each in enumerate(table.actions) if each.name == entry.action), None)
        if action is None:
            raise InputError(f"table '{entry.table}' has no action '{entry.action}'")
        widths = table.actions[action].parameters
        entry.require_names((key.name for key in table.keys), widths)
        *arrays, priority = self._key(number, entry)
        parameters = [fitted(entry.parameters[name], width, name)[0] for name, width in widths.items()]
        parameters = _padded(parameters, self._c.P4_MAX_PARAMETERS)
        if not self._c.p4_add_entry(self.handle, number, *arrays, priority, action, parameters):
            raise ToolError("there is not enough memory for the switch's tables")

    def _set_multicast(self, group: MulticastGroup) -> None:
        identifier, replicas = group.checked()
        if not self._c.p4_set_multicast(self.handle, identifier, replicas, len(replicas)):
            raise ToolError("there is not enough memory for the switch's multicast groups")

    def remove(self, entries: SwitchEntries) -> None:
        for entry in entries.tables:
            self._c.p4_remove_entry(*self._locate(entry))
        for group in entries.multicast:
            self._set_multicast(MulticastGroup(group.id, []))

    def hits(self, entries: SwitchEntries) -> int:
        """How many packets have matched these entries."""
        return sum(self._c.p4_entry_hits(*self._locate(entry)) for entry in entries.tables)

    def entry_count(self) -> int:
        return int(self._c.p4_entry_count(self.handle))
