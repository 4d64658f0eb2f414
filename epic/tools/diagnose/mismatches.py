"""Calls on which the dumps show that ranks disagree. As PyTorch's analyser, but by elements and not shapes."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from itertools import product

from epic.support.phrases import name_ranks
from epic.tools.diagnose.dumps import Entry
from epic.tools.diagnose.findings import Finding, Verdict
from epic.tools.diagnose.waits import disagreement

_ALL_TO_ALL = ("all_to_all", "alltoall")
_EQUAL_SIZES = ("all_reduce", "allreduce", "broadcast", "reduce", "all_gather", "allgather")


def _lengths(shapes: list[list[int]]) -> list[int]:
    return [math.prod(shape) for shape in shapes]


def _types(dtypes: list[str]) -> str:
    return ", ".join(dict.fromkeys(dtypes))


def signature(entry: Entry) -> str:
    """What must be the same on every rank."""
    if entry.parts:
        return f"{entry.operation} of {'; '.join(map(signature, entry.parts))}"
    sides = [(_lengths(entry.input_sizes), entry.input_dtypes), (_lengths(entry.output_sizes), entry.output_dtypes)]
    if entry.operation in ("gather", "scatter"):
        # Only the root has the whole, as one tensor or a list, and releases differ in which side they call the input.
        own, dtypes = min((side for side in sides if sum(side[0])), key=lambda side: sum(side[0]), default=([], []))
        parts = {sum(own), *(length for lengths, _ in sides if len(lengths) > 1 for length in lengths)}
        texts = [f"{_types(dtypes)}{sorted(parts)}"]
    elif entry.operation.startswith(_EQUAL_SIZES):
        texts = [f"{_types(dtypes)}[{sum(lengths)}]" for lengths, dtypes in sides if lengths]
    elif entry.operation.startswith(_ALL_TO_ALL):
        texts = [_types(dtypes) for _, dtypes in sides if dtypes]
    else:
        texts = []
    return f"{entry.operation} of {' into '.join(dict.fromkeys(texts))}" if texts else entry.operation


def collective_mismatch(call: str, entries: Mapping[int, Entry], members: Sequence[int] | None) -> Finding | None:
    """`members` are in the group's own order, if they are known."""
    if finding := disagreement(call, {rank: signature(entry) for rank, entry in entries.items()}):
        return finding
    if members is None or entries.keys() != set(members) or not entries[members[0]].operation.startswith(_ALL_TO_ALL):
        return None
    sent, expected = (
        [_lengths(getattr(entries[rank], side)) for rank in members] for side in ("input_sizes", "output_sizes")
    )
    return _uneven_splits(call, members, sent, expected) if all((*sent, *expected)) else None


def _uneven_splits(
    call: str, members: Sequence[int], sent: list[list[int]], expected: list[list[int]]
) -> Finding | None:
    heading, places = f"the splits of {call} do not add up", range(len(members))
    if all(len(row) == len(members) for row in (*sent, *expected)):
        pairs = [(a, b) for a, b in product(places, places) if sent[a][b] != expected[b][a]]
        if not pairs:
            return None
        a, b = pairs[0]
        line = f"rank {members[a]} sends {sent[a][b]} elements to rank {members[b]}, which expects {expected[b][a]}"
        in_all = set.intersection(*map(set, pairs))
        return Finding(Verdict.INCONSISTENT, (members[in_all.pop()],) if len(in_all) == 1 else (), (heading, line))
    totals = sum(map(sum, sent)), sum(map(sum, expected))
    line = "the ranks send {} elements and expect {}, and dumps do not hold who sends what to whom".format(*totals)
    return Finding(Verdict.INCONSISTENT, (), (heading, line)) if totals[0] != totals[1] else None


def message_mismatch(sender: int, send: Entry, receiver: int, receive: Entry) -> Finding | None:
    sent, expected = (
        f"{', '.join(each.input_dtypes or each.output_dtypes)}[{sum(_lengths(each.input_sizes or each.output_sizes))}]"
        for each in (send, receive)
    )
    if sent == expected:
        return None
    line = f"{name_ranks([sender])} sends {sent} in group {send.group}, and {name_ranks([receiver])} expects {expected}"
    return Finding(Verdict.INCONSISTENT, (), (line, "the dumps cannot say which of the two erred"))
