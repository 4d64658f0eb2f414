"""Stands in for bfrt_grpc.client and the driver behind it. It knows the program only through bfrt.json.

The driver's own tables are not in that file. Their fields, and what they refuse, are as in the open-source SDE,
p4lang/open-p4studio.
"""

from dataclasses import dataclass
from types import SimpleNamespace

# The lanes of 10, 25 or 50 Gbps that each speed can have. Tofino 1 has no lanes of 50.
LANES = {10: {1}, 25: {1}, 40: {4}, 50: {1, 2}, 100: {2, 4}, 200: {4, 8}, 400: {8}}
# Each fixed table's key and data. A number is a width; a word is the argument of DataTuple that carries the field.
FIXED = {
    "$PORT": (
        {"$DEV_PORT": 32},
        {
            "$SPEED": "str_val",
            "$FEC": "str_val",
            "$N_LANES": 32,
            "$PORT_ENABLE": "bool_val",
            "$LOOPBACK_MODE": "str_val",
        },
    ),
    "$PORT_STR_INFO": ({"$PORT_NAME": "val"}, {}),
    "$pre.node": (
        {"$MULTICAST_NODE_ID": 32},
        {"$MULTICAST_RID": 16, "$MULTICAST_LAG_ID": "int_arr_val", "$DEV_PORT": "int_arr_val"},
    ),
    "$pre.mgid": (
        {"$MGID": 16},
        {
            "$MULTICAST_NODE_ID": "int_arr_val",
            "$MULTICAST_NODE_L1_XID_VALID": "bool_arr_val",
            "$MULTICAST_NODE_L1_XID": "int_arr_val",
        },
    ),
    "pktgen.port_cfg": ({"dev_port": 32}, {"recirculation_enable": "bool_val"}),
}


class RefusalError(Exception):
    """The client's BfruntimeRpcException."""


def require(condition, reason):
    if not condition:
        raise RefusalError(reason)


@dataclass
class Field:
    name: str
    argument: str
    value: object


def data_tuple(name, val=None, **typed):
    ((argument, value),) = typed.items() or [("val", val)]
    return Field(name, argument, value)


def key_tuple(name, value, mask=None, prefix_len=None):
    if mask is not None:
        return Field(name, "mask", (value, mask))
    return Field(name, "val", value) if prefix_len is None else Field(name, "prefix_len", (value, prefix_len))


class Record(dict):
    action = None

    def to_dict(self):
        return {name: {"value": value} for name, value in self.items()}


class Data(Record):
    def to_dict(self):
        return dict(self)


def record(fields, kinds):
    if {field.name for field in fields} != kinds.keys():
        raise KeyError(f"expected the fields {list(kinds)}")
    for field in fields:
        kind = kinds[field.name]
        assert field.argument == (kind if isinstance(kind, str) else "val")
        if isinstance(kind, int) and not 0 <= field.value < 1 << kind:
            raise ValueError(f"{field.name} is too wide")
    return Record((field.name, field.value) for field in fields)


class Table:
    def __init__(self, board, keys, actions, size=1 << 16):
        self.board, self._keys, self._actions, self._size, self.rows = board, keys, actions, size, {}
        self.info = SimpleNamespace(action_name_list_get=lambda: list(actions))

    def make_key(self, fields):
        return record(fields, self._keys)

    def make_data(self, fields, action=None):
        data = Data(record(fields, self._actions[action]))
        data.action = action
        return data

    def check(self, key, data):
        require(len(self.rows) < self._size, "the table is full")

    def entry_add(self, _, keys, rows):
        assert keys
        for key, data in zip(keys, rows, strict=True):
            require(frozenset(key.items()) not in self.rows, "the entry exists")
            self.check(key, data)
            self.rows[frozenset(key.items())] = key, data

    def entry_del(self, _, keys=None):
        if not keys:
            self.clear()
        for key in keys or ():
            require(self.rows.pop(frozenset(key.items()), None), "there is no such entry")

    def clear(self):
        self.rows.clear()

    def entry_get(self, _, keys, flags):
        assert not keys
        return ((data, key) for key, data in list(self.rows.values()))


class ValueSet(Table):
    def entry_add(self, target, keys):
        super().entry_add(target, keys, [Data() for _ in keys])


class Nodes(Table):
    def clear(self):
        raise RefusalError("Table Clear not supported")


class Groups(Nodes):
    def check(self, key, data):
        free = {node["$MULTICAST_NODE_ID"] for node, _ in self.board.tables["$pre.node"].rows.values()}
        free -= {node for _, group in self.rows.values() for node in group["$MULTICAST_NODE_ID"]}
        require(free.issuperset(data["$MULTICAST_NODE_ID"]), "a node is missing, or is another group's")
        require(len({len(each) for each in data.values()}) == 1, "the lists differ in length")


class Labels(Table):
    def entry_get(self, _, keys, flags):
        for key in keys:
            require(not flags["from_hw"] and key["$PORT_NAME"] in self.board.wiring, "no such port")
            yield SimpleNamespace(to_dict={"$DEV_PORT": self.board.wiring[key["$PORT_NAME"]]}.copy), key


class Ports(Table):
    def make_data(self, fields):
        if all(field.name != "$LOOPBACK_MODE" for field in fields):
            fields = [*fields, data_tuple("$LOOPBACK_MODE", str_val="BF_LPBK_NONE")]
        return super().make_data(fields)

    def _channels(self, key, data):
        (label,) = (label for label, port in self.board.wiring.items() if port == key["$DEV_PORT"])
        cage, first = map(int, label.split("/"))
        require(first % data["$N_LANES"] == 0, "Channel not valid for this speed")
        return {(cage, first + lane) for lane in range(data["$N_LANES"])}

    def check(self, key, data):
        gbps, lanes = int(data["$SPEED"].removeprefix("BF_SPEED_").removesuffix("G")), data["$N_LANES"]
        require(lanes in LANES[gbps] and gbps / lanes <= 25 * self.board.generation, "no such speed")
        allowed = {10: ["NONE"], 25: ["NONE", "RS"], 50: ["RS"]}[gbps // lanes]
        require(data["$FEC"] in [f"BF_FEC_TYP_{each}" for each in allowed], "FEC not valid for this speed")
        require(data["$LOOPBACK_MODE"] in ("BF_LPBK_NONE", "BF_LPBK_MAC_NEAR"), "invalid loopback mode")
        mine = self._channels(key, data)
        require(not any(mine & self._channels(*row) for row in self.rows.values()), "a channel is in use")


class Loops(Table):
    entry_add = None

    def entry_mod(self, _, keys, rows):
        for key, data in zip(keys, rows, strict=True):
            pipe, port = divmod(key["dev_port"], 128)
            require(pipe < self.board.pipes, "no such pipe")
            assert port == {1: 68, 2: 6}[self.board.generation], "bf_switchd brings up no such port at 100 Gbps"
            self.rows[key["dev_port"]] = key, data


class Board:
    """`wiring` gives the device port of each label on the front panel, and `module` is the client."""

    def __init__(self, schema, wiring, generation, pipes=4):
        self.wiring, self.generation, self.pipes, self.clients = wiring, generation, pipes, 0
        self.tables = {table["name"]: self._table(table) for table in schema["tables"]}
        for kind, (name, (keys, data)) in zip((Ports, Labels, Nodes, Groups, Loops), FIXED.items(), strict=True):
            self.tables[name if "$" in name else f"tf{generation}.{name}"] = kind(self, keys, {None: data})
        self.module = SimpleNamespace(
            ClientInterface=self._connect,
            Target=SimpleNamespace,
            KeyTuple=key_tuple,
            DataTuple=data_tuple,
            BfruntimeRpcException=RefusalError,
        )

    def _table(self, schema):
        def kinds(fields):
            arguments = {"LPM": "prefix_len", "Ternary": "mask"}
            return {each["name"]: arguments.get(each.get("match_type"), each["type"].get("width")) for each in fields}

        actions = {action["name"]: kinds(action["data"]) for action in schema.get("action_specs", [])}
        kind = ValueSet if schema["table_type"] == "ParserValueSet" else Table
        return kind(self, kinds(schema["key"]), actions, schema["size"])

    def _connect(self, _, client_id, device_id):
        def leave():
            self.clients -= 1

        self.clients += 1
        names, table = self.tables.keys, self.tables.__getitem__
        info = SimpleNamespace(p4_name_get=lambda: "program", table_name_list_get=names, table_get=table)
        return SimpleNamespace(bfrt_info_get=lambda: info, bind_pipeline_config=len, tear_down_stream=leave)

    def rows(self, name):
        return [row for full, table in self.tables.items() if full.endswith(name) for row in table.rows.values()]
