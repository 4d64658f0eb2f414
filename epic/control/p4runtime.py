"""One switch over P4Runtime, with p4runtime-shell's client."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import grpc
from p4.v1 import p4runtime_pb2
from p4runtime_sh.p4runtime import P4RuntimeClient, P4RuntimeException, P4RuntimeWriteException

from epic.errors import InputError, ToolError
from epic.ir.entries import MulticastGroup, SwitchEntries, TableEntry, fitted

_CONNECT_SECONDS, _READ_SECONDS = 60, 10
_UPDATES_PER_WRITE = 1000


@contextmanager
def _reporting(action: str) -> Iterator[None]:
    try:
        yield
    except (P4RuntimeException, P4RuntimeWriteException, grpc.RpcError) as error:
        raise ToolError(f"cannot {action}: {str(error).strip()[:2000]}") from None


def _connect(address: str, device: int, is_alive: Callable[[], bool]) -> Any:
    deadline = time.monotonic() + _CONNECT_SECONDS
    while is_alive() and time.monotonic() < deadline:
        try:
            with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
                grpc.channel_ready_future(channel).result(timeout=0.25)
            return P4RuntimeClient(device, address, (0, 1))
        except (grpc.FutureTimeoutError, SystemExit):  # The client exits when its handshake fails.
            continue
    raise ToolError(f"no P4Runtime server answers at {address}")


def _named(items: Iterable[Any], name: str) -> Any:
    """p4c puts the names of the enclosing controls in front of a name."""
    found = [item for item in items if f".{item.preamble.name}".endswith(f".{name}")]
    if len(found) != 1:
        raise InputError(f"the P4 program has no single '{name}'")
    return found[0]


def _bytes(number: int) -> bytes:
    return number.to_bytes(max(1, (number.bit_length() + 7) // 8), "big")


class P4RuntimeSwitch:
    def __init__(self, address: str, device: int, is_alive: Callable[[], bool] = lambda: True) -> None:
        self._client = _connect(address, device, is_alive)
        self._info: Any = None

    def load(self, p4info: Path, program: Path) -> None:
        with _reporting("load the program"):
            self._client.set_fwd_pipe_config(str(p4info), str(program))
            self._info = self._client.get_p4info()

    def install(self, entries: SwitchEntries) -> None:
        self._write(entries, p4runtime_pb2.Update.INSERT, "install the entries")

    def remove(self, entries: SwitchEntries) -> None:
        self._write(entries, p4runtime_pb2.Update.DELETE, "remove the entries")

    def counts(self, wanted: Mapping[str, Sequence[int]]) -> dict[str, dict[int, int]]:
        """Elements of several counters in one request, by name and index. Those that the program lacks are left out."""
        names = {each.preamble.id: each.preamble.name.rpartition(".")[2] for each in self._info.counters}
        found = {name: dict.fromkeys(wanted[name], 0) for name in names.values() if name in wanted}
        request = p4runtime_pb2.ReadRequest(device_id=self._client.device_id)
        for number, name in names.items():
            for index in found.get(name, ()):
                entry = request.entities.add().counter_entry
                entry.counter_id, entry.index.index = number, index
        with _reporting("read the counters"):
            for response in self._client.stub.Read(request, timeout=_READ_SECONDS) if request.entities else ():
                for entry in (entity.counter_entry for entity in response.entities):
                    found[names[entry.counter_id]][entry.index.index] = entry.data.packet_count
        return found

    def _write(self, entries: SwitchEntries, change: int, action: str) -> None:
        entities = [*map(self._table_entity, entries.tables), *map(self._multicast_entity, entries.multicast)]
        for start in range(0, len(entities), _UPDATES_PER_WRITE):
            request = p4runtime_pb2.WriteRequest()
            for entity in entities[start : start + _UPDATES_PER_WRITE]:
                request.updates.add(type=change, entity=entity)
            with _reporting(action):
                self._client.write(request)

    def _table_entity(self, entry: TableEntry) -> Any:
        table = _named(self._info.tables, entry.table)
        allowed = {reference.id for reference in table.action_refs}
        action = _named((each for each in self._info.actions if each.preamble.id in allowed), entry.action)
        entry.require_names((key.name for key in table.match_fields), (each.name for each in action.params))
        entity = p4runtime_pb2.Entity()
        row = entity.table_entry
        row.table_id, row.action.action.action_id = table.preamble.id, action.preamble.id
        for key in table.match_fields:
            value, prefix = fitted(entry.match[key.name], key.bitwidth, key.name)
            if key.match_type == key.EXACT:
                row.match.add(field_id=key.id).exact.value = _bytes(value)
            elif prefix != 0:  # P4Runtime writes "anything" by leaving the field out.
                lpm = row.match.add(field_id=key.id).lpm
                lpm.value, lpm.prefix_len = _bytes(value), prefix or key.bitwidth
        for parameter in action.params:
            value, _ = fitted(entry.parameters[parameter.name], parameter.bitwidth, parameter.name)
            row.action.action.params.add(param_id=parameter.id, value=_bytes(value))
        return entity

    @staticmethod
    def _multicast_entity(group: MulticastGroup) -> Any:
        entity = p4runtime_pb2.Entity()
        row = entity.packet_replication_engine_entry.multicast_group_entry
        row.multicast_group_id, replicas = group.checked()
        for port, instance in replicas:
            row.replicas.add(egress_port=port, instance=instance)
        return entity
