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
from google.rpc import code_pb2

from epic.control.agents.device import Disconnected
from epic.control.agents.p4runtime_messages import P4Info, Status, Stub, message
from epic.control.agents.p4runtime_state import changes, mark
from epic.ir.entries import MulticastGroup, SwitchEntries, TableEntry, fitted
from epic.support.errors import InputError, ToolError

_log = logging.getLogger(__name__)
_CALL_SECONDS, _READ_SECONDS = 50, 10
_UPDATES_PER_WRITE = 1000
_LAST_ELECTION = (1 << 128) - 1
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
        raise Disconnected(f"cannot {action}: {error.code().name}: {(error.details() or '')[:2000]}") from None


def _named(items: Iterable[Any], name: str) -> Any:
    """p4c puts the names of the enclosing controls in front of a name."""
    found = [item for item in items if f".{item.preamble.name}".endswith(f".{name}")]
    if len(found) != 1:
        raise InputError(f"the P4 program has no single '{name}'")
    return found[0]


def _read_p4info(path: Path) -> Any:
    """p4c may know a later P4Runtime than the Python package does."""
    return text_format.Merge(path.read_text(encoding="utf-8"), P4Info(), allow_unknown_field=True)


def _sized_objects(info: Any) -> set[tuple[str, int]]:
    return {(each.preamble.name, each.size) for each in (*info.tables, *info.registers)}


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
    errors = [message("Error") for _ in range(updates)]
    try:
        details = Status.FromString(packed).details
        if len(details) != updates or not all(each.Unpack(error) for each, error in zip(details, errors, strict=True)):
            return {}
    except DecodeError:  # The caller then reports the failure of the whole batch.
        return {}
    return {index: error for index, error in enumerate(errors) if error.canonical_code != code_pb2.OK}


def _election(number: int) -> dict[str, int]:
    return {"high": number >> 64, "low": number % (1 << 64)}


def _refusal(action: str, item: TableEntry | MulticastGroup | None, error: Any) -> ToolError:
    what = "an entry that is left over"
    if isinstance(item, TableEntry):
        what = f"the entry {item.match} of '{item.table}'"
    elif item:
        what = f"multicast group {item.id}"
    return ToolError(f"cannot {action} {what}: {code_pb2.Code.Name(error.canonical_code)}: {error.message}")


class P4RuntimeSwitch:
    """The switch's primary client, until it is closed."""

    def __init__(self, address: str, device: int, is_alive: Callable[[], bool] = lambda: True) -> None:
        # A server may remember the highest id that it has seen, so each connection has a later one.
        self._device, self._election, self.is_open = device, _election(time.time_ns()), True
        self._info: Any = None
        self._channel = grpc.insecure_channel(address, _OPTIONS)
        self._stub = Stub(self._channel)
        self._to_stream: queue.SimpleQueue[Any] = queue.SimpleQueue()
        try:
            self._connect(address, is_alive)
            self._stream = self._become_primary(address)  # A client is primary only while its stream is open.
        except BaseException:
            self.close()
            raise
        threading.Thread(target=self._follow_stream, daemon=True).start()

    def close(self) -> None:
        self._to_stream.put(None)
        self._channel.close()

    def load(self, p4info: Path, program: Path) -> None:
        request = message(
            "SetForwardingPipelineConfigRequest",
            device_id=self._device,
            election_id=self._election,
            action="VERIFY_AND_COMMIT",
        )
        request.config.p4info.CopyFrom(_read_p4info(p4info))
        request.config.p4_device_config = program.read_bytes()
        with _reporting("load the program"):
            self._stub.set_pipeline(request, timeout=_CALL_SECONDS)
        self._info = request.config.p4info

    def load_if_empty(self, p4info: Path, program: Path) -> None:
        """A program that the switch has already must have this one's tables and registers."""
        request = message(
            "GetForwardingPipelineConfigRequest", device_id=self._device, response_type="P4INFO_AND_COOKIE"
        )
        with _reporting("ask for the switch's program"):
            try:
                self._info = self._stub.get_pipeline(request, timeout=_CALL_SECONDS).config.p4info
            except grpc.RpcError as error:
                if error.code() != grpc.StatusCode.FAILED_PRECONDITION:  # That is how some say "none".
                    raise
        if not self._info or not self._info.tables:
            self.load(p4info, program)
        elif missing := _sized_objects(_read_p4info(p4info)) - _sized_objects(self._info):
            name, size = min(missing)
            raise InputError(
                f"the switch runs another program, which has no '{name}' of size {size}: start it without one"
            )

    def hold(self, wanted: Sequence[SwitchEntries], *, only: bool) -> None:
        """Writes what is missing or differs. With `only`, it also deletes all else that is ours."""
        request = message("ReadRequest", device_id=self._device)
        request.entities.add(table_entry={})
        request.entities.add(packet_replication_engine_entry={"multicast_group_entry": {}})
        with _reporting("bring the switch up to date"):
            found = [
                entity for response in self._stub.read(request, timeout=_CALL_SECONDS) for entity in response.entities
            ]
            made = [pair for entries in wanted for pair in zip(*self._entities(entries), strict=True)]
            items = {id(entity): item for item, entity in made}
            for change, changed in changes(found, (entity for _, entity in made), only=only).items():
                if refused := self._write(change, changed):
                    first = min(refused)
                    raise _refusal(change.lower(), items.get(id(changed[first])), refused[first])

    def hits(self, entries: SwitchEntries) -> int:
        """Of entries for children. The program counts their contributions, but not their ACKs."""
        edges = [int(entry.parameters["edge"]) for entry in entries.tables]
        counts = self.counts(dict.fromkeys(("edge_accepted", "edge_repeated"), edges))
        return sum(sum(each.values()) for each in counts.values())

    def pooled_packets(self) -> int:
        return 0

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
        request = message("ReadRequest", device_id=self._device)
        for counter in self._info.counters:
            # One index out of range would fail the whole read.
            for index in (each for each in found.get(names[counter.preamble.id], ()) if 0 <= each < counter.size):
                request.entities.add(counter_entry={"counter_id": counter.preamble.id, "index": {"index": index}})
        if not request.entities:
            return found
        with _reporting("read the counters"):
            for response in self._stub.read(request, timeout=_READ_SECONDS):
                for entry in (entity.counter_entry for entity in response.entities):
                    found[names[entry.counter_id]][entry.index.index] = entry.data.packet_count
        return found

    def direct_count(self, entry: TableEntry) -> tuple[int, int]:
        """The packets and the bytes in an installed entry's direct counter."""
        row = self._table_entity(entry).table_entry
        row.ClearField("action")
        request = message("ReadRequest", device_id=self._device)
        request.entities.add(direct_counter_entry={"table_entry": row})
        with _reporting(f"read the direct counter of '{entry.table}'"):
            responses = list(self._stub.read(request, timeout=_READ_SECONDS))
        counts = [entity.direct_counter_entry.data for response in responses for entity in response.entities]
        return sum(each.packet_count for each in counts), sum(each.byte_count for each in counts)

    def _connect(self, address: str, is_alive: Callable[[], bool]) -> None:
        ready, deadline = grpc.channel_ready_future(self._channel), time.monotonic() + _CALL_SECONDS
        while is_alive() and time.monotonic() < deadline:
            with suppress(grpc.FutureTimeoutError):  # The loop has the deadline.
                ready.result(timeout=0.25)
                return
        ready.cancel()
        raise ToolError(f"no P4Runtime server answers at {address}")

    def _become_primary(self, address: str) -> Any:
        stream = self._stub.stream(iter(self._to_stream.get, None))
        answers = (each.arbitration for each in stream if each.HasField("arbitration"))

        def bid() -> Any:
            arbitration = {"device_id": self._device, "election_id": self._election}
            self._to_stream.put(message("StreamMessageRequest", arbitration=arbitration))
            return next(answers, None)

        limit = threading.Timer(_CALL_SECONDS, stream.cancel)  # A deadline would end the stream later, too.
        limit.start()
        try:
            with _reporting(f"become the controller of the switch at {address}"):
                answer = bid()
                if answer is not None and answer.status.code == code_pb2.NOT_FOUND:
                    # Nobody is primary, but somebody once had a higher id, which the answer names.
                    highest = answer.election_id.high << 64 | answer.election_id.low
                    self._election = _election(min(highest + 1, _LAST_ELECTION))
                    answer = bid()
        finally:
            limit.cancel()
        if answer is None or answer.status.code != code_pb2.OK:
            raise ToolError(f"the switch at {address} obeys another controller")
        return stream

    def _follow_stream(self) -> None:
        """The server may make another client primary at any time."""
        with suppress(grpc.RpcError):  # However the stream ends, `is_open` tells of it.
            any(each.HasField("arbitration") and each.arbitration.status.code != code_pb2.OK for each in self._stream)
        self.is_open = False

    def _write(self, change: str, entities: Sequence[Any]) -> dict[int, Any]:
        """The errors of the updates that were refused, by index.

        Only table entries tell that a multicast group is ours. So they come first and go last, in requests of their
        own, and a write that is cut short leaves no group that seems to be somebody else's.
        """
        tables = [index for index, each in enumerate(entities) if each.HasField("table_entry")]
        groups = [index for index, each in enumerate(entities) if not each.HasField("table_entry")]
        refused: dict[int, Any] = {}
        for indices in (groups, tables) if change == "DELETE" else (tables, groups):
            for start in range(0, len(indices), _UPDATES_PER_WRITE):
                batch = indices[start : start + _UPDATES_PER_WRITE]
                errors = self._write_batch(change, [entities[index] for index in batch])
                refused |= {batch[index]: error for index, error in errors.items()}
        return refused

    def _write_batch(self, change: str, entities: Sequence[Any]) -> dict[int, Any]:
        request = message("WriteRequest", device_id=self._device, election_id=self._election)
        for entity in entities:
            request.updates.add(type=change, entity=entity)
        try:
            self._stub.write(request, timeout=_CALL_SECONDS)
        except grpc.RpcError as failure:
            errors = _update_errors(failure, len(entities))
            if not errors:
                raise
            return errors
        return {}

    def _entities(self, entries: SwitchEntries) -> tuple[list[TableEntry | MulticastGroup], list[Any]]:
        entities = [*map(self._table_entity, entries.tables), *map(self._multicast_entity, entries.multicast)]
        mark(entities)
        return [*entries.tables, *entries.multicast], entities

    def _table_entity(self, entry: TableEntry) -> Any:
        table = _named(self._info.tables, entry.table)
        allowed = {reference.id for reference in table.action_refs}
        action = _named((each for each in self._info.actions if each.preamble.id in allowed), entry.action)
        entry.require_names((key.name for key in table.match_fields), (each.name for each in action.params))
        entity = message("Entity")
        row = entity.table_entry
        row.table_id, row.action.action.action_id = table.preamble.id, action.preamble.id
        row.priority = entry.checked_priority(any(key.match_type == key.TERNARY for key in table.match_fields))
        for key in table.match_fields:
            value, mask = entry.matched(key.name, key.MatchType.Name(key.match_type).lower(), key.bitwidth)
            if key.match_type == key.EXACT:
                row.match.add(field_id=key.id).exact.value = _bytes(value)
            elif mask and key.match_type == key.LPM:  # P4Runtime writes "anything" by leaving the field out.
                row.match.add(field_id=key.id, lpm={"value": _bytes(value), "prefix_len": mask.bit_count()})
            elif mask:
                row.match.add(field_id=key.id, ternary={"value": _bytes(value), "mask": _bytes(mask)})
        for parameter in action.params:
            value, _ = fitted(entry.parameters[parameter.name], parameter.bitwidth, parameter.name)
            row.action.action.params.add(param_id=parameter.id, value=_bytes(value))
        return entity

    @staticmethod
    def _multicast_entity(group: MulticastGroup) -> Any:
        entity = message("Entity")
        row = entity.packet_replication_engine_entry.multicast_group_entry
        row.multicast_group_id, replicas = group.checked()
        for port, instance in replicas:
            row.replicas.add(egress_port=port, instance=instance)  # Servers before P4Runtime 1.4 have no `port`.
        return entity


def connect(
    address: str, device: int, p4info: Path, program: Path, is_alive: Callable[[], bool] = lambda: True
) -> P4RuntimeSwitch:
    """To a switch that then has this program. It waits for a server only while that `is_alive`."""
    switch = P4RuntimeSwitch(address, device, is_alive)
    try:
        switch.load_if_empty(p4info, program)
    except BaseException:
        switch.close()
        raise
    return switch
