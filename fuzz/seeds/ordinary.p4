// The preprocessor, enums, stacks, annotations and direct counters.
#include <v1model.p4>
#define DEPTH 2
#ifdef DEPTH
enum bit<8> Op { PUSH = 1, POP = 2 }
#endif
enum Colour { RED, BLUE }
error { Odd }
header label_t { Op op; bit<8> value; }
struct headers_t { label_t[DEPTH] labels; }
struct meta_t { @name("c") Colour colour; }
parser Labels(packet_in p, inout headers_t h) {
    state start {
        p.extract(h.labels.next);
        verify(h.labels.last.value != 1, error.Odd);
        transition select(p.lookahead<label_t>().value) { 1 .. 3: start; default: accept; }
    }
}
parser P(packet_in p, out headers_t h, inout meta_t m, inout standard_metadata_t s) {
    state start { Labels.apply(p, h); transition accept; }
}
control N(inout headers_t h, inout meta_t m) { apply { } }
control I(inout headers_t h, inout meta_t m, inout standard_metadata_t s) {
    direct_counter(CounterType.bytes) hits;
    @name(".halt") action stop() { exit; }
    table rules { key = { h.labels[0].value: ternary; } actions = { stop; NoAction; } counters = hits; }
    apply {
        switch (rules.apply().action_run) { NoAction: { h.labels.push_front(1); h.labels[0] = { Op.POP, 7 }; } }
        switch (h.labels[h.labels[0].value].op) { Op.PUSH: default: { if (s.enq_qdepth > 3) return; } }
        m.colour = Colour.BLUE;
    }
}
control D(packet_out p, in headers_t h) { apply { p.emit(h.labels); } }
V1Switch(P(), N(), I(), I(), N(), D()) main;
