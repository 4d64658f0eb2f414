// An IPv4 router with an ACL, which epicc did not generate. The lines that name epic add the aggregation to it.
#include <core.p4>
#include <v1model.p4>

#include "headers.p4"

#define MARK_FROM_DEPTH 32
#define IPV4_FIELDS(ip) { ip.version, ip.ihl, ip.diffserv, ip.totalLen, ip.identification, ip.flags, \
                          ip.fragOffset, ip.ttl, ip.protocol, ip.srcAddr, ip.dstAddr }

error { HasOptions }

parser RouterParser(packet_in packet, out headers_t hdr, inout metadata_t meta, inout standard_metadata_t std) {
    EpicParser() epic;

    state start {
        packet.extract(hdr.ethernet);
        transition select(hdr.ethernet.etherType) {
            EtherType.VLAN: parse_vlan;
            EtherType.IPV4: parse_ipv4;
            default: accept;
        }
    }

    state parse_vlan {
        packet.extract(hdr.vlan.next);
        transition select(hdr.vlan.last.etherType) {
            EtherType.VLAN: parse_vlan;
            EtherType.IPV4: parse_ipv4;
            default: accept;
        }
    }

    state parse_ipv4 {
        packet.extract(hdr.ipv4);
        verify(hdr.ipv4.ihl == 5, error.HasOptions);
        transition select(hdr.ipv4.fragOffset, hdr.ipv4.protocol) {
            (0, Protocol.TCP): parse_tcp;
            (0, Protocol.UDP): parse_udp;
            default: accept;
        }
    }

    state parse_tcp {
        packet.extract(hdr.tcp);
        meta.dstPort = hdr.tcp.dstPort;
        transition accept;
    }

    state parse_udp {
        packet.extract(hdr.udp);
        meta.dstPort = hdr.udp.dstPort;
        transition select(hdr.ipv4.flags, hdr.udp.dstPort) {
            (0 &&& 1, EPIC_ROCE_PORT): parse_roce;
            default: accept;
        }
    }

    state parse_roce {
        epic.apply(packet, hdr.epic, meta.epic,
                   hdr.ipv4.diffserv, hdr.ipv4.totalLen, hdr.ipv4.identification, hdr.ipv4.flags,
                   hdr.ipv4.srcAddr, hdr.ipv4.dstAddr, hdr.udp.srcPort, hdr.udp.length);
        transition accept;
    }
}

control RouterVerify(inout headers_t hdr, inout metadata_t meta) {
    EpicVerify() epic;

    apply {
        verify_checksum(hdr.ipv4.isValid(), IPV4_FIELDS(hdr.ipv4), hdr.ipv4.checksum, HashAlgorithm.csum16);
        epic.apply(hdr.epic, meta.epic);
    }
}

control RouterIngress(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t std) {
    EpicIngress() epic;
    direct_counter(CounterType.packets_and_bytes) acl_hits;

    action permit() { }

    action deny() {
        mark_to_drop(std);
    }

    action forward(bit<9> port) {
        std.egress_spec = port;
        hdr.ipv4.ttl = hdr.ipv4.ttl - 1;
    }

    table acl {
        key = {
            hdr.ipv4.srcAddr:  ternary @name("source");
            hdr.ipv4.protocol: ternary @name("protocol");
            meta.dstPort:      ternary @name("port");
        }
        actions = { permit; deny; }
        default_action = permit();
        counters = acl_hits;
    }

    @name(".fib")
    table ipv4_lpm {
        key = { hdr.ipv4.dstAddr: lpm; }
        actions = { forward; deny; }
        default_action = deny();
    }

    apply {
        if (!hdr.ipv4.isValid() || hdr.ipv4.ttl <= 1 || std.parser_error != error.NoError || std.checksum_error == 1) {
            mark_to_drop(std);
            exit;
        }
        switch (acl.apply().action_run) {
            permit: {
                epic.apply(hdr.epic, meta.epic, std);
                if (!meta.epic.is_taken)
                    ipv4_lpm.apply();
            }
        }
    }
}

control RouterEgress(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t std) {
    EpicEgress() epic;

    action rewrite(macAddr_t source, macAddr_t destination) {
        hdr.ethernet.srcAddr = source;
        hdr.ethernet.dstAddr = destination;
    }

    table next_hop {
        key = { std.egress_port: exact @name("port"); }
        actions = { rewrite; NoAction; }
        default_action = NoAction();
    }

    apply {
        epic.apply(hdr.epic, meta.epic, std,
                   hdr.ipv4.diffserv, hdr.ipv4.totalLen, hdr.ipv4.identification, hdr.ipv4.flags, hdr.ipv4.ttl,
                   hdr.ipv4.srcAddr, hdr.ipv4.dstAddr, hdr.udp.srcPort, hdr.udp.length, hdr.udp.checksum);
        next_hop.apply();
        // All ports send untagged.
        hdr.vlan.pop_front(MAX_TAGS);
        hdr.ethernet.etherType = EtherType.IPV4;
        if (std.enq_qdepth >= MARK_FROM_DEPTH && hdr.ipv4.diffserv[1:0] != 0)
            hdr.ipv4.diffserv[1:0] = 3;
    }
}

control RouterUpdate(inout headers_t hdr, inout metadata_t meta) {
    apply {
        update_checksum(hdr.ipv4.isValid(), IPV4_FIELDS(hdr.ipv4), hdr.ipv4.checksum, HashAlgorithm.csum16);
    }
}

control RouterDeparser(packet_out packet, in headers_t hdr) {
    EpicDeparser() epic;

    apply {
        packet.emit(hdr.ethernet);
        packet.emit(hdr.vlan);
        packet.emit(hdr.ipv4);
        packet.emit(hdr.tcp);
        packet.emit(hdr.udp);
        epic.apply(packet, hdr.epic);
    }
}

V1Switch(RouterParser(), RouterVerify(), RouterIngress(), RouterEgress(), RouterUpdate(), RouterDeparser()) main;
