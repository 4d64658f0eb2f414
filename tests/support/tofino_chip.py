"""Puts the embedded switch behind the stand-in driver, so that packets meet what a client has written."""

import sys
from ipaddress import IPv4Address
from itertools import product
from types import SimpleNamespace

import numpy as np

from epic.ir.entries import MulticastGroup, PortBinding, Replica, SwitchEntries, TableEntry, matching_names
from epic.softswitch.model import VALUE_SET_KEY
from epic.targets.registry import target_of
from tests.support.tofino_driver import Board

_COUNTER, _VALUE_SET = "events", "loopback_ports"


def schema_of(program, sizes):
    """What bfrt.json would say, for a machine without the compiler. A register has one field here."""

    def field(name, width, match="exact"):
        return {"name": name, "type": {"width": width}, "match_type": {"lpm": "LPM"}.get(match, match.title())}

    value_set = {"name": _VALUE_SET, "table_type": "ParserValueSet", "size": 32, "key": [field("f1", 9, "ternary")]}
    tables = [value_set]
    for name, size in sizes.items():
        (table,) = (each for each in program.tables if matching_names(name, [each.name]))
        keys = [field(key.name, key.width, key.match) for key in table.keys]
        actions = [{"name": it.name, "data": [field(*each) for each in it.parameters.items()]} for it in table.actions]
        tables.append({"name": table.name, "table_type": "Match", "size": size, "key": keys, "action_specs": actions})
    for array in program.arrays:
        kind, value = ("Counter", "$COUNTER_SPEC_PKTS") if array.name.endswith(_COUNTER) else ("Register", "f1")
        fields = {"key": [field(f"${kind.upper()}_INDEX", 32)], "data": [{"singleton": field(value, array.width)}]}
        tables.append({"name": array.name, "table_type": kind, "size": array.size, **fields})
    return {"tables": [table | {"name": f"pipe.{table['name']}"} for table in tables]}


def board_with_chip(bundle, name, switch):
    """`switch` is an empty EmbeddedSwitch."""
    described = next(each for each in bundle.plan.fabric.switches if each.name == name)
    chip, entries = target_of(described).chip, bundle.entries(name)
    wiring = {each.label: each.device_port for each in (*entries.ports, *entries.loopback)}
    board = Board(schema_of(switch._program, chip.table_sizes), wiring, chip.generation, described.pipes)
    board.chip = Chip(board, switch, entries.ports)
    return board


def as_bfrt_grpc(board, setitem=dict.__setitem__):
    setitem(sys.modules, "bfrt_grpc", SimpleNamespace(client=board.module))
    setitem(sys.modules, "bfrt_grpc.client", board.module)


class Chip:
    def __init__(self, board, switch, ports):
        self._board, self._switch, self._ports = board, switch, {each.device_port: each for each in ports}
        self._ffi, self._counted = switch._ffi, {}
        self._struct = self._ffi.cast("p4_switch *", switch.handle)
        self.between_packets = lambda function, *arguments: function(*arguments)
        self._words = np.frombuffer(self._ffi.buffer(self._struct.registers, self._struct.register_bytes), np.uint16)
        self._places = self._find_registers()
        self._bind_cpu_port()

    def _find_registers(self):
        """The switch can only read them. So each word is given its own position, half at a time, and then is read."""
        arrays = [each for each in self._switch._program.arrays if not each.name.endswith(_COUNTER)]
        places = {each.name: np.zeros((2, each.pipes, each.width // 16), int) for each in arrays}
        for shift in (0, 16):
            self._words[:] = np.arange(len(self._words), dtype=np.uint32) >> shift
            for array, index in product(arrays, (0, 1)):
                cells = self._switch.read(array.name, index)
                halves = [[cell >> bit & 0xFFFF for bit in range(0, array.width, 16)] for cell in cells]
                places[array.name][index] += np.array(halves) << shift
        self._words[:] = 0
        return places

    def _bind_cpu_port(self):
        self._switch.install(SwitchEntries(ports=[each for each in self._ports.values() if not each.label]))

    def entries(self, table, key, data):
        if data.action:
            match = {name: f"{IPv4Address(v[0])}/{v[1]}" if isinstance(v, tuple) else v for name, v in key.items()}
            entry = TableEntry(table.removeprefix("pipe."), match, data.action.split(".")[-1], dict(data))
            return SwitchEntries(tables=[entry])
        if table.endswith(_VALUE_SET):
            return SwitchEntries(tables=[TableEntry(_VALUE_SET, {VALUE_SET_KEY: key["f1"][0]}, "NoAction", {})])
        if table == "$pre.mgid":
            nodes = {each["$MULTICAST_NODE_ID"]: node for each, node in self._board.rows("$pre.node")}
            copies = (nodes[node] for node in data["$MULTICAST_NODE_ID"])
            replicas = [Replica(port, each["$MULTICAST_RID"]) for each in copies for port in each["$DEV_PORT"]]
            return SwitchEntries(multicast=[MulticastGroup(key["$MGID"], replicas)])
        if table == "$PORT" and data["$LOOPBACK_MODE"] == "BF_LPBK_MAC_NEAR":
            gbps = int(data["$SPEED"].removeprefix("BF_SPEED_").removesuffix("G"))
            return SwitchEntries(loopback=[PortBinding(0, key["$DEV_PORT"], "", gbps)])
        if table == "$PORT" and data["$PORT_ENABLE"]:
            return SwitchEntries(ports=[self._ports[key["$DEV_PORT"]]])
        if table == "pktgen.port_cfg" and data["recirculation_enable"]:
            return SwitchEntries(recirculation=[key["dev_port"]])
        return SwitchEntries()

    def add(self, table, key, data):
        self.between_packets(self._switch.install, self.entries(table, key, data))

    def delete(self, table, key, data):
        self.between_packets(self._switch.remove, self.entries(table, key, data))

    def zero(self, register, index):
        first, second = self._places[register.removeprefix("pipe.")]
        self._words[first + index * (second - first)] = 0

    def count(self, _, index):
        return sum(self._switch.read(_COUNTER, index)) - self._counted.get(index, 0)

    def reset(self, tables):
        held = [self.entries(table.name, *row) for table in tables.values() for row in table.rows.values()]
        self.between_packets(self._reset, held)

    def _reset(self, held):
        for entries in held:
            self._switch.remove(entries)
        ports = self._struct.device_ports
        self._ffi.memmove(ports, bytes(self._ffi.sizeof(ports)), self._ffi.sizeof(ports))
        self._words[:] = 0
        self._counted = {index: sum(self._switch.read(_COUNTER, index)) for index in range(6)}
        self._bind_cpu_port()
