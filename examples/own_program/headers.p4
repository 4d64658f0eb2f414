#ifndef HEADERS_P4
#define HEADERS_P4

#include "epic.p4"

#define MAX_TAGS 2

typedef bit<48> macAddr_t;
typedef bit<32> ip4Addr_t;

enum bit<16> EtherType { IPV4 = 0x0800, VLAN = 0x8100 }
enum bit<8> Protocol { TCP = 6, UDP = 17 }

header ethernet_t {
    macAddr_t dstAddr;
    macAddr_t srcAddr;
    EtherType etherType;
}

header vlan_t {
    bit<4>    flags;
    bit<12>   vid;
    EtherType etherType;
}

header ipv4_t {
    bit<4>    version;
    bit<4>    ihl;
    bit<8>    diffserv;
    bit<16>   totalLen;
    bit<16>   identification;
    bit<3>    flags;
    bit<13>   fragOffset;
    bit<8>    ttl;
    Protocol  protocol;
    bit<16>   checksum;
    ip4Addr_t srcAddr;
    ip4Addr_t dstAddr;
}

header tcp_ports_t {
    bit<16> srcPort;
    bit<16> dstPort;
}

header udp_t {
    bit<16> srcPort;
    bit<16> dstPort;
    bit<16> length;
    bit<16> checksum;
}

struct headers_t {
    ethernet_t       ethernet;
    vlan_t[MAX_TAGS] vlan;
    ipv4_t           ipv4;
    tcp_ports_t      tcp;
    udp_t            udp;
    epic_headers_t   epic;
}

struct metadata_t {
    bit<16>         dstPort;
    epic_metadata_t epic;
}

#endif
