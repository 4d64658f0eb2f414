#!/usr/bin/env python3
"""Sets up a Tofino that runs a program of this bundle, over BF Runtime: ports, recirculation, multicast and entries.

    python3 setup_tofino.py NAME.entries.json [--address HOST:PORT]

It needs the SDE's bfrt_grpc on PYTHONPATH, and nothing of epicc. It replaces what the program's tables and the
multicast tables hold, and clears the slots, so do not run it under a job.
"""

from __future__ import annotations

import argparse
import json
from ipaddress import IPv4Address
from typing import Any

import bfrt_grpc.client as gc

TABLES = (
    "routing.routes", "routing.next_hops", "neighbours.macs", "lookup.endpoints",
    "find_tree.trees", "recirculate.laps", "send.ports", "translation.edges",
)  # fmt: skip
AUGMENTED_TABLES = ("open_connection.connections", "augmented_out.answers", "augmented_egress.departures")
AUGMENTED_REGISTERS = (
    "check_sequence.inputs", "retire.outputs", "report_gap.gaps", "wait.timers", "keep_order.turns",
)  # fmt: skip
REGISTERS = ("check_arrival.arrivals", "track_progress.slots", "track_step.steps", "track_marks.marks")
ALL_PIPES = 0xFFFF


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


class Tofino:
    def __init__(self, address: str, device: int) -> None:
        self.interface = gc.ClientInterface(address, client_id=0, device_id=device)
        self.info = self.interface.bfrt_info_get()
        self.interface.bind_pipeline_config(self.info.p4_name_get())
        self.target = gc.Target(device_id=device, pipe_id=ALL_PIPES)
        self.names = list(self.info.table_name_list_get())
        self.real_ports: dict[int, int] = {}

    def table(self, name: str) -> Any:
        return self.info.table_get(full_name(name, self.names))

    def add(self, table: Any, keys: list[Any], data: list[Any], action: str | None = None) -> None:
        table.entry_add(self.target, [table.make_key(keys)], [table.make_data(data, action)])

    def enable_ports(self, ports: list[dict[str, Any]]) -> None:
        """Boards differ in how cages are wired to pipes, so the driver says where each really is."""
        labels, table = self.table("$PORT_STR_INFO"), self.table("$PORT")
        present = {key.to_dict()["$DEV_PORT"]["value"] for _, key in table.entry_get(self.target, [])}
        for port in ports:
            if not port["label"]:  # The CPU's, which is always up.
                self.real_ports[port["device_port"]] = port["device_port"]
                continue
            key = labels.make_key([gc.KeyTuple("$PORT_NAME", port["label"])])
            data, _ = next(labels.entry_get(self.target, [key], {"from_hw": False}))
            real = self.real_ports[port["device_port"]] = data.to_dict()["$DEV_PORT"]
            if real in present:
                continue  # Whoever added it knows its cable better.
            fec = "BF_FEC_TYP_NONE" if port["gbps"] in (10, 40) else "BF_FEC_TYP_RS"
            settings = [
                gc.DataTuple("$SPEED", str_val=f"BF_SPEED_{port['gbps']}G"),
                gc.DataTuple("$FEC", str_val=fec),
                gc.DataTuple("$PORT_ENABLE", bool_val=True),
            ]
            self.add(table, [gc.KeyTuple("$DEV_PORT", real)], settings)

    def enable_recirculation(self, ports: list[int]) -> None:
        table = self.table("pktgen.port_cfg")
        for port in ports:
            self.real_ports[port] = port
            data = table.make_data([gc.DataTuple("recirculation_enable", bool_val=True)])
            table.entry_mod(self.target, [table.make_key([gc.KeyTuple("dev_port", port)])], [data])

    def clear(self) -> None:
        is_augmented = any(name.endswith("." + AUGMENTED_TABLES[0]) for name in self.names)
        # A group holds on to its nodes, so it goes first.
        for name in (
            *TABLES,
            *REGISTERS,
            *(AUGMENTED_TABLES + AUGMENTED_REGISTERS) * is_augmented,
            "$pre.mgid",
            "$pre.node",
        ):
            self.table(name).entry_del(self.target)

    def add_multicast(self, group: dict[str, Any]) -> None:
        """Each replica is a node of its own, since each needs its own id. No two groups share one."""
        nodes = [replica["instance"] for replica in group["replicas"]]
        for replica in group["replicas"]:
            data = [
                gc.DataTuple("$MULTICAST_RID", replica["instance"]),
                gc.DataTuple("$MULTICAST_LAG_ID", int_arr_val=[]),
                gc.DataTuple("$DEV_PORT", int_arr_val=[self.real_ports[replica["port"]]]),
            ]
            self.add(self.table("$pre.node"), [gc.KeyTuple("$MULTICAST_NODE_ID", replica["instance"])], data)
        data = [
            gc.DataTuple("$MULTICAST_NODE_ID", int_arr_val=nodes),
            gc.DataTuple("$MULTICAST_NODE_L1_XID_VALID", bool_arr_val=[False] * len(nodes)),
            gc.DataTuple("$MULTICAST_NODE_L1_XID", int_arr_val=[0] * len(nodes)),
        ]
        self.add(self.table("$pre.mgid"), [gc.KeyTuple("$MGID", group["id"])], data)

    def value(self, name: str, value: int | str) -> int:
        return self.real_ports[number(value)] if name == "port" else number(value)

    def add_entry(self, entry: dict[str, Any]) -> None:
        table, keys = self.table(entry["table"]), []
        for name, value in entry["match"].items():
            if isinstance(value, str) and "/" in value:
                address, length = value.split("/")
                keys.append(gc.KeyTuple(name, number(address), prefix_len=int(length)))
            else:
                keys.append(gc.KeyTuple(name, self.value(name, value)))
        data = [gc.DataTuple(name, self.value(name, value)) for name, value in entry["parameters"].items()]
        self.add(table, keys, data, full_name(entry["action"], list(table.info.action_name_list_get())))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("entries", type=argparse.FileType(encoding="utf-8"))
    parser.add_argument("--address", default="localhost:50052", help="of bf_switchd (default: %(default)s)")
    parser.add_argument("--device", type=int, default=0)
    options = parser.parse_args()
    entries = json.load(options.entries)
    if entries.get("version") != 1 or not entries.get("recirculation"):
        raise SystemExit(f"{options.entries.name} does not hold the entries of a Tofino, in format version 1")

    switch = Tofino(options.address, options.device)
    switch.enable_ports(entries["ports"])
    switch.enable_recirculation(entries["recirculation"])
    switch.clear()
    for group in entries["multicast"]:
        switch.add_multicast(group)
    for entry in entries["tables"]:
        switch.add_entry(entry)
    print(f"Set up {sum(bool(port['label']) for port in entries['ports'])} ports and {len(entries['tables'])} entries.")
    if any(entry["action"] == "from_generator" for entry in entries["tables"]):
        print("Augmented mode repairs losses only with a packet generator on the CPU port. This script runs none.")


if __name__ == "__main__":
    main()
