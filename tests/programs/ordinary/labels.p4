// What people ordinarily write, in a program that does what each frame orders to its stack of labels.
#include <core.p4>
#include <v1model.p4>
#include "include/labels.p4"
#include "include/labels.p4"

error { Forbidden }

action nothing() { }

parser Labels(packet_in packet, inout headers_t hdr) {
    state start {
        packet.extract(hdr.labels.next);
        verify(hdr.labels.last.value != 127, error.Forbidden);
        transition select(hdr.labels.last.is_last) { 0: start; default: accept; }
    }
}

parser Parse(packet_in packet, out headers_t hdr, inout metadata_t meta, inout standard_metadata_t std) {
    Labels() labels;

    state start {
        packet.extract(hdr.ethernet);
        transition select((bit<8>) packet.lookahead<order_t>().op) { 1 .. 6: stack; default: bare; }
    }

    state bare {
        packet.extract(hdr.order);
        transition accept;
    }

    state stack {
        packet.extract(hdr.order);
        labels.apply(packet, hdr);
        hdr.order.result_byte = 100;
        transition accept;
    }
}

control Paint(in headers_t hdr, inout metadata_t meta) {
    apply {
        meta.colour = Colour.RED;
        if (hdr.order.argument_byte == 0)
            return;
        if (hdr.order.argument_byte == 1)
            meta.colour = Colour.GREEN;
        else
            meta.colour = Colour.BLUE;
    }
}

control Obey(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t std) {
    direct_counter(CounterType.packets_and_bytes) rule_hits;
    @name("fixed_hits") direct_counter(CounterType.packets_and_bytes) hits;
    counter(256, CounterType.packets_and_bytes) orders;

    @name("answer") action set_result(bit<8> result) { hdr.order.result_byte = result; }
    action stop() { hdr.order.result_byte = 66; exit; }

    @name(".rules") @brief("Looks at the (outer) labels")
    table by_label {
        key = {
            hdr.labels[0].value: ternary;
            hdr.labels[1].isValid(): exact;
        }
        actions = { set_result; stop; @defaultonly nothing; }
        const default_action = nothing();
        counters = rule_hits;
    }

    table fixed {
        key = { hdr.order.argument_byte: range; }
        actions = { set_result; stop; }
        const entries = { 0 .. 1: stop(); 1 .. 2: set_result(12); }
        counters = hits;
    }

    apply {
        std.egress_spec = 2;
        if (hdr.ethernet.ether_type != 0x88b5 || !hdr.order.isValid()) {
            mark_to_drop(std);
            exit;
        }
        orders.count((bit<32>) (bit<8>) hdr.order.op);
        if (std.parser_error != error.NoError) {
            if (std.parser_error == error.StackOutOfBounds) hdr.order.result_byte = 201;
            else if (std.parser_error == error.Forbidden) hdr.order.result_byte = 202;
            else mark_to_drop(std);
            return;
        }
        Paint.apply(hdr, meta);
        switch (hdr.order.op) {
            Op.PUSH: {
                hdr.labels.push_front(1);
                hdr.labels[0] = { hdr.order.argument_byte[6:0], 0 };
            }
            Op.POP: {
                if (meta.colour == Colour.BLUE) hdr.labels.pop_front(2);
                else if (meta.colour == Colour.GREEN) hdr.labels.pop_front(1);
            }
            Op.PICK: {
                if (hdr.labels[DEPTH - 1].isValid() && (bit<32>) hdr.order.argument_byte < hdr.labels.size)
                    hdr.order.result_byte = (bit<8>) hdr.labels[hdr.order.argument_byte].value;
            }
            Op.LOOK_UP: {
                switch (by_label.apply().action_run) {
                    nothing:
                    set_result: { hdr.order.result_byte = hdr.order.result_byte + 1; }
                }
            }
            Op.COPY: { std.mcast_grp = 1; }
            Op.MARKER: { std.egress_spec = (bit<9>) hdr.order.argument_byte; }
            default: { fixed.apply(); }
        }
#if DEPTH > 2
        hash(hdr.order.sum, HashAlgorithm.crc16, 16w0, { hdr.ethernet.source, hdr.order.result_byte }, 32w0x10000);
#else
#error "the stack is too short"
#endif
    }
}

control Sign(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t std) {
    apply { hdr.ethernet.destination = 16w0x0200 ++ std.instance_type; }
}

control Nothing(inout headers_t hdr, inout metadata_t meta) { apply { } }

control Deparse(packet_out packet, in headers_t hdr) { apply { packet.emit(hdr); } }

V1Switch(Parse(), Nothing(), Obey(), Sign(), Nothing(), Deparse()) main;
