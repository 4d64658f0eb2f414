"""One switch over P4Runtime.

The channel is our own: p4runtime-shell's client has no deadlines, obeys http_proxy, and cannot receive the errors of
a long batch.
"""

from __future__ import annotations

import logging
import queue
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import grpc
from google.protobuf import text_format
from google.protobuf.message import DecodeError
from google.rpc import code_pb2, status_pb2
from p4.v1 import p4runtime_pb2, p4runtime_pb2_grpc

from epic.ir.entries import MulticastGroup, SwitchEntries, TableEntry, fitted
from epic.support.errors import InputError, ToolError

_log = logging.getLogger(__name__)
_CALL_SECONDS, _READ_SECONDS = 50, 10
_UPDATES_PER_WRITE = 1000
_ELECTION_ID = {"low": 1}
_OPTIONS = [
    ("grpc.enable_http_proxy", 0),
    # A write that fails reports on each of its updates, in metadata, which gRPC would limit to 8 KiB.
    ("grpc.max_metadata_size", 8192 + 1024 * _UPDATES_PER_WRITE),
    ("grpc.max_receive_message_length", 64 << 20),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 250),
]


@contextmanager
def _reporting(action: str) -> Iterator[None]:
    try:
        yield
    except grpc.RpcError as error:
        raise ToolError(f"cannot {action}: {error.code().name}: {(error.details() or '')[:2000]}") from None


def _named(items: Iterable[Any], name: str) -> Any:
    """p4c puts the names of the enclosing controls in front of a name."""
    found = [item for item in items if f".{item.preamble.name}".endswith(f".{name}")]
    if len(found) != 1:
        raise InputError(f"the P4 program has no single '{name}'")
    return found[0]


def _bytes(number: int) -> bytes:
    """The canonical form: as short as can be, but not empty."""
    return number.to_bytes(max(1, (number.bit_length() + 7) // 8), "big")


def _update_errors(failure: Any, updates: int) -> dict[int, Any]:
    """By index, or none unless the failure reports on each update.

    p4runtime-shell's iterator over these never gets past an update that succeeded.
    """
    if failure.code() != grpc.StatusCode.UNKNOWN:
        return {}
    packed = dict(failure.trailing_metadata() or ()).get("grpc-status-details-bin", b"")
    errors = [p4runtime_pb2.Error() for _ in range(updates)]
    try:
        details = status_pb2.Status.FromString(packed).details
        if len(details) != updates or not all(each.Unpack(error) for each, error in zip(details, errors, strict=True)):
            return {}
    except DecodeError:  # The caller then reports the failure of the whole batch.
        return {}
    return {index: error for index, error in enumerate(errors) if error.canonical_code != code_pb2.OK}


def _refusal(action: str, item: TableEntry | MulticastGroup, error: Any) -> ToolError:
    what = f"the entry {item.match} of '{item.table}'" if isinstance(item, TableEntry) else f"multicast group {item.id}"
    return ToolError(f"cannot {action} {what}: {code_pb2.Code.Name(error.canonical_code)}: {error.message}")


class P4RuntimeSwitch:
    """The switch's primary client, until it is closed."""

    def __init__(self, address: str, device: int, is_alive: Callable[[], bool] = lambda: True) -> None:
        self._device = device
        self._info: Any = None
        self._channel = grpc.insecure_channel(address, _OPTIONS)
        self._stub = p4runtime_pb2_grpc.P4RuntimeStub(self._channel)
        self._to_stream: queue.SimpleQueue[Any] = queue.SimpleQueue()
        try:
            self._connect(address, is_alive)
            self._stream = self._become_primary(address)  # A client is primary only while its stream is open.
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._to_stream.put(None)
        self._channel.close()

    def load(self, p4info: Path, program: Path) -> None:
        request = p4runtime_pb2.SetForwardingPipelineConfigRequest(
            device_id=self._device, election_id=_ELECTION_ID, action="VERIFY_AND_COMMIT"
        )
        # p4c may know a later P4Runtime than the Python package does.
        text_format.Merge(p4info.read_text(encoding="utf-8"), request.config.p4info, allow_unknown_field=True)
        request.config.p4_device_config = program.read_bytes()
        with _reporting("load the program"):
            self._stub.SetForwardingPipelineConfig(request, timeout=_CALL_SECONDS)
        self._info = request.config.p4info

    def install(self, entries: SwitchEntries) -> None:
        """All or none. P4Runtime applies a batch in any order, and goes on past an update that it refuses."""
        items, entities = self._entities(entries)
        with _reporting("install the entries"):
            refused = self._write("INSERT", entities)
        if refused:
            try:
                self._write("DELETE", [each for index, each in enumerate(entities) if index not in refused])
            except grpc.RpcError as error:
                _log.warning("entries of a refused batch may have stayed in the switch: %s", error.details())
            raise _refusal("install", items[min(refused)], refused[min(refused)])

    def remove(self, entries: SwitchEntries) -> None:
        """What is not there is passed over, so a removal that failed can be repeated."""
        items, entities = self._entities(entries)
        with _reporting("remove the entries"):
            refused = self._write("DELETE", entities)
        for index, error in refused.items():
            if error.canonical_code != code_pb2.NOT_FOUND:
                raise _refusal("remove", items[index], error)

    def counts(self, wanted: Mapping[str, Sequence[int]]) -> dict[str, dict[int, int]]:
        """Elements of several counters in one request, by name and index. Those that the program lacks are left out."""
        names = {each.preamble.id: each.preamble.name.rpartition(".")[2] for each in self._info.counters}
        found = {name: dict.fromkeys(wanted[name], 0) for name in names.values() if name in wanted}
        request = p4runtime_pb2.ReadRequest(device_id=self._device)
        for counter in self._info.counters:
            # One index out of range would fail the whole read.
            for index in (each for each in found.get(names[counter.preamble.id], ()) if 0 <= each < counter.size):
                request.entities.add(counter_entry={"counter_id": counter.preamble.id, "index": {"index": index}})
        if not request.entities:
            return found
        with _reporting("read the counters"):
            for response in self._stub.Read(request, timeout=_READ_SECONDS):
                for entry in (entity.counter_entry for entity in response.entities):
                    found[names[entry.counter_id]][entry.index.index] = entry.data.packet_count
        return found

    def _connect(self, address: str, is_alive: Callable[[], bool]) -> None:
        ready, deadline = grpc.channel_ready_future(self._channel), time.monotonic() + _CALL_SECONDS
        while is_alive() and time.monotonic() < deadline:
            with suppress(grpc.FutureTimeoutError):  # The loop has the deadline.
                ready.result(timeout=0.25)
                return
        ready.cancel()
        raise ToolError(f"no P4Runtime server answers at {address}")

    def _become_primary(self, address: str) -> Any:
        arbitration = {"device_id": self._device, "election_id": _ELECTION_ID}
        self._to_stream.put(p4runtime_pb2.StreamMessageRequest(arbitration=arbitration))
        stream = self._stub.StreamChannel(iter(self._to_stream.get, None))
        limit = threading.Timer(_CALL_SECONDS, stream.cancel)  # A deadline would end the stream later, too.
        limit.start()
        try:
            with _reporting(f"become the controller of the switch at {address}"):
                answer = next((each.arbitration for each in stream if each.HasField("arbitration")), None)
        finally:
            limit.cancel()
        if answer is None or answer.status.code != code_pb2.OK:
            raise ToolError(f"the switch at {address} obeys another controller")
        return stream

    def _write(self, change: str, entities: Sequence[Any]) -> dict[int, Any]:
        """The errors of the updates that were refused, by index."""
        refused: dict[int, Any] = {}
        for start in range(0, len(entities), _UPDATES_PER_WRITE):
            request = p4runtime_pb2.WriteRequest(device_id=self._device, election_id=_ELECTION_ID)
            for entity in entities[start : start + _UPDATES_PER_WRITE]:
                request.updates.add(type=change, entity=entity)
            try:
                self._stub.Write(request, timeout=_CALL_SECONDS)
            except grpc.RpcError as failure:
                errors = _update_errors(failure, len(request.updates))
                if not errors:
                    raise
                refused |= {start + index: error for index, error in errors.items()}
        return refused

    def _entities(self, entries: SwitchEntries) -> tuple[list[TableEntry | MulticastGroup], list[Any]]:
        entities = [*map(self._table_entity, entries.tables), *map(self._multicast_entity, entries.multicast)]
        return [*entries.tables, *entries.multicast], entities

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
            if key.match_type == key.EXACT and prefix in (None, key.bitwidth):
                row.match.add(field_id=key.id).exact.value = _bytes(value)
            elif key.match_type != key.LPM:  # Other kinds of match need priorities, which entries do not have.
                kind = key.MatchType.Name(key.match_type).lower()
                raise InputError(f"the {kind} key '{key.name}' of '{entry.table}' cannot match {entry.match[key.name]}")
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
            row.replicas.add(egress_port=port, instance=instance)  # Servers before P4Runtime 1.4 have no `port`.
        return entity
