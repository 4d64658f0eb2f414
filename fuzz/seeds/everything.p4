// A little of everything in the embedded switch's subset.
#include <core.p4>
#include <v1model.p4>
typedef bit<128> wide_t;
const bit<8> K = 6 / 2 + 7 % 4;
header data_t { bit<8> a; bit<4> b; bit<4> c; bit<16> sum; bit<32> d; wide_t w; }
struct headers_t { data_t x; data_t y; }
struct meta_t { bool seen; bit<9> port; }
parser P(packet_in p, out headers_t h, inout meta_t m, inout standard_metadata_t s) {
    state start { p.extract(h.x); transition select(h.x.a, h.x.b) { (K, 1 &&& 3): more; (0x10, _): more; default: accept; } }
    state more { p.extract(h.y); transition accept; }
}
control V(inout headers_t h, inout meta_t m) {
    apply { verify_checksum(h.x.isValid(), { h.x.a, h.x.b, h.x.c }, h.x.sum, HashAlgorithm.csum16); }
}
control Twice(inout bit<32> value, in bit<8> by) { apply { value = value * 2 << by; } }
control I(inout headers_t h, inout meta_t m, inout standard_metadata_t s) {
    register<wide_t>(16) cells;
    Twice() twice;
    action send(bit<9> port) { s.egress_spec = port; }
    action drop() { mark_to_drop(s); }
    table routes {
        key = { h.x.a : exact @name("a"); h.x.d : lpm; }
        actions = { send; drop; NoAction; }
        default_action = send(1);
        size = 64;
    }
    apply {
        wide_t old;
        cells.read(old, (bit<32>)h.x.b);
        cells.write(3, old > h.x.w ? ~old : (h.x.w >> 64) + 1);
        if (routes.apply().hit && !m.seen) {
            h.x.a[3:0] = h.x.b ^ 4w0b11;
            twice.apply(h.x.d, h.x.b ++ h.x.c);
        } else if (s.parser_error != error.NoError) {
            h.y.setInvalid();
            truncate(32w20);
        } else {
            h.y = h.x;
            hash(h.x.d, HashAlgorithm.crc32, 32w0, { h.x.w, h.x.a }, 64w0x100000000);
        }
    }
}
control E(inout headers_t h, inout meta_t m, inout standard_metadata_t s) { apply { h.y.setValid(); } }
control C(inout headers_t h, inout meta_t m) { apply { update_checksum(true, { h.x.d }, h.x.sum, HashAlgorithm.csum16); } }
control D(packet_out p, in headers_t h) { apply { p.emit(h); } }
V1Switch(P(), V(), I(), E(), C(), D()) main;
