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
from epic.support.log import PROGRESS

NATIVE = Path(__file__).parent / "native"
_RECIRCULATION_GBPS = 100
_UNUSED_IS_FINE = ("-Wno-unused", "-Wno-unused-parameter", "-Wno-type-limits", "-Wno-missing-braces")


@dataclass(frozen=True)
class Program:
    library: Library
    tables: list[TableInfo]
    arrays: list[ArrayInfo]
    reads_queue_depth: bool


def load_program(name: str, text: str, includes: Mapping[str, str] | None = None) -> Program:
    """Translates and builds P4 text, unless the cache already has it. `includes` is as `find_includes` gives it."""

    def build(directory: Path) -> None:
        from epic.softswitch.translate import translate

        PROGRESS.info("building %s for the embedded switch, which is done only once", name)
        translation = translate(name, text, includes)
        (directory / "program.c").write_text(translation.c_source)
        interface = translation.tables, translation.arrays, translation.reads_queue_depth
        (directory / "interface.json").write_bytes(msgspec.json.encode(interface))
        sources = [directory / "program.c", NATIVE / "p4_switch.c", native.CORE / "crc32.c"]
        native.link_library(directory / "program.so", sources, [NATIVE, native.CORE], _UNUSED_IS_FINE)

    translator = [*sorted(NATIVE.parent.glob("*.py")), data_directory("grammar") / "p4.lark"]
    shared = [native.CORE / name for name in ("bytes.h", "checksum.h", "crc32.h", "crc32.c")]
    texts = [text, *(each for pair in sorted((includes or {}).items()) for each in pair)]
    return _open(native.cached("switch", [*texts, *translator, *shared, *native.toolchain_inputs([NATIVE])], build))


@cache
def _open(directory: Path) -> Program:
    library = Library(directory / "program.so", ["p4_switch.h"], [NATIVE])
    interface = (directory / "interface.json").read_bytes()
    return Program(library, *msgspec.json.decode(interface, type=tuple[list[TableInfo], list[ArrayInfo], bool]))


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
        self._action_numbers: dict[tuple[int, str], int] = {}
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

    def process(
        self, port: int, frame: bytes, now_ns: int = 0, queued: Mapping[int, int] | None = None
    ) -> list[tuple[int, bytes]]:
        """One frame in, and the frames that it causes with their ports. For tools and tests; drivers stay in C.

        `queued` has the bytes that wait at some ports.
        """
        output: list[tuple[int, bytes]] = []

        def collect(_: CData, out_port: int, data: CData, length: int) -> None:
            output.append((out_port, self._ffi.buffer(data, length)[:]))

        emit, struct = self._ffi.callback("p4_emit *", collect), self._ffi.cast("p4_switch *", self.handle)
        gauge = self._ffi.callback("p4_queue_gauge *", lambda _, at: queued.get(at, 0)) if queued else self._ffi.NULL
        drivers = struct.queued_bytes, struct.room_at_port
        struct.queued_bytes, struct.room_at_port = gauge, self._ffi.NULL
        self._c.p4_process(self.handle, port, frame, len(frame), now_ns, emit, self._ffi.NULL)
        struct.queued_bytes, struct.room_at_port = drivers
        return output

    @property
    def reads_queue_depth(self) -> bool:
        return self._program.reads_queue_depth

    def has_table(self, name: str) -> bool:
        return bool(matching_names(name, (table.name for table in self._program.tables)))

    def _table_number(self, name: str) -> int:
        if name not in self._table_numbers:
            self._table_numbers[name] = _find(name, [table.name for table in self._program.tables], "table")
        return self._table_numbers[name]

    def _action_number(self, table: int, entry: TableEntry) -> int:
        if (table, entry.action) not in self._action_numbers:
            names = [action.name for action in self._program.tables[table].actions]
            found = matching_names(entry.action, names)
            if len(found) != 1:
                raise InputError(f"table '{entry.table}' has no action '{entry.action}'")
            self._action_numbers[table, entry.action] = names.index(found[0])
        return self._action_numbers[table, entry.action]

    def _key(self, number: int, entry: TableEntry) -> tuple[list[int], list[int], int]:
        """Its values, its masks and its priority."""
        keys = self._program.tables[number].keys
        matches = [entry.matched(key.name, key.match, key.width) for key in keys]
        values, masks = [value for value, _ in matches], [mask for _, mask in matches]
        priority = entry.checked_priority(any(key.match == "ternary" for key in keys))
        priority = priority or sum(mask.bit_count() for mask in masks)
        return _padded(values, self._c.P4_MAX_KEYS), _padded(masks, self._c.P4_MAX_KEYS), priority

    def _locate(self, entry: TableEntry) -> tuple[CData, ...]:
        number = self._table_number(entry.table)
        return self.handle, number, *self._key(number, entry)[:2]

    def _add_entry(self, entry: TableEntry) -> None:
        number = self._table_number(entry.table)
        table = self._program.tables[number]
        action = self._action_number(number, entry)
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
        installed = (self._c.p4_find_entry(*self._locate(entry)) for entry in entries.tables)
        return sum(each.hits for each in installed if each)

    def direct_count(self, entry: TableEntry) -> tuple[int, int]:
        """The packets and the bytes in an installed entry's direct counter."""
        if not self._program.tables[self._table_number(entry.table)].has_counter:
            raise InputError(f"table '{entry.table}' has no direct counter")
        installed = self._c.p4_find_entry(*self._locate(entry))
        if not installed:
            raise InputError(f"table '{entry.table}' has no entry for {entry.match}")
        return installed.hits, installed.bytes

    def entry_count(self) -> int:
        return int(self._c.p4_entry_count(self.handle))
