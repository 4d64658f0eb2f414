"""The embedded switch as an executor of P4, with programs that have nothing to do with collectives."""

import platform
import random

import pytest

from epic.softswitch.switch import EmbeddedSwitch, load_program
from epic.softswitch.translate import translate
from epic.support.errors import SourceError

PROGRAM = """#include <core.p4>
#include <v1model.p4>
header data_t { FIELDS }
struct headers_t { data_t d; }
struct meta_t { }
parser P(packet_in p, out headers_t h, inout meta_t m, inout standard_metadata_t s) {
    state start { p.extract(h.d); transition accept; }
}
control V(inout headers_t h, inout meta_t m) { apply { } }
control I(inout headers_t h, inout meta_t m, inout standard_metadata_t s) { apply { s.egress_spec = 3;
BODY
} }
control E(inout headers_t h, inout meta_t m, inout standard_metadata_t s) { apply { } }
control D(packet_out p, in headers_t h) { apply { p.emit(h); } }
V1Switch(P(), V(), I(), E(), V(), D()) main;
"""
EXPRESSIONS = {
    "a + b": lambda a, b: a + b,
    "a - b": lambda a, b: a - b,
    "a & ~b": lambda a, b: a & ~b,
    "a | b ^ a": lambda a, b: a | b ^ a,
    "a << b[7:0]": lambda a, b: a << (b & 255),
    "a >> b[7:0]": lambda a, b: a >> (b & 255),
    "a < b ? a : b": min,
    "-a": lambda a, b: -a,
}


def program(fields="bit<8> a;", body=""):
    return PROGRAM.replace("FIELDS", fields).replace("BODY", body)


NARROWER_VECTORS = [(1024, "-mno-avx512f"), (1024, "-mno-avx2")] * (platform.machine() == "x86_64")


@pytest.mark.parametrize(("width", "flag"), [(12, ""), (32, ""), (64, ""), (192, ""), (1024, ""), *NARROWER_VECTORS])
def test_arithmetic_agrees_with_python(width, flag, monkeypatch):
    monkeypatch.setenv("EPICC_CFLAGS", flag)
    names = ["a", "b", *(f"r{index}" for index in range(len(EXPRESSIONS)))]
    body = f"bit<{width}> a = h.d.a; bit<{width}> b = h.d.b;"
    body += "".join(f"h.d.r{index} = {text};" for index, text in enumerate(EXPRESSIONS))
    switch = EmbeddedSwitch(load_program("t.p4", program("".join(f"bit<{width}> {name};" for name in names), body)))

    def packed(values):
        return int("".join(f"{value % 2**width:0{width}b}" for value in values), 2).to_bytes(
            len(names) * width // 8, "big"
        )

    generator = random.Random(width)
    for _ in range(500):
        a, b = (
            generator.choice([0, 1, 2**width - 1, generator.getrandbits(width), generator.getrandbits(7)]) for _ in "ab"
        )
        expected = packed([a, b, *(function(a, b) for function in EXPRESSIONS.values())])
        assert switch.process(1, packed([a, b] + [0] * len(EXPRESSIONS)) + b"tail") == [(3, expected + b"tail")]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("h.d.b = 1;", "no member 'b'"),
        ("h.d.a = 16w1;", "expected bit<8>, found bit<16>"),
        ("clone(1, 2);", "'clone' is not declared, or not supported"),
        ("for (bit<8> i in 0..3) { }", "unexpected"),
        ("bit<100> x = 0;", "widths are 1 to 64"),
        ('#include "missing.p4"', "missing.p4"),
    ],
)
def test_p4_outside_the_subset_is_refused_at_its_line(body, message):
    with pytest.raises(SourceError, match=message) as caught:
        translate("t.p4", program(body=body))
    assert str(caught.value).startswith("t.p4:11:")


def test_an_action_gets_a_copy_of_a_header_that_it_also_sees():
    action = "action swap(in data_t old) { h.d.a = old.b; h.d.b = old.a; }"
    text = program("bit<8> a; bit<8> b;", "swap(h.d);").replace("{ apply { s.egress", f"{{ {action} apply {{ s.egress")
    assert EmbeddedSwitch(load_program("t.p4", text)).process(1, b"ab") == [(3, b"ba")]
