#!/usr/bin/env python3
"""Sets up a Tofino that runs a program of this bundle, over BF Runtime: ports, loops, multicast and entries.

    python3 setup_tofino.py NAME.entries.json [--address HOST:PORT]

It needs the SDE's bfrt_grpc on PYTHONPATH, and nothing of epicc. It replaces what the program's tables and the
multicast tables hold, and clears the slots, so do not run it under a job. `epicc agent` uses its class too.
"""

from __future__ import annotations

import argparse
import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from ipaddress import IPv4Address
from typing import TYPE_CHECKING, Any

TABLES = (
    "lookup.endpoints", "routing.vlans", "routing.own_addresses", "routing.routes", "routing.next_hops",
    "neighbours.hosts", "neighbours.macs", "find_tree.trees", "recirculate.laps", "send.ports", "translation.edges",
    "marking.thresholds",
)  # fmt: skip
"""Emptied in this order and filled in the reverse, so that no packet finds half a tree."""
AUGMENTED_TABLES = ("open_connection.connections", "augmented_out.answers", "augmented_egress.departures")
AUGMENTED_REGISTERS = (
    "check_sequence.inputs", "retire.outputs", "report_gap.gaps", "wait.timers", "keep_order.turns",
)  # fmt: skip
REGISTERS = ("check_arrival.arrivals", "track_progress.slots", "track_step.steps", "track_marks.marks")
GROUPS, NODES = "$pre.mgid", "$pre.node"
MULTICAST_FIELDS = {GROUPS: ("$MULTICAST_NODE_ID",), NODES: ("$DEV_PORT", "$MULTICAST_RID")}
FIRST_NODE = 0xE00000
"""A replica's node has this id plus its edge, which tells our groups from those of others."""
LOOPBACK_SET, LOOPBACK_KEY, PORT_MASK = "loopback_ports", "f1", 0x1FF
"""The parser's value set, the name that the compiler gives its one field, and all of that field's bits."""
LOOPBACK_MODE = "BF_LPBK_MAC_NEAR"
USUAL_LANES = {10: 1, 25: 1, 40: 4, 50: 2, 100: 4, 200: 4, 400: 8}
"""By Gbps. Tofino 2 can carry 50 and 100 on half as many."""
BROADCAST = "ff:ff:ff:ff:ff:ff"
PORTS_PER_PIPE = 128
ALL_PIPES = 0xFFFF
FROM_SOFTWARE = {"from_hw": False}

# Only for the type checker, as an SDE's Python may be old.
# Fields are sorted by name, so that what is read equals what was written.
if TYPE_CHECKING:
    Match = tuple[tuple[str, int, int | None], ...]
    """Each key's name, value and any prefix length."""
    Data = tuple[str, tuple[tuple[str, Any], ...]]
    """The action's own name, and the fields with their values."""
    Rows = dict[str, dict[Match, Data]]
    """By table."""


class Unsuitable(Exception):
    """The entries do not suit the switch. If the driver said so, its error is the cause."""


def full_name(name: str, known: list[str]) -> str:
    """Entries leave out the controls around a name."""
    found = [each for each in known if ("." + each).endswith("." + name)]
    if not found:
        raise Unsuitable(f"the switch has no '{name}': is it running this bundle's program?")
    return max(found, key=len)


def number(value: int | str) -> int:
    if isinstance(value, int):
        return value
    return int(value.replace(":", ""), 16) if ":" in value else int(IPv4Address(value))


class Tofino:
    def __init__(self, gc: Any, info: Any, device: int) -> None:
        """`gc` is the module bfrt_grpc.client, and `info` its description of the program."""
        self.gc, self.info = gc, info
        self.target = gc.Target(device_id=device, pipe_id=ALL_PIPES)
        self.names = list(info.table_name_list_get())
        self.is_augmented = any(name.endswith("." + AUGMENTED_TABLES[0]) for name in self.names)
        self.order = (*TABLES, *AUGMENTED_TABLES * self.is_augmented, GROUPS, NODES)
        self.real_ports: dict[int, int] = {}
        self.loopback: dict[int, dict[str, Any]] = {}
        self.tables: dict[str, Any] = {}

    def set_up(self, entries: dict[str, Any]) -> None:
        """Finds out first whether the entries suit this switch."""
        emptied = [*self.order[:-2], *REGISTERS, *AUGMENTED_REGISTERS * self.is_augmented]
        tables = [self.table(name) for name in emptied]
        self.find_ports(entries)
        rows = self.rows(entries)
        for name, table_rows in rows.items():
            self.objects(name, table_rows)
        self.set_up_ports(entries)
        for table in tables:
            table.entry_del(self.target)
        for name in (GROUPS, NODES):  # The driver cannot empty these at one stroke.
            self.delete(name, self.read(name))
        for name in reversed(self.order):
            self.add(name, rows[name])

    @contextmanager
    def refusal(self, message: str) -> Iterator[None]:
        try:
            yield
        except self.gc.BfruntimeRpcException as error:
            raise Unsuitable(f"{message}\n{error}") from error

    def table(self, name: str) -> Any:
        if name not in self.tables:
            self.tables[name] = self.info.table_get(full_name(name, self.names))
        return self.tables[name]

    def key(self, table: Any, match: Match) -> Any:
        return table.make_key([self.gc.KeyTuple(name, value, prefix_len=length) for name, value, length in match])

    def find_ports(self, entries: dict[str, Any]) -> None:
        """Boards differ in how cages are wired to pipes, so the driver says where each really is."""
        self.real_ports = {port: port for port in entries["recirculation"]}
        for port in entries["ports"]:
            label = port["label"]
            real = self.device_port(label) if label else port["device_port"]  # The CPU's port has no label.
            if real // PORTS_PER_PIPE >= len(entries["recirculation"]):
                raise Unsuitable(f"port {label} is in pipe {real // PORTS_PER_PIPE}: give the switch more `pipes`")
            self.real_ports[port["device_port"]] = real
        self.loopback = self.find_loopback_ports(entries["loopback"])

    def device_port(self, label: str) -> int:
        labels = self.table("$PORT_STR_INFO")
        with self.refusal(f"the switch has no port {label}"):
            key = labels.make_key([self.gc.KeyTuple("$PORT_NAME", label)])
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
                raise Unsuitable(f"this board has too few of the loopback cages in pipe {pipe}: leave others spare")
            free.remove(real)
            self.real_ports[port["device_port"]] = real
        return cages

    def present_ports(self) -> dict[int, bool]:
        """Whether each is in loopback."""
        rows = self.table("$PORT").entry_get(self.target, [], FROM_SOFTWARE)
        return {
            key.to_dict()["$DEV_PORT"]["value"]: data.to_dict().get("$LOOPBACK_MODE") == LOOPBACK_MODE
            for data, key in rows
        }

    def set_up_ports(self, entries: dict[str, Any]) -> None:
        """Changes only what differs, so packets may be passing."""
        present, ours = self.present_ports(), set(self.real_ports.values())
        for real, port in self.loopback.items():
            if real in present and not present[real]:
                raise Unsuitable(f"port {port['label']} is in use: delete it if it is spare, and run this again")
        self.enable_recirculation(entries["recirculation"])

        # The parser trusts what comes from a port in this set, so a port leaves it before it gets a link.
        value_set, ports = self.table(LOOPBACK_SET), self.table("$PORT")
        missing = {(self.real_ports[port], PORT_MASK) for port in entries["value_sets"].get(LOOPBACK_SET, [])}
        for _, key in list(value_set.entry_get(self.target, [], FROM_SOFTWARE)):
            field = key.to_dict()[LOOPBACK_KEY]
            if (field["value"], field["mask"]) in missing:
                missing.remove((field["value"], field["mask"]))
            else:
                value_set.entry_del(self.target, [key])
        for real, is_looped in present.items():
            if is_looped and real in ours and real not in self.loopback:  # An earlier run looped it.
                ports.entry_del(self.target, [self.key(ports, (("$DEV_PORT", real, None),))])
        self.enable_ports([port for port in entries["ports"] if port["label"]])
        for real, port in self.loopback.items():
            if real not in present:
                self.add_port(real, port, USUAL_LANES[port["gbps"]], is_looped=True)
        for value, mask in sorted(missing):
            value_set.entry_add(self.target, [value_set.make_key([self.gc.KeyTuple(LOOPBACK_KEY, value, mask)])])

    def enable_recirculation(self, ports: list[int]) -> None:
        table, field = self.table("pktgen.port_cfg"), "recirculation_enable"
        for port in ports:
            key = self.key(table, (("dev_port", port, None),))
            with self.refusal(f"port {port} cannot recirculate: has the switch as many `pipes` as the spec says?"):
                asked = table.make_data([self.gc.DataTuple(field)], get=True)
                ((data, _),) = table.entry_get(self.target, [key], FROM_SOFTWARE, asked)
                if not data.to_dict()[field]:
                    table.entry_mod(self.target, [key], [table.make_data([self.gc.DataTuple(field, bool_val=True)])])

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
        gc, table, gbps = self.gc, self.table("$PORT"), port["gbps"]
        settings = [
            gc.DataTuple("$SPEED", str_val=f"BF_SPEED_{gbps}G"),
            gc.DataTuple("$N_LANES", lanes),
            gc.DataTuple("$FEC", str_val="BF_FEC_TYP_NONE" if gbps in (10, 40) else "BF_FEC_TYP_RS"),
            gc.DataTuple("$PORT_ENABLE", bool_val=True),
        ]
        if is_looped:
            settings.append(gc.DataTuple("$LOOPBACK_MODE", str_val=LOOPBACK_MODE))
        remedy = "delete the other ports of its cage" if is_looped else "add it yourself"
        with self.refusal(f"port {port['label']} cannot be set up at {gbps} Gbps: {remedy}, and run this again"):
            table.entry_add(self.target, [self.key(table, (("$DEV_PORT", real, None),))], [table.make_data(settings)])

    def rows(self, entries: dict[str, Any]) -> Rows:
        """With the board's own ports."""
        rows: Rows = {name: {} for name in self.order}
        for entry in entries["tables"]:
            if entry["table"] not in rows:
                raise Unsuitable(f"the switch has no '{entry['table']}': is it running this bundle's program?")
            match = tuple(self.matched(*pair) for pair in sorted(entry["match"].items()))
            fields = tuple((name, self.value(name, value)) for name, value in sorted(entry["parameters"].items()))
            rows[entry["table"]][match] = entry["action"].rpartition(".")[2], fields
        for group in entries["multicast"]:
            # Each replica is a node of its own, since each needs its own id. No two groups share one.
            nodes = {FIRST_NODE + replica["instance"]: replica for replica in group["replicas"]}
            for node, replica in nodes.items():
                copy = ("$DEV_PORT", (self.real_ports[replica["port"]],)), ("$MULTICAST_RID", replica["instance"])
                rows[NODES][(("$MULTICAST_NODE_ID", node, None),)] = "", copy
            rows[GROUPS][(("$MGID", group["id"], None),)] = "", (("$MULTICAST_NODE_ID", tuple(sorted(nodes))),)
        return rows

    def value(self, name: str, value: int | str) -> int:
        return self.real_ports[number(value)] if name in ("port", "recirculation_port") else number(value)

    def matched(self, name: str, value: int | str) -> tuple[str, int, int | None]:
        if isinstance(value, str) and "/" in value:
            address, length = value.split("/")
            return name, number(address), int(length)
        return name, self.value(name, value), None

    def read(self, name: str) -> dict[Match, Data]:
        rows = {}
        for data, key in self.table(name).entry_get(self.target, [], FROM_SOFTWARE):
            match = tuple((each, it["value"], it.get("prefix_len")) for each, it in sorted(key.to_dict().items()))
            fields = data.to_dict()
            action = (fields.pop("action_name") or "").rpartition(".")[2]
            del fields["is_default_entry"]
            if name in MULTICAST_FIELDS:
                fields = {each: fields.get(each) or [] for each in MULTICAST_FIELDS[name]}
            plain = ((each, tuple(sorted(it)) if isinstance(it, list) else it) for each, it in fields.items())
            rows[match] = action, tuple(sorted(plain))
        return rows

    def add(self, name: str, rows: dict[Match, Data]) -> None:
        if rows:
            self.table(name).entry_add(self.target, *self.objects(name, rows))

    def delete(self, name: str, matches: Iterable[Match]) -> None:
        keys = [self.key(self.table(name), match) for match in matches]
        if keys:  # Without any, the client would empty the table.
            self.table(name).entry_del(self.target, keys)

    def objects(self, name: str, rows: dict[Match, Data]) -> tuple[list[Any], list[Any]]:
        """The client's keys and data."""
        table = self.table(name)
        try:
            return [self.key(table, match) for match in rows], [self.data(name, *each) for each in rows.values()]
        except (AssertionError, KeyError, ValueError) as error:
            raise Unsuitable(
                f"an entry does not suit the switch: is it running this bundle's program?\n{error}"
            ) from None

    def data(self, name: str, action: str, fields: tuple[tuple[str, Any], ...]) -> Any:
        table, make = self.table(name), self.gc.DataTuple
        data = [make(each, int_arr_val=list(it)) if isinstance(it, tuple) else make(each, it) for each, it in fields]
        if name == NODES:
            data.append(make("$MULTICAST_LAG_ID", int_arr_val=[]))
        elif name == GROUPS:
            nodes = len(fields[0][1])
            data.append(make("$MULTICAST_NODE_L1_XID_VALID", bool_arr_val=[False] * nodes))
            data.append(make("$MULTICAST_NODE_L1_XID", int_arr_val=[0] * nodes))
        return table.make_data(data, full_name(action, list(table.info.action_name_list_get())) if action else None)


def main() -> None:
    import bfrt_grpc.client as gc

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
        info = interface.bfrt_info_get()
        interface.bind_pipeline_config(info.p4_name_get())
        Tofino(gc, info, options.device).set_up(entries)
    except Unsuitable as error:
        raise SystemExit(str(error)) from None
    except gc.BfruntimeRpcException as error:
        raise SystemExit(f"the driver refused a request, and the switch may be half set up\n{error}") from None
    finally:
        interface.tear_down_stream()
    print(f"Set up {sum(bool(port['label']) for port in entries['ports'])} ports and {len(entries['tables'])} entries.")
    if entries["loopback"]:
        print(f"Put {len(entries['loopback'])} more ports in loopback.")
    if unknown := sum(entry["parameters"].get("destination") == BROADCAST for entry in entries["tables"]):
        print(f"The switch learns the MACs of {unknown} of its hosts from their ARP packets, and never asks for them.")
    if any(entry["action"] == "from_generator" for entry in entries["tables"]):
        print("Augmented mode repairs losses only with a packet generator on the CPU port. This script runs none.")


if __name__ == "__main__":
    main()
