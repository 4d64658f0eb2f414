#!/usr/bin/env python3
"""Sets up a Tofino that runs a program of this bundle, over BF Runtime: ports, loops, multicast and entries.

    python3 setup_tofino.py NAME.entries.json [--address HOST:PORT]

It needs the SDE's bfrt_grpc on PYTHONPATH, and nothing of epicc. It replaces what the program's tables and the
multicast tables hold, and clears the slots, so do not run it under a job.
"""

from __future__ import annotations

import argparse
import json
from collections.abc import Iterator
from contextlib import contextmanager
from ipaddress import IPv4Address
from typing import Any

import bfrt_grpc.client as gc

TABLES = (
    "lookup.endpoints", "routing.routes", "routing.next_hops", "neighbours.macs",
    "find_tree.trees", "recirculate.laps", "send.ports", "translation.edges",
)  # fmt: skip
"""Emptied in this order and filled in the reverse, so that no packet finds half a tree."""
AUGMENTED_TABLES = ("open_connection.connections", "augmented_out.answers", "augmented_egress.departures")
AUGMENTED_REGISTERS = (
    "check_sequence.inputs", "retire.outputs", "report_gap.gaps", "wait.timers", "keep_order.turns",
)  # fmt: skip
REGISTERS = ("check_arrival.arrivals", "track_progress.slots", "track_step.steps", "track_marks.marks")
LOOPBACK_SET, LOOPBACK_KEY, PORT_MASK = "loopback_ports", "f1", 0x1FF
"""The parser's value set, the name that the compiler gives its one field, and all of that field's bits."""
LOOPBACK_MODE = "BF_LPBK_MAC_NEAR"
USUAL_LANES = {10: 1, 25: 1, 40: 4, 50: 2, 100: 4, 200: 4, 400: 8}
"""By Gbps. Tofino 2 can carry 50 and 100 on half as many."""
PORTS_PER_PIPE = 128
ALL_PIPES = 0xFFFF
FROM_SOFTWARE = {"from_hw": False}


def full_name(name: str, known: list[str]) -> str:
    """Entries leave out the controls around a name."""
    found = [each for each in known if ("." + each).endswith("." + name)]
    if not found:
        raise SystemExit(f"the switch has no '{name}': is it running this bundle's program?")
    return max(found, key=len)


def number(value: int | str) -> int:
    if isinstance(value, int):
        return value
    return int(value.replace(":", ""), 16) if ":" in value else int(IPv4Address(value))


@contextmanager
def refusal(message: str) -> Iterator[None]:
    try:
        yield
    except gc.BfruntimeRpcException as error:
        raise SystemExit(f"{message}\n{error}") from None


class Tofino:
    def __init__(self, interface: Any, device: int) -> None:
        self.info = interface.bfrt_info_get()
        interface.bind_pipeline_config(self.info.p4_name_get())
        self.target = gc.Target(device_id=device, pipe_id=ALL_PIPES)
        self.names = list(self.info.table_name_list_get())
        self.real_ports: dict[int, int] = {}

    def set_up(self, entries: dict[str, Any]) -> None:
        """Finds out first whether the entries suit this switch."""
        is_augmented = any(name.endswith("." + AUGMENTED_TABLES[0]) for name in self.names)
        tables = {name: self.table(name) for name in TABLES + AUGMENTED_TABLES * is_augmented}
        registers = [self.table(name) for name in REGISTERS + AUGMENTED_REGISTERS * is_augmented]
        looped = self.table(LOOPBACK_SET)
        self.find_ports(entries["ports"], entries["recirculation"])
        loopback = self.find_loopback_ports(entries["loopback"])
        rows: dict[str, list[tuple[Any, Any]]] = {name: [] for name in tables}
        try:
            for entry in entries["tables"]:
                rows[entry["table"]].append(self.row(tables[entry["table"]], entry))
        except (KeyError, ValueError) as error:
            raise SystemExit(
                f"an entry does not suit the switch: is it running this bundle's program?\n{error}"
            ) from None
        self.enable_recirculation(entries["recirculation"])

        # The parser trusts what comes from a port in this set, so a port leaves it before it gets a link.
        looped.entry_del(self.target)
        self.leave_loopback()
        self.enable_ports([port for port in entries["ports"] if port["label"]])
        for real, port in loopback.items():
            self.add_port(real, port, USUAL_LANES[port["gbps"]], is_looped=True)
        for port in entries["value_sets"].get(LOOPBACK_SET, []):
            key = gc.KeyTuple(LOOPBACK_KEY, self.real_ports[port], PORT_MASK)
            looped.entry_add(self.target, [looped.make_key([key])])
        for table in (*tables.values(), *registers):
            table.entry_del(self.target)
        self.clear_multicast()
        for group in entries["multicast"]:
            self.add_multicast(group)
        for name in reversed(list(tables)):
            if rows[name]:
                tables[name].entry_add(self.target, [key for key, _ in rows[name]], [data for _, data in rows[name]])

    def table(self, name: str) -> Any:
        return self.info.table_get(full_name(name, self.names))

    def keys(self, table: Any) -> list[Any]:
        return [key for _, key in table.entry_get(self.target, [], FROM_SOFTWARE)]

    def add(self, table: Any, key: Any, data: list[Any]) -> None:
        table.entry_add(self.target, [table.make_key([key])], [table.make_data(data)])

    def find_ports(self, ports: list[dict[str, Any]], recirculation: list[int]) -> None:
        """Boards differ in how cages are wired to pipes, so the driver says where each really is."""
        self.real_ports = {port: port for port in recirculation}
        for port in ports:
            label = port["label"]
            real = self.device_port(label) if label else port["device_port"]  # The CPU's port has no label.
            if real // PORTS_PER_PIPE >= len(recirculation):
                raise SystemExit(f"port {label} is in pipe {real // PORTS_PER_PIPE}: give the switch more `pipes`")
            self.real_ports[port["device_port"]] = real

    def device_port(self, label: str) -> int:
        labels = self.table("$PORT_STR_INFO")
        with refusal(f"the switch has no port {label}"):
            key = labels.make_key([gc.KeyTuple("$PORT_NAME", label)])
            ((data, _),) = labels.entry_get(self.target, [key], FROM_SOFTWARE)
        return int(data.to_dict()["$DEV_PORT"])

    def find_loopback_ports(self, ports: list[dict[str, Any]]) -> dict[int, dict[str, Any]]:
        """By real port. A loopback port leads to its pipe, so the cages trade roles until each is in the right one."""
        cages = {self.device_port(port["label"]): port for port in ports}
        free = list(cages)
        for port in ports:
            pipe = port["device_port"] // PORTS_PER_PIPE
            real = next((each for each in free if each // PORTS_PER_PIPE == pipe), None)
            if real is None:
                raise SystemExit(f"this board has too few of the loopback cages in pipe {pipe}: leave others spare")
            free.remove(real)
            self.real_ports[port["device_port"]] = real
        for real, is_looped in self.present_ports().items():
            if real in cages and not is_looped:
                raise SystemExit(f"port {cages[real]['label']} is in use: delete it if it is spare, and run this again")
        return cages

    def present_ports(self) -> dict[int, bool]:
        """Whether each is in loopback."""
        rows = self.table("$PORT").entry_get(self.target, [], FROM_SOFTWARE)
        return {
            key.to_dict()["$DEV_PORT"]["value"]: data.to_dict().get("$LOOPBACK_MODE") == LOOPBACK_MODE
            for data, key in rows
        }

    def leave_loopback(self) -> None:
        """Deletes those of our ports that an earlier run looped, since they may have links now."""
        table, ours = self.table("$PORT"), set(self.real_ports.values())
        for real, is_looped in self.present_ports().items():
            if is_looped and real in ours:
                table.entry_del(self.target, [table.make_key([gc.KeyTuple("$DEV_PORT", real)])])

    def enable_recirculation(self, ports: list[int]) -> None:
        table = self.table("pktgen.port_cfg")
        for port in ports:
            data = table.make_data([gc.DataTuple("recirculation_enable", bool_val=True)])
            with refusal(f"port {port} cannot recirculate: has the switch as many `pipes` as the spec says?"):
                table.entry_mod(self.target, [table.make_key([gc.KeyTuple("dev_port", port)])], [data])

    def enable_ports(self, ports: list[dict[str, Any]]) -> None:
        present = self.present_ports()
        # Every cage is split alike, so the channels on which ports begin show how many each may have.
        channels = [int(port["label"].split("/")[1]) for port in ports]
        most_lanes = min((channel & -channel for channel in channels if channel), default=max(USUAL_LANES.values()))
        for port in ports:
            real = self.real_ports[port["device_port"]]
            if real not in present:  # Otherwise, whoever added it knows its cable better.
                self.add_port(real, port, min(USUAL_LANES[port["gbps"]], most_lanes))

    def add_port(self, real: int, port: dict[str, Any], lanes: int, is_looped: bool = False) -> None:
        gbps = port["gbps"]
        settings = [
            gc.DataTuple("$SPEED", str_val=f"BF_SPEED_{gbps}G"),
            gc.DataTuple("$N_LANES", lanes),
            gc.DataTuple("$FEC", str_val="BF_FEC_TYP_NONE" if gbps in (10, 40) else "BF_FEC_TYP_RS"),
            gc.DataTuple("$PORT_ENABLE", bool_val=True),
        ]
        if is_looped:
            settings.append(gc.DataTuple("$LOOPBACK_MODE", str_val=LOOPBACK_MODE))
        remedy = "delete the other ports of its cage" if is_looped else "add it yourself"
        with refusal(f"port {port['label']} cannot be set up at {gbps} Gbps: {remedy}, and run this again"):
            self.add(self.table("$PORT"), gc.KeyTuple("$DEV_PORT", real), settings)

    def clear_multicast(self) -> None:
        """The driver cannot empty these tables at one stroke."""
        for table in map(self.table, ("$pre.mgid", "$pre.node")):
            keys = self.keys(table)
            if keys:
                table.entry_del(self.target, keys)

    def add_multicast(self, group: dict[str, Any]) -> None:
        """Each replica is a node of its own, since each needs its own id. No two groups share one."""
        nodes = [replica["instance"] for replica in group["replicas"]]
        for replica in group["replicas"]:
            data = [
                gc.DataTuple("$MULTICAST_RID", replica["instance"]),
                gc.DataTuple("$MULTICAST_LAG_ID", int_arr_val=[]),
                gc.DataTuple("$DEV_PORT", int_arr_val=[self.real_ports[replica["port"]]]),
            ]
            self.add(self.table("$pre.node"), gc.KeyTuple("$MULTICAST_NODE_ID", replica["instance"]), data)
        data = [
            gc.DataTuple("$MULTICAST_NODE_ID", int_arr_val=nodes),
            gc.DataTuple("$MULTICAST_NODE_L1_XID_VALID", bool_arr_val=[False] * len(nodes)),
            gc.DataTuple("$MULTICAST_NODE_L1_XID", int_arr_val=[0] * len(nodes)),
        ]
        self.add(self.table("$pre.mgid"), gc.KeyTuple("$MGID", group["id"]), data)

    def value(self, name: str, value: int | str) -> int:
        return self.real_ports[number(value)] if name in ("port", "recirculation_port") else number(value)

    def row(self, table: Any, entry: dict[str, Any]) -> tuple[Any, Any]:
        keys = []
        for name, value in entry["match"].items():
            if isinstance(value, str) and "/" in value:
                address, length = value.split("/")
                keys.append(gc.KeyTuple(name, number(address), prefix_len=int(length)))
            else:
                keys.append(gc.KeyTuple(name, self.value(name, value)))
        data = [gc.DataTuple(name, self.value(name, value)) for name, value in entry["parameters"].items()]
        action = full_name(entry["action"], list(table.info.action_name_list_get()))
        return table.make_key(keys), table.make_data(data, action)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("entries", type=argparse.FileType(encoding="utf-8"))
    parser.add_argument("--address", default="localhost:50052", help="of bf_switchd (default: %(default)s)")
    parser.add_argument("--device", type=int, default=0)
    options = parser.parse_args()
    entries = json.load(options.entries)
    if entries.get("version") != 1 or not entries.get("recirculation"):
        raise SystemExit(f"{options.entries.name} does not hold the entries of a Tofino, in format version 1")

    try:
        interface = gc.ClientInterface(options.address, client_id=0, device_id=options.device)
    except RuntimeError:
        raise SystemExit(f"bf_switchd does not answer at {options.address}, or has another client 0") from None
    try:
        with refusal("the driver refused a request, and the switch may be half set up"):
            Tofino(interface, options.device).set_up(entries)
    finally:
        interface.tear_down_stream()
    print(f"Set up {sum(bool(port['label']) for port in entries['ports'])} ports and {len(entries['tables'])} entries.")
    if entries["loopback"]:
        print(f"Put {len(entries['loopback'])} more ports in loopback.")
    if any(entry["action"] == "from_generator" for entry in entries["tables"]):
        print("Augmented mode repairs losses only with a packet generator on the CPU port. This script runs none.")


if __name__ == "__main__":
    main()
