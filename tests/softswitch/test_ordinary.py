"""What people ordinarily write. bmv2_tests/test_differential.py holds the same program to BMv2."""

from dataclasses import replace

import pytest

from epic.formats.p4_includes import find_includes
from epic.ir.entries import SwitchEntries
from epic.softswitch.switch import EmbeddedSwitch, load_program
from epic.softswitch.translate import translate
from epic.support.errors import InputError, SourceError
from tests.support.ordinary import COPY, LABELS_SOURCES, LOOK_UP, PICK, POP, PUSH, RULES, STOP, order

TEXT, INCLUDES = LABELS_SOURCES
HEADER = "include/labels.p4"


@pytest.fixture
def switch():
    switch = EmbeddedSwitch(load_program("labels.p4", TEXT, INCLUDES))
    switch.install(RULES)
    return switch


@pytest.mark.parametrize(
    ("op", "argument", "labels", "result", "left"),
    [
        (PUSH, 9, [1, 2], 100, [9, 1, 2]),
        (PUSH, 9, [1, 2, 3], 100, [9, 1, 2]),
        (POP, 0, [1, 2, 3], 100, [1, 2, 3]),
        (POP, 1, [1, 2, 3], 100, [2, 3]),
        (POP, 2, [1, 2, 3], 100, [3]),
        (PICK, 1, [7, 8, 9], 8, [7, 8, 9]),
        (POP, 1, [1, 2, 3, 4], 201, [1, 2, 3, 4]),
        (POP, 1, [1, 127], 202, [1, 127]),
        (LOOK_UP, 0, [5], 21, [5]),
        (LOOK_UP, 0, [8], 101, [8]),
        (LOOK_UP, 0, [5, 1], 66, [5, 1]),
        (STOP, 1, [1], 66, [1]),
        (STOP, 2, [1], 12, [1]),
    ],
)
def test_orders_are_carried_out(switch, op, argument, labels, result, left):
    ((port, frame),) = switch.process(1, order(op, argument, labels, b""))
    assert (port, frame[16], [byte >> 1 for byte in frame[19:]]) == (2, result, left)
    assert frame[:6] == b"\2" + bytes(5), "egress runs even after an exit"
    assert (frame[17:19] == bytes(2)) == (result in (66, 201, 202)), "nothing runs after an exit or a return"


def test_counters_count_packets_and_bytes(switch):
    frames = [order(LOOK_UP, 0, [4]), order(LOOK_UP, 0, [6], b""), order(STOP, 2, [1]), order(COPY, 0, [1])]
    for frame in frames:
        switch.process(1, frame)
    looked_up = len(frames[0]) + len(frames[1])
    assert list(map(switch.direct_count, RULES.tables)) == [(0, 0), (2, looked_up), (0, 0)]
    assert (switch.read("orders", LOOK_UP), switch.read("orders.bytes", LOOK_UP)) == ([2], [looked_up])
    assert [switch.read("fixed_hits.bytes", index) for index in (0, 1)] == [[0], [len(frames[2])]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"table": "by_label"}, "no single table 'by_label'"),
        ({"action": "set_result"}, "no action 'set_result'"),
        ({"priority": 0}, "needs a priority from 1"),
        ({"match": RULES.tables[0].match | {"hdr.labels[0].value": "3&&&1"}}, "no bits beyond the mask"),
    ],
)
def test_entries_must_fit_the_program(switch, change, message):
    with pytest.raises(InputError, match=message):
        switch.install(SwitchEntries(tables=[replace(RULES.tables[0], **change)]))


def test_an_edited_include_is_built_anew(switch):
    edited = EmbeddedSwitch(load_program("labels.p4", TEXT, {HEADER: INCLUDES[HEADER].replace("DEPTH 3", "DEPTH 4")}))
    frame = order(POP, 1, [1, 2, 3, 4])
    assert [each.process(1, frame)[0][1][16] for each in (switch, edited)] == [201, 100]


@pytest.mark.parametrize(
    ("file", "old", "new", "culprit", "message"),
    [
        (HEADER, "bit<7> value;", "bit<7>   /* x */   value value;", "value;", "unexpected 'value'"),
        (HEADER, "label_t[DEPTH]", "Op[DEPTH]", "Op[", "a stack holds headers"),
        (HEADER, "RED, GREEN", "RED = 1, GREEN", "RED", "have values if, and only if, it has a type"),
        ("labels.p4", "meta.colour = Colour.RED", "meta.colour   =  Colour.PINK", "PINK", "no member 'PINK'"),
        ("labels.p4", "hdr.labels[0] =", "hdr.labels[3] =", "hdr", "not within label_t.3."),
        ("labels.p4", "hdr.labels[0] =", "hdr.labels.next =", "next", "no member 'next' here"),
        ("labels.p4", "[6:0], 0 }", "[6:0] }", "{", "label_t has 2 fields, not 1"),
        ("labels.p4", "nothing:\n", "fixed:\n", "fixed", "not among the table's actions"),
        ("labels.p4", "counters = hits", "counters = orders", "counters", "expected a direct counter"),
        ("labels.p4", "#if DEPTH > 2", '#error "no good"\n#if 1', "error", "no good"),
        ("labels.p4", "<v1model.p4>", "<psa.p4>", "<psa", "psa.p4.*\n.*\n.*\nhelp: the embedded switch has core.p4"),
    ],
)
def test_an_error_names_the_file_line_and_column(file, old, new, culprit, message):
    sources = INCLUDES | {"labels.p4": TEXT}
    line = sources[file][: sources[file].index(old)].count("\n")
    sources[file] = sources[file].replace(old, new)
    with pytest.raises(SourceError, match=message) as caught:
        translate("p4/labels.p4", sources["labels.p4"], {HEADER: sources[HEADER]})
    column = sources[file].split("\n")[line].index(culprit) + 1
    assert str(caught.value).startswith(f"p4/{file}:{line + 1}:{column}:")


def test_a_file_outside_the_programs_directory_is_refused(tmp_path):
    (tmp_path / "far.p4").write_text("const bit<8> FAR = 1;")
    with pytest.raises(SourceError, match=r"labels\.p4:2:1: .*far\.p4' is outside the program's directory"):
        translate("labels.p4", f'\n#include "{tmp_path}/far.p4"\n{TEXT}', INCLUDES)


def test_includes_are_followed_as_the_preprocessor_follows_them():
    files = {"a/x.p4": '#include "y.p4"\n#include "../z.p4"', "a/y.p4": '#include "x.p4"\n # include <lib.p4>'}
    files |= {"z.p4": "", "y.p4": "not this", "include/lib.p4": "", "../up.p4": "nor this"}
    found = find_includes('#include "a/x.p4"\n#include "../up.p4"\n#include "missing.p4"', files.get)
    assert found.keys() == {"a/x.p4", "a/y.p4", "z.p4", "include/lib.p4"}
