"""Stands in for bfrt_grpc.client and the driver behind it. It knows the program only through bfrt.json.

The names of the driver's own tables are not in that file, so nothing here vouches for them.
"""

from dataclasses import dataclass
from types import SimpleNamespace

FIXED = ("$PORT", "$PORT_STR_INFO", "$pre.node", "$pre.mgid", "tf1.pktgen.port_cfg")


@dataclass
class Field:
    name: str
    value: object


def data_tuple(name, val=None, **typed):
    return Field(name, next(iter(typed.values()), val))


def key_tuple(name, value, prefix_len=None):
    return Field(name, value if prefix_len is None else (value, prefix_len))


class Table:
    def __init__(self, schema, wiring):
        self._schema, self._wiring, self.rows = schema, wiring, []
        self._actions = {action["name"]: action["data"] for action in schema.get("action_specs", [])}
        self.info = SimpleNamespace(action_name_list_get=lambda: list(self._actions))

    def make_key(self, fields):
        return self._checked(fields, self._schema.get("key"))

    def make_data(self, fields, action=None):
        return action, self._checked(fields, self._actions[action] if self._schema else None)

    def _checked(self, fields, described):
        values = {field.name: field.value for field in fields}
        if described is not None:
            assert values.keys() == {each["name"] for each in described}
        for each in described or ():
            value = values[each["name"]]
            assert isinstance(value, tuple) == (each.get("match_type") == "LPM")
            assert 0 <= (value[0] if isinstance(value, tuple) else value) < 1 << each["type"]["width"]
        return values

    def entry_add(self, target, keys, data):
        assert keys[0] not in [key for key, _, _ in self.rows], "the entry exists"
        self.entry_mod(target, keys, data)

    def entry_mod(self, _, keys, data):
        self.rows.append((keys[0], *data[0]))

    def entry_del(self, _):
        self.rows.clear()

    def entry_get(self, _, keys, flags=None):
        if keys:
            yield SimpleNamespace(to_dict=lambda: {"$DEV_PORT": self._wiring[keys[0]["$PORT_NAME"]]}), None
        for key, _, _ in list(self.rows):
            yield None, SimpleNamespace(to_dict={name: {"value": value} for name, value in key.items()}.copy)


def client(schema, wiring):
    """The module, and the tables that it fills. `wiring` gives the device port of each label on the front panel."""
    tables = {table["name"]: Table(table, wiring) for table in schema["tables"]}
    tables |= {name: Table({}, wiring) for name in FIXED}
    info = SimpleNamespace(p4_name_get=str, table_name_list_get=tables.keys, table_get=tables.__getitem__)
    interface = SimpleNamespace(bfrt_info_get=lambda: info, bind_pipeline_config=lambda _: None)
    module = SimpleNamespace(
        ClientInterface=lambda *_, **__: interface, Target=SimpleNamespace, KeyTuple=key_tuple, DataTuple=data_tuple
    )
    return module, tables
