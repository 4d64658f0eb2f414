"""The embedded switch as a Tofino, with a program that has nothing to do with collectives."""

import struct
import zlib

import pytest

from epic.ir.entries import PortBinding, SwitchEntries
from epic.softswitch.switch import EmbeddedSwitch, load_program
from epic.softswitch.translate import translate
from epic.support.errors import InputError, SourceError

# Keeps the largest signed value seen, and goes round as often as the packet asks.
PROGRAM = """#include <core.p4>
#include <tna.p4>
header data_t { bit<8> passes; int<32> value; bit<32> crc; }
struct headers_t { data_t d; }
struct meta_t { }
parser P(packet_in p, out headers_t h, out meta_t m, out ingress_intrinsic_metadata_t i) {
    state start { p.extract(i); p.advance(PORT_METADATA_SIZE); p.extract(h.d); transition accept; }
}
control I(inout headers_t h, inout meta_t m, in ingress_intrinsic_metadata_t i,
          in ingress_intrinsic_metadata_from_parser_t p, inout ingress_intrinsic_metadata_for_deparser_t d,
          inout ingress_intrinsic_metadata_for_tm_t t) {
    Register<int<32>, bit<8>>(2) peaks;
    RegisterAction<int<32>, bit<8>, bit<32>>(peaks) raise = {
        void apply(inout int<32> peak, out bit<32> result) {
            if (h.d.value > peak) { peak = h.d.value; }
            result = (bit<32>) peak;
        }
    };
    Counter<bit<32>, bit<8>>(1, CounterType_t.PACKETS) passes;
    Hash<bit<32>>(HashAlgorithm_t.CRC32) crc;
    action go(bit<9> port) { t.ucast_egress_port = port; h.d.passes = h.d.passes - 1; }
    table exits {
        key = { h.d.passes: ternary; }
        actions = { go; NoAction; }
        const entries = { 0: go(0); 0x80 &&& 0x80: NoAction(); _: go(68); }
    }
    apply { passes.count(0); h.d.value = (int<32>) raise.execute(1); h.d.crc = crc.get({ h.d.value }); exits.apply(); }
}
control D(packet_out p, inout headers_t h, in meta_t m, in ingress_intrinsic_metadata_for_deparser_t d) {
    apply { p.emit(h); }
}
parser EP(packet_in p, out meta_t h, out meta_t m, out egress_intrinsic_metadata_t e) {
    state start { p.extract(e); transition accept; }
}
control E(inout meta_t h, inout meta_t m, in egress_intrinsic_metadata_t e,
          in egress_intrinsic_metadata_from_parser_t p, inout egress_intrinsic_metadata_for_deparser_t d,
          inout egress_intrinsic_metadata_for_output_port_t o) { apply { } }
control ED(packet_out p, inout meta_t h, in meta_t m, in egress_intrinsic_metadata_for_deparser_t d) { apply { } }
Pipeline(P(), I(), D(), EP(), E(), ED()) pipe;
Switch(pipe) main;
"""
DEAF = "value_set<bit<9>>(2) deaf; state start { p.extract(i)"


@pytest.fixture
def switch():
    switch = EmbeddedSwitch(load_program("t.p4", PROGRAM))
    ports = [PortBinding(1, 0, "1/0", 100), PortBinding(2, 128, "17/0", 100)]
    switch.install(SwitchEntries(ports=ports, recirculation=[68]))
    return switch


def frame(passes, value, crc=0):
    return struct.pack("!BiI", passes, value, crc) + b"tail"


def answer(value):
    return [(1, frame(255, value, zlib.crc32(struct.pack("!i", value))))]


def test_each_pipe_has_its_own_registers(switch):
    assert switch.process(1, frame(0, 7)) == switch.process(1, frame(0, -9)) == answer(7)
    assert switch.process(2, frame(0, 5)) == answer(5)
    assert switch.read("peaks", 1) == [7, 5, 0, 0]


def test_recirculation_reaches_the_pipe_of_its_port(switch):
    assert switch.process(2, frame(2, 5)) == answer(5)
    assert (switch.read("peaks", 1), switch.read("passes", 0)) == ([5, 5, 0, 0], [2, 1, 0, 0])


@pytest.mark.parametrize(("port", "passes"), [(1, 0x80), (1, 100), (0, 0), (68, 0), (9999, 0)])
def test_frames_with_no_port_too_many_passes_or_no_link_are_dropped(switch, port, passes):
    assert switch.process(port, frame(passes, 1)) == []


def test_a_value_set_holds_what_the_entries_give_it():
    select = "transition select(i.ingress_port) { deaf: accept; default: data; } } state data { p.extract(h.d);"
    text = PROGRAM.replace("p.extract(h.d);", select).replace("state start { p.extract(i)", DEAF)
    switch = EmbeddedSwitch(load_program("t.p4", text))
    ports = [PortBinding(1, 0, "1/0", 100), PortBinding(2, 128, "17/0", 100)]
    switch.install(SwitchEntries(ports=ports, value_sets={"deaf": [128]}))
    assert switch.process(1, frame(0, 5)) == answer(5)
    switch.process(2, frame(0, 5))
    assert switch.read("peaks", 1) == [5, 0, 0, 0]
    with pytest.raises(SourceError, match="this value set matches one bit<8>"):
        translate("t.p4", text.replace("value_set<bit<9>>", "value_set<bit<8>>"))


def test_reading_what_is_not_there(switch):
    with pytest.raises(InputError, match="no single register or counter 'peak'"):
        switch.read("peak", 0)
    with pytest.raises(InputError, match="has 2 elements"):
        switch.read("peaks", 2)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("HashAlgorithm_t.CRC32", "HashAlgorithm_t.CRC16", "no member 'CRC16'"),
        ("t.ucast_egress_port", "t.qid", "no member 'qid'"),
        ("h.d.passes: ternary", "h.d.passes: lpm", "not supported with constant entries"),
        ("peak = h.d.value", "peak = h.d.value >> 1", "on a signed integer"),
        ("Switch(pipe)", "Switch(pipe, pipe)", "one program for all pipes"),
        ("Pipeline(P(), I(), D()", "Pipeline(P(), E(), D()", "its parameters must be"),
    ],
)
def test_p4_outside_the_subset_is_refused_at_its_line(old, new, message):
    with pytest.raises(SourceError, match=message) as caught:
        translate("t.p4", PROGRAM.replace(old, new))
    assert str(caught.value).startswith(f"t.p4:{PROGRAM[: PROGRAM.index(old)].count(chr(10)) + 1}:")
