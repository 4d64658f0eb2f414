"""Stands in for bfrt_grpc.client and the driver behind it. It knows the program only through bfrt.json.

The driver's own tables are not in that file. Their fields, and what they refuse, are as in the open-source SDE,
p4lang/open-p4studio.
"""

import json
import threading
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import SimpleNamespace

INVALID_ARGUMENT, NOT_FOUND, ALREADY_EXISTS, RESOURCE_EXHAUSTED = 3, 5, 6, 8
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
    "$PORT_STAT": ({"$DEV_PORT": 32}, dict.fromkeys(("$FramesReceivedOK", "$FramesTransmittedOK"), 64)),
    "tm.counter.eg_port": ({"dev_port": 32}, dict.fromkeys(("drop_count_packets", "usage_cells"), 64)),
}


class RefusalError(Exception):
    """The client's BfruntimeRpcException. Only a failure of the code UNKNOWN reports on single updates."""

    def __init__(self, reason, errors=(), code="UNKNOWN"):
        super().__init__(reason)
        self.sub_errors_get = lambda: list(errors)
        self.grpc_error_get = lambda: SimpleNamespace(code=lambda: SimpleNamespace(name=code), details=lambda: reason)


def require(condition, reason, code=INVALID_ARGUMENT):
    if not condition:
        raise RefusalError(reason, [(0, SimpleNamespace(canonical_code=code, message=reason))])


def each_of(updates, apply):
    """The driver goes on past an update that it refuses."""
    errors = []
    for index, update in enumerate(updates):
        try:
            apply(*update)
        except RefusalError as refusal:
            errors.append((index, refusal.sub_errors_get()[0][1]))
    if errors:
        raise RefusalError("; ".join(error.message for _, error in errors), errors)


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
    action = second = None
    """`second` names the second of a pair of values: a mask, or a prefix's length."""

    def to_dict(self):
        return {
            name: {"value": value[0], self.second: value[1]} if isinstance(value, tuple) else {"value": value}
            for name, value in self.items()
        }


class Data(Record):
    def to_dict(self):
        return dict(self, action_name=self.action, is_default_entry=False)


def record(fields, kinds):
    if {field.name for field in fields} != kinds.keys():
        raise KeyError(f"expected the fields {list(kinds)}")
    for field in fields:
        kind = kinds[field.name]
        assert field.argument == (kind if isinstance(kind, str) else "val")
        if isinstance(kind, int) and not 0 <= field.value < 1 << kind:
            raise ValueError(f"{field.name} is too wide")
    made = Record((field.name, field.value) for field in fields)
    made.second = next((field.argument for field in fields if field.argument != "val"), None)
    return made


class Table:
    def __init__(self, board, name, keys, actions, size=1 << 16):
        self.board, self.name, self._keys, self._actions, self.size, self.rows = board, name, keys, actions, size, {}
        self.info = SimpleNamespace(
            action_name_list_get=lambda: list(actions),
            data_field_name_list_get=lambda: list(actions[None]),
            size_get=lambda: size,
        )

    def make_key(self, fields):
        return record(fields, self._keys)

    def make_data(self, fields, action=None, get=False):
        if get:
            assert all(field.name in self._actions[action] for field in fields)
            return Data()
        data = Data(record(fields, self._actions[action]))
        data.action = action
        return data

    def check(self, key, data):
        require(len(self.rows) < self.size, "the table is full", RESOURCE_EXHAUSTED)

    def entry_add(self, _, keys, rows):
        assert keys
        each_of(zip(keys, rows, strict=True), self._add)

    def _add(self, key, data):
        require(frozenset(key.items()) not in self.rows, "the entry exists", ALREADY_EXISTS)
        self.check(key, data)
        self.rows[frozenset(key.items())] = key, data
        self.board.chip.add(self.name, key, data)

    def entry_del(self, _, keys=None):
        if not keys:
            self.clear()
        each_of(zip(keys or ()), self._delete)

    def _delete(self, key):
        require(frozenset(key.items()) in self.rows, "there is no such entry", NOT_FOUND)
        self.board.chip.delete(self.name, *self.rows.pop(frozenset(key.items())))

    def clear(self):
        for key, _ in list(self.rows.values()):
            self._delete(key)

    def entry_get(self, _, keys, flags):
        assert not keys and not flags["from_hw"]
        return [(data, key) for key, data in self.rows.values()]


class ValueSet(Table):
    def entry_add(self, target, keys):
        super().entry_add(target, keys, [Data() for _ in keys])


class Register(Table):
    def entry_mod(self, _, keys, rows):
        for key, data in zip(keys, rows, strict=True):
            require(key["$REGISTER_INDEX"] < self.size, "the index is out of range")
            assert not any(data.values()), "the stand-in can only write zeros"
            self.board.chip.zero(self.name, key["$REGISTER_INDEX"])


class Counter(Table):
    def entry_get(self, _, keys, flags):
        assert flags["from_hw"], "the driver's own copy is as old as its last sync"
        (field,) = self._actions[None]
        return [(Data({field: self.board.chip.count(self.name, key["$COUNTER_INDEX"])}), key) for key in keys]


class Multicast(Table):
    def clear(self):
        require(False, "Table Clear not supported")


class Nodes(Multicast):
    def _delete(self, key):
        groups = (data["$MULTICAST_NODE_ID"] for _, data in self.board.rows("$pre.mgid"))
        require(not any(key["$MULTICAST_NODE_ID"] in each for each in groups), "the node is in a group")
        super()._delete(key)


class Groups(Multicast):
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

    def _check(self, key):
        pipe, port = divmod(key["dev_port"], 128)
        require(pipe < self.board.pipes, "no such pipe")
        assert port == {1: 68, 2: 6}[self.board.generation], "bf_switchd brings up no such port at 100 Gbps"

    def entry_get(self, _, keys, flags, asked):
        for key in keys:
            self._check(key)
            require(not flags["from_hw"], "Read from hardware not supported")
            yield self.rows.get(key["dev_port"], (key, Data(recirculation_enable=False)))[1], key

    def entry_mod(self, _, keys, rows):
        for key, data in zip(keys, rows, strict=True):
            self._check(key)
            self.rows[key["dev_port"]] = key, data
            self.board.chip.add(self.name, key, data)


class PortCounters(Table):
    def entry_get(self, _, keys, flags, asked):
        assert flags["from_hw"], "the driver's own copy is as old as its last poll"
        for key in keys:
            (port,) = key.values()
            require(any(each["$DEV_PORT"] == port for each, _ in self.board.rows("$PORT")), "no such port")
            yield Data({field: self.board.port_counts.get((port, field), 0) for field in self._actions[None]}), key


class NoChip:
    """For a board that only keeps what it is told."""

    def __getattr__(self, _):
        return lambda *_: 0


class Client:
    """A ClientInterface. As in the real one, every call goes through `stub`."""

    def __init__(self, board, _, client_id, device_id, perform_subscribe=True):
        self._board, self.is_alive = board, False
        methods = "Write", "Read", "GetForwardingPipelineConfig", "SetForwardingPipelineConfig"
        self.stub = SimpleNamespace(**{method: partial(self._call, method) for method in methods})
        self.stream = SimpleNamespace(cancel=self.tear_down_stream)
        self.stream_recv_thread = SimpleNamespace(is_alive=lambda: self.is_alive)
        if perform_subscribe:
            self.set_up_stream()

    def _call(self, method, request, timeout=None):
        board = self._board
        with board.lock:
            board.timeouts.add(timeout)
            if not self.is_alive:
                raise RefusalError("Socket closed", code="UNAVAILABLE")
            answer = request()
            if method == "Write":
                board.writes += 1
                if board.writes == board.unanswered_write:
                    raise RefusalError("Deadline Exceeded", code="DEADLINE_EXCEEDED")
            return answer

    def set_up_stream(self):
        with self._board.lock:
            if self._board.is_reachable:
                self.is_alive = True
                self._board.sessions.append(self)

    def subscribe(self, notifications, timeout, num_tries):
        time.sleep(0 if self.is_alive else 0.02)
        return self.is_alive

    def tear_down_stream(self):
        with self._board.lock:
            self.is_alive = False
            self._board.sessions = [each for each in self._board.sessions if each is not self]

    def bfrt_info_get(self):
        name, tables = self.stub.GetForwardingPipelineConfig(lambda: (self._board.program, self._board.tables))
        return SimpleNamespace(
            p4_name_get=lambda: name, table_name_list_get=tables.keys, table_get=lambda full: self._remote(tables[full])
        )

    def _remote(self, table):
        def write(method):
            return lambda *arguments: self.stub.Write(lambda: self._bound(getattr(table, method))(*arguments))

        return SimpleNamespace(
            info=table.info,
            make_key=table.make_key,
            make_data=table.make_data,
            entry_get=lambda *arguments: self.stub.Read(lambda: iter(list(self._bound(table.entry_get)(*arguments)))),
            **{method: write(method) for method in ("entry_add", "entry_mod", "entry_del")},
        )

    def _bound(self, method):
        assert self._board.owner is self, "Unable to get bound_program"
        return method

    def bind_pipeline_config(self, name):
        def bind():
            assert name == self._board.program
            if self._board.owner in self._board.sessions:
                raise RefusalError("another client already owns this P4", code="ALREADY_EXISTS")
            self._board.owner = self

        self.stub.SetForwardingPipelineConfig(bind)

    def send_set_forwarding_pipeline_config_request(self, action, base_path, configs):
        ((name, schema, ((profile, context, binary, pipes),)),) = configs
        assert action == "begin and end" and profile == "pipe" and pipes == list(range(self._board.pipes))
        assert Path(context).is_file() and Path(binary).is_file()
        self.stub.SetForwardingPipelineConfig(lambda: self._board.start(json.loads(Path(schema).read_text()), name))
        return True


class Board:
    """`wiring` gives the device port of each label on the front panel, and `module` is the client."""

    def __init__(self, schema, wiring, generation, pipes=4):
        self.wiring, self.generation, self.pipes, self.chip = wiring, generation, pipes, NoChip()
        self.lock, self.sessions, self.owner, self.is_reachable = threading.RLock(), [], None, True
        self.timeouts, self.writes, self.unanswered_write = set(), 0, 0
        self.tables, self.port_counts = {}, {}
        self.start(schema)
        actions = SimpleNamespace(VERIFY_AND_WARM_INIT_BEGIN_AND_END="begin and end")
        self.module = SimpleNamespace(
            ClientInterface=partial(Client, self),
            Target=SimpleNamespace,
            KeyTuple=key_tuple,
            DataTuple=data_tuple,
            BfruntimeRpcException=RefusalError,
            **dict.fromkeys(("Notifications", "ProfileInfo", "ForwardingConfig"), lambda *fields: fields),
            bfruntime_pb2=SimpleNamespace(SetForwardingPipelineConfigRequest=actions),
        )

    @property
    def clients(self):
        return len(self.sessions)

    def start(self, schema, program="program"):
        """With empty tables and registers. Without a schema, it has no program."""
        with self.lock:
            self.chip.reset(self.tables)
            self.schema, self.program = schema, program if schema else "$SHARED"
            self.tables = {table["name"]: self._table(table) for table in (schema["tables"] if schema else ())}
            kinds = Ports, Labels, Nodes, Groups, Loops, PortCounters, PortCounters
            for kind, (name, (keys, data)) in zip(kinds, FIXED.items(), strict=True):
                self.tables[name if "$" in name else f"tf{self.generation}.{name}"] = kind(
                    self, name, keys, {None: data}
                )

    def cut(self):
        """Ends every session, and takes no new one until `is_reachable` is set again."""
        with self.lock:
            self.is_reachable = False
            for session in self.sessions:
                session.tear_down_stream()

    def _table(self, schema):
        def kinds(fields):
            arguments = {"LPM": "prefix_len", "Ternary": "mask"}
            widths = {"uint32": 32, "uint64": 64}
            return {
                each["name"]: arguments.get(each.get("match_type"))
                or each["type"].get("width", widths.get(each["type"].get("type")))
                for each in fields
            }

        actions = {action["name"]: kinds(action["data"]) for action in schema.get("action_specs", [])}
        kind = {"ParserValueSet": ValueSet, "Register": Register, "Counter": Counter}.get(schema["table_type"], Table)
        if kind in (Register, Counter):
            actions = {None: kinds(each["singleton"] for each in schema["data"])}
        return kind(self, schema["name"], kinds(schema["key"]), actions, schema["size"])

    def table(self, name):
        (found,) = (table for full, table in self.tables.items() if full.endswith(name))
        return found

    def rows(self, name):
        return list(self.table(name).rows.values())
