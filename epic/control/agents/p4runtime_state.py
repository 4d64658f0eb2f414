"""What must be written to make a P4Runtime switch hold certain entities. It tells ours from those of other programs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from epic.support.errors import ToolError

_MARK = b"epicc"


def mark(entities: Sequence[Any]) -> None:
    """Multicast groups have no room for a mark before P4Runtime 1.4, so that of the table entries lists them."""
    groups = (b"%d" % _group(each).multicast_group_id for each in entities if not each.HasField("table_entry"))
    metadata = b" ".join([_MARK, *groups])
    for entity in (each for each in entities if each.HasField("table_entry")):
        entity.table_entry.metadata = metadata


def changes(found: Iterable[Any], wanted: Iterable[Any], *, only: bool) -> dict[str, list[Any]]:
    """By the type of update, in the order in which to make them. With `only`, all else that is ours is deleted.

    What differs is deleted and inserted anew. Modified one by one, an old endpoint might lead to a new tree's slots.
    """
    held, ours = {_key(each): each for each in found}, set[Hashable]()
    marked = defaultdict[bytes, list[Hashable]](list)  # A long mark is on many entries, and is read once.
    for key, entity in held.items():
        marked[entity.table_entry.metadata].append(key)
    for metadata, keys in marked.items():
        first, *groups = metadata.split() or [b""]
        if first == _MARK:
            ours |= {*keys, *(int(each) for each in groups if each.isdigit())}
    updates: dict[str, list[Any]] = {"DELETE": [], "INSERT": []}
    for entity in wanted:
        key = _key(entity)
        present = held.pop(key, None)
        if present is None:
            updates["INSERT"].append(entity)
        elif _value(present) != _value(entity) or (key in ours and _is_marked_otherwise(present, entity)):
            if key not in ours:
                what = f"multicast group {key}" if isinstance(key, int) else "a table entry"
                raise ToolError(f"{what} that epicc needs is in use by somebody else: remove it from the switch")
            updates["DELETE"].append(entity)
            updates["INSERT"].append(entity)
    updates["DELETE"] += (entity for key, entity in held.items() if only and key in ours)
    return updates


def _is_marked_otherwise(present: Any, wanted: Any) -> bool:
    return bool(present.table_entry.metadata != wanted.table_entry.metadata)


def _group(entity: Any) -> Any:
    return entity.packet_replication_engine_entry.multicast_group_entry


def _number(value: bytes) -> int:
    """A server may pad a value that it was given in its shortest form."""
    return int.from_bytes(value, "big")


def _key(entity: Any) -> Hashable:
    if not entity.HasField("table_entry"):
        return int(_group(entity).multicast_group_id)
    row = entity.table_entry
    fields = (
        (
            each.field_id,
            *map(_number, (each.exact.value, each.lpm.value, each.ternary.value, each.ternary.mask)),
            each.lpm.prefix_len,
        )
        for each in row.match
    )
    return row.table_id, row.priority, frozenset(fields)


def _value(entity: Any) -> Hashable:
    if not entity.HasField("table_entry"):
        return frozenset((each.egress_port, each.instance) for each in _group(entity).replicas)
    action = entity.table_entry.action.action
    return action.action_id, frozenset((each.param_id, _number(each.value)) for each in action.params)
