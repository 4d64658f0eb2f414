"""Programs that epicc did not generate, with their entries and frames."""

from pathlib import Path

from epic.emit.merging import merge
from epic.ir.entries import MulticastGroup, Replica, SwitchEntries, TableEntry
from tests.support.common import EXAMPLES, compile_text

LABELS = Path(__file__).parents[1] / "programs" / "ordinary"
LABELS_SOURCES = (LABELS / "labels.p4").read_text(), {"include/labels.p4": (LABELS / "include/labels.p4").read_text()}
PUSH, POP, PICK, LOOK_UP, COPY, STOP, MARKER = *range(1, 7), 0xEE
OWN_PROGRAM = EXAMPLES / "own_program"


def _rule(value, has_second, action, priority, **parameters):
    match = {"hdr.labels[0].value": value, "hdr.labels[1].$valid$": has_second}
    return TableEntry("rules", match, action, parameters, priority)


RULES = SwitchEntries(
    tables=[
        _rule(5, 0, "answer", 1, result=10),
        _rule("0x04&&&0x0c", 0, "answer", 2, result=20),
        _rule("0&&&0", 1, "stop", 3),
    ],
    multicast=[MulticastGroup(1, [Replica(1, 0), Replica(2, 0)])],
)


def label_bytes(labels):
    return bytes(value << 1 | (index == len(labels) - 1) for index, value in enumerate(labels))


def order(op, argument, labels, tail=b"the rest of the frame"):
    return bytes.fromhex("020000000001 020000000002 88b5") + bytes([op, argument, 0, 0, 0]) + label_bytes(labels) + tail


def merged_example(group="node[0:3]", **choices):
    bundle = compile_text((OWN_PROGRAM / "rack.epic").read_text().replace("node[0:3]", group), **choices)
    return merge(bundle, "tor", OWN_PROGRAM / "router.p4", OWN_PROGRAM / "router.entries.json")
