"""One Tofino over BF Runtime. An entry has no room for a mark there, so docs/reference/agent.md says which are ours."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import msgspec

from epic.ir.entries import SwitchEntries
from epic.ir.fabric import Switch
from epic.support import native
from epic.support.errors import InputError, ToolError
from epic.targets.connection import FRAME_COUNTERS, Counts
from epic.targets.tofino import chips, compiler, registers
from epic.targets.tofino.program import Event
from epic.targets.tofino.session import ALREADY_EXISTS, NOT_FOUND, Session, load_client
from epic.targets.tofino.setup_tofino import FIRST_NODE, GROUPS, NODES, Tofino, Unsuitable

if TYPE_CHECKING:
    from epic.targets.tofino.setup_tofino import Data, Match, Rows

_ENDPOINTS = "lookup.endpoints"
_SHARED_TABLES = ("routing.", "neighbours.", "marking.")
"""Their names begin so. An operator may add to these, as the others serve only trees."""
_UPDATES_PER_WRITE = 1000
_MAC_FIELDS, _QUEUE_FIELDS = ("$FramesTransmittedOK", "$FramesReceivedOK"), ("drop_count_packets", "usage_cells")
# A sum that a pipe hands over is counted again in the next pipe, in place of the child's packet that completed it.
_FROM_CHILDREN = (Event.ABSORBED, Event.COMPLETED, Event.REPEATED)
_log = logging.getLogger(__name__)


def connect(chip: chips.Chip, switch: Switch, program: str, base: SwitchEntries, address: str) -> BfrtSwitch:
    """To a switch that then has this program. Only an empty switch needs the compiler."""
    session = Session(load_client(), address)
    try:
        if not (info := session.program()):
            _log.warning("%s has no program, so it gets one. Compiling that for the first time takes long", switch.name)
            native.require_tools(compiler.TOOLS)
            compiled = compiler.compile_program(program, chip)
            compiler.check_parser(compiled)
            session.load(compiled, chip.name, switch.pipes)
            if not (info := session.program()):
                raise ToolError("the driver took the program, but does not offer its tables")
        tofino = Tofino(session.client, info, 0)
        _check_program(tofino, chip, switch)
        session.bind(info)
        return BfrtSwitch(session, tofino, base, chip.cell_bytes)
    except BaseException:
        session.close()
        raise


def _check_program(tofino: Tofino, chip: chips.Chip, switch: Switch) -> None:
    slots, arrivals = (max(each, 1) for each in chips.registers(switch.memory))
    sizes = chip.table_sizes | {registers.ARRIVALS: arrivals} | dict.fromkeys(registers.BY_SLOT, slots)
    for name, size in sizes.items():
        try:
            found = tofino.table(name).info.size_get()
        except Unsuitable:
            found = None
        if found != size:
            raise InputError(
                f"the switch runs another program, which has no '{name}' of size {size}: "
                f"start it with the spec's {switch.name}.p4, or without a program"
            )


def _number(match: Match) -> int:
    """Of a multicast group or node."""
    return match[0][1]


def _is_our_node(node: int) -> bool:
    return FIRST_NODE < node <= FIRST_NODE + chips.MAX_EDGES


def _nodes(group: Data) -> Any:
    return group[1][0][1]


def _is_ours(table: str, match: Match, data: Data) -> bool:
    """Of an entry that the plan does not name."""
    if table == NODES:
        return _is_our_node(_number(match))
    if table == GROUPS:
        return bool(_nodes(data)) and all(map(_is_our_node, _nodes(data)))
    return not table.startswith(_SHARED_TABLES)


def _batches(items: Iterable[Any]) -> list[list[Any]]:
    listed = list(items)
    return [listed[start : start + _UPDATES_PER_WRITE] for start in range(0, len(listed), _UPDATES_PER_WRITE)]


class BfrtSwitch:
    def __init__(self, session: Session, tofino: Tofino, base: SwitchEntries, cell_bytes: int) -> None:
        self._cell_bytes = cell_bytes
        self._session, self._tofino, self._base = session, tofino, msgspec.to_builtins(base)
        self._groups: set[Match] = set()
        """The multicast groups that are known to be ours."""
        self._cleared: defaultdict[str, set[int]] = defaultdict(set)
        self._epochs: set[int] = set()
        """All that the cleared cells may hold."""
        with session.reporting("find the switch's ports"):
            tofino.find_ports(self._base)

    @property
    def is_open(self) -> bool:
        return self._session.is_open

    def close(self) -> None:
        self._session.close()

    def hold(self, wanted: Sequence[SwitchEntries], *, only: bool) -> None:
        """Writes what is missing or differs. With `only`, it also deletes all else that is ours."""
        with self._session.reporting("bring the switch up to date"):
            parts = [self._rows(each) for each in wanted]
            needed: Rows = {table: {} for table in self._tofino.order}
            for table, rows in (pair for part in parts for pair in part.items()):
                needed[table] |= rows
            found = {table: self._tofino.read(table) for table in needed}
            stale = self._stale(found, needed, only=only)
            self._delete(stale)
            self._tofino.set_up_ports(self._base)
            kept = {table: rows.keys() - stale[table].keys() for table, rows in found.items()}
            self._groups = kept[GROUPS] & needed[GROUPS].keys()
            for entries, part in zip(wanted, parts, strict=True):
                # A tree that packets can reach is running, and must keep what it has added.
                if kept[_ENDPOINTS].isdisjoint(part[_ENDPOINTS]):
                    self._clear(entries)
            missing = {t: {key: data for key, data in rows.items() if key not in kept[t]} for t, rows in needed.items()}
            self._add(missing)

    def install(self, entries: SwitchEntries) -> None:
        """All or none."""
        with self._session.reporting("install the entries"):
            rows = self._rows(entries)
            self._clear(entries)
            self._add(rows, undo=True)

    def remove(self, entries: SwitchEntries) -> None:
        """What is not there is passed over, so a removal that failed can be repeated."""
        with self._session.reporting("remove the entries"):
            rows = self._rows(entries)
            rows[GROUPS] = {match: data for match, data in rows[GROUPS].items() if match in self._groups}
            self._delete(rows)

    def hits(self, entries: SwitchEntries) -> int:
        """The program has no counter for an entry or an edge."""
        return 0

    def counts(self, wanted: Mapping[str, Sequence[int]]) -> Counts:
        """Those of the ports' MACs and of the traffic manager. The program has no stage free for counters."""
        numbers = sorted({number for name in FRAME_COUNTERS for number in wanted.get(name, ())})
        ports = {each["number"]: self._tofino.real_ports[each["device_port"]] for each in self._base["ports"]}
        ports = {number: ports[number] for number in numbers if number in ports}
        if not ports:
            return {}
        with self._session.reporting("read the ports' counters"):
            frames = self._read_ports("$PORT_STAT", "$DEV_PORT", ports, _MAC_FIELDS)
            queues = self._read_ports("tm.counter.eg_port", "dev_port", ports, _QUEUE_FIELDS)
        (transmitted, received), (dropped, cells) = frames, queues
        queued = {number: count * self._cell_bytes for number, count in cells.items()}
        return dict(zip(FRAME_COUNTERS, (transmitted, dropped, received, queued), strict=True))

    def _read_ports(self, name: str, key: str, ports: Mapping[int, int], fields: Sequence[str]) -> list[dict[int, int]]:
        """Each field by the plan's port. Only these are asked for, as a MAC has dozens."""
        tofino, table = self._tofino, self._tofino.table(name)
        keys = [tofino.key(table, ((key, port, None),)) for port in ports.values()]
        asked = table.make_data([tofino.gc.DataTuple(each) for each in fields], get=True)
        rows = table.entry_get(tofino.target, keys, {"from_hw": True}, asked)
        found = {port.to_dict()[key]["value"]: data.to_dict() for data, port in rows}
        return [{number: found[port][field] for number, port in ports.items()} for field in fields]

    def pooled_packets(self) -> int:
        with self._session.reporting("read the counters"):
            table = self._tofino.table("decide.events")
            keys = [self._tofino.key(table, (("$COUNTER_INDEX", event.value, None),)) for event in _FROM_CHILDREN]
            rows = table.entry_get(self._tofino.target, keys, {"from_hw": True})
            return sum(data.to_dict()["$COUNTER_SPEC_PKTS"] for data, _ in rows)

    def _rows(self, entries: SwitchEntries) -> Rows:
        return self._tofino.rows(msgspec.to_builtins(entries))

    def _stale(self, found: Rows, needed: Rows, *, only: bool) -> Rows:
        """What differs is deleted and added anew. Modified one by one, an old endpoint might lead to new slots."""
        stale: Rows = {table: {} for table in found}
        for table, rows in found.items():
            for match, data in rows.items():
                wanted = needed[table].get(match)
                if wanted and table == GROUPS and not _is_ours(table, match, data):
                    raise ToolError(_in_use(match))
                if data != wanted and (wanted or (only and _is_ours(table, match, data))):
                    stale[table][match] = data
        sound = {_number(match) for match in found[NODES].keys() - stale[NODES].keys()}
        for match, data in found[GROUPS].items():
            if match in needed[GROUPS] and not sound.issuperset(_nodes(data)):  # A node goes only after its group.
                stale[GROUPS][match] = data
        return stale

    def _clear(self, entries: SwitchEntries) -> None:
        """Zeroes those of a new tree's cells that might hold its epoch. No packet may reach them meanwhile."""
        epochs = registers.epochs_of(entries)
        if not self._epochs.isdisjoint(epochs):
            self._epochs.clear()
            self._cleared.clear()
        self._epochs |= epochs
        tofino = self._tofino
        for name, indices in registers.cells_of(entries).items():
            table = tofino.table(name)
            zeros = table.make_data([tofino.gc.DataTuple(each, 0) for each in table.info.data_field_name_list_get()])
            for batch in _batches(sorted(indices - self._cleared[name])):
                keys = [tofino.key(table, (("$REGISTER_INDEX", index, None),)) for index in batch]
                table.entry_mod(tofino.target, keys, [zeros] * len(keys))
                self._cleared[name].update(batch)

    def _add(self, rows: Rows, *, undo: bool = False) -> None:
        """The driver goes on past an update that it refuses."""
        added: Rows = {table: {} for table in rows}
        for table in reversed(self._tofino.order):
            for batch in _batches(rows[table].items()):
                refused = self._refusals(self._tofino.add, table, dict(batch))
                added[table] |= (row for index, row in enumerate(batch) if index not in refused)
                self._groups |= added[GROUPS].keys()
                if refused:
                    if undo:
                        self._delete(added)
                    match, error = batch[min(refused)][0], refused[min(refused)]
                    is_taken = table == GROUPS and error.canonical_code == ALREADY_EXISTS
                    raise ToolError(_in_use(match) if is_taken else _refusal("install", table, match, error))

    def _delete(self, rows: Rows) -> None:
        for table in self._tofino.order:
            for batch in _batches(rows[table]):
                for index, error in self._refusals(self._tofino.delete, table, batch).items():
                    if error.canonical_code != NOT_FOUND:
                        raise ToolError(_refusal("remove", table, batch[index], error))
        self._groups -= rows[GROUPS].keys()

    def _refusals(self, write: Any, table: str, batch: Any) -> dict[int, Any]:
        """The errors of the updates that were refused, by index."""
        try:
            write(table, batch)
        except self._session.client.BfruntimeRpcException as failure:
            if not failure.sub_errors_get():
                raise
            return dict(failure.sub_errors_get())
        return {}


def _in_use(group: Match) -> str:
    return f"multicast group {_number(group)} that epicc needs is in use by somebody else: remove it from the switch"


def _refusal(action: str, table: str, match: Match, error: Any) -> str:
    key = {name: value for name, value, _ in match}
    return f"cannot {action} the entry {key} of '{table}': {error.message}"
