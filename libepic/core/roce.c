#include "roce.h"

#include "bytes.h"
#include "checksum.h"
#include "crc32.h"
#include "vlan.h"

enum { ETHERNET = 14, IP = 20, UDP = 8, BTH = 12, ICRC = 4, BASE = IP + UDP + BTH };

#define BACKWARD_CONGESTION_BIT (1u << 30)

static bool is_message(uint8_t opcode) { return opcode < ROCE_WRITE + ROCE_PLACES; }
static bool has_reth(uint8_t opcode) { return is_message(opcode) && opcode >= ROCE_WRITE && roce_starts(opcode - ROCE_WRITE); }
static bool has_immediate(uint8_t opcode) { return is_message(opcode) && roce_has_immediate(opcode % ROCE_PLACES); }

static size_t extension_length(uint8_t opcode)
{
    return 16 * has_reth(opcode) + 4 * has_immediate(opcode) + 4 * (opcode == ROCE_ACKNOWLEDGE) +
           8 * (opcode == ROCE_DATAGRAM) + 16 * (opcode == ROCE_CNP);
}

/* Fields that routers may change count as all ones, and so do eight bytes in front. The first four of those only undo the
 * CRC's initial value. With the word after the BTH in their place, the head is whole blocks and a step's payload begins the rest. */
static uint32_t invariant_crc(const uint8_t *ip, size_t length)
{
    enum { ONES = 4, HEAD = BASE + 4 };
    static const uint8_t variant[HEAD] = {[1] = 0xFF, [8] = 0xFF, [10] = 0xFF, [11] = 0xFF, [26] = 0xFF, [27] = 0xFF, [32] = 0xFF};
    /* Put together in registers, since the CRC's wide loads would have to wait for narrow stores. */
    typedef uint32_t block __attribute__((vector_size(16)));
#define MASKED(at) (load32(ip + at) | load32(variant + at))
    block head[] = {{UINT32_MAX, MASKED(0), MASKED(4), MASKED(8)},
                    {MASKED(12), MASKED(16), MASKED(20), MASKED(24)},
                    {MASKED(28), MASKED(32), MASKED(36), MASKED(40)}};
    uint32_t crc = epic_crc32(UINT32_MAX, (const uint8_t *)head, ONES + smaller(length, HEAD));
    return length > HEAD ? epic_crc32(crc, ip + HEAD, length - HEAD) : crc;
}

static uint16_t ip_checksum(const uint8_t *ip) { return internet_checksum(ip, IP); }

roce_verdict roce_read(const uint8_t *frame, size_t length, roce_packet *packet)
{
    if (length < ETHERNET + BASE + ICRC)
        return ROCE_FOREIGN;
    const uint8_t *ip = frame + ETHERNET, *udp = ip + IP, *bth = udp + UDP, *at = bth + BTH;
    if (load_be16(frame + 12) != 0x0800 || ip[0] != 0x45 || ip[9] != 17 || load_be16(ip + 6) & 0x3FFF ||
        load_be16(udp + 2) != WIRE_ROCE_PORT || ip_checksum(ip))
        return ROCE_FOREIGN;
    /* The IP length, not the frame's, since Ethernet pads short frames. */
    size_t total = load_be16(ip + 2);
    uint8_t opcode = bth[0];
    size_t overhead = BASE + extension_length(opcode) + (bth[1] >> 4 & 3) + ICRC;
    if (total > length - ETHERNET || total < overhead || total % 4 || bth[1] & 0x0F)
        return ROCE_FOREIGN;
    if (invariant_crc(ip, total - ICRC) != load32(ip + total - ICRC))
        return ROCE_BAD_ICRC;

    *packet = (roce_packet){
        .source = load_be32(ip + 12),
        .destination = load_be32(ip + 16),
        .traffic_class = ip[1],
        .source_port = load_be16(udp),
        .opcode = opcode,
        .ack_request = bth[8] >> 7,
        .qpn = load_be32(bth + 4) & ROCE_PSN_MASK,
        .psn = load_be32(bth + 8) & ROCE_PSN_MASK,
        .payload = at + extension_length(opcode),
        .length = (uint32_t)(total - overhead),
    };
    if (has_reth(opcode)) {
        packet->remote_address = load_be64(at);
        packet->remote_key = load_be32(at + 8);
        packet->total_length = load_be32(at + 12);
        at += 16;
    }
    if (has_immediate(opcode)) {
        packet->immediate = load_be32(at);
    } else if (opcode == ROCE_ACKNOWLEDGE) {
        packet->syndrome = at[0];
        packet->msn = load_be32(at) & ROCE_PSN_MASK;
    } else if (opcode == ROCE_DATAGRAM) {
        if (load_be32(at) != ROCE_DATAGRAM_KEY)
            return ROCE_FOREIGN;
        packet->source_qpn = load_be32(at + 4) & ROCE_PSN_MASK;
    }
    return ROCE_GOOD;
}

bool roce_mark(uint8_t *frame, size_t length)
{
    size_t header = ETHERNET + (vlan_is_tagged(frame, length) ? VLAN_TAG_BYTES : 0);
    uint8_t *ip = frame + header;
    if (length < header + IP || load_be16(ip - 2) != 0x0800 || ip[0] != 0x45 || !(ip[1] & ROCE_ECN_MARKED) || ip_checksum(ip))
        return false;
    ip[1] |= ROCE_ECN_MARKED;
    store_be16(ip + 10, 0);
    store_be16(ip + 10, ip_checksum(ip));
    return true;
}

static uint8_t *write_extensions(uint8_t *at, const roce_packet *packet)
{
    uint8_t *end = at + extension_length(packet->opcode);
    if (has_reth(packet->opcode)) {
        store_be64(at, packet->remote_address);
        store_be32(at + 8, packet->remote_key);
        store_be32(at + 12, packet->total_length);
        at += 16;
    }
    if (has_immediate(packet->opcode))
        store_be32(at, packet->immediate);
    else if (packet->opcode == ROCE_ACKNOWLEDGE)
        store_be32(at, (uint32_t)packet->syndrome << 24 | (packet->msn & ROCE_PSN_MASK));
    else if (packet->opcode == ROCE_DATAGRAM)
        store_be64(at, (uint64_t)ROCE_DATAGRAM_KEY << 32 | packet->source_qpn);
    else if (packet->opcode == ROCE_CNP)
        memset(at, 0, extension_length(ROCE_CNP));
    return end;
}

size_t roce_write(uint8_t *frame, uint64_t source_mac, uint64_t destination_mac, const roce_packet *packet)
{
    uint8_t *ip = frame + ETHERNET, *udp = ip + IP, *bth = udp + UDP;
    uint32_t pad = -packet->length & 3;
    uint16_t total = (uint16_t)(BASE + extension_length(packet->opcode) + packet->length + pad + ICRC);

    store_be64(frame, destination_mac << 16);
    store_be64(frame + 6, source_mac << 16 | 0x0800);
    store_be32(ip, 0x45000000u | (uint32_t)packet->traffic_class << 16 | total);
    /* Don't fragment. The identification counts up with the PSN, as segmentation offload needs it to. */
    store_be32(ip + 4, packet->psn << 16 | 0x4000);
    store_be32(ip + 8, 64u << 24 | 17u << 16);
    store_be32(ip + 12, packet->source);
    store_be32(ip + 16, packet->destination);
    store_be16(ip + 10, ip_checksum(ip));
    store_be32(udp, (uint32_t)packet->source_port << 16 | WIRE_ROCE_PORT);
    store_be32(udp + 4, (uint32_t)(total - IP) << 16);
    store_be32(bth, (uint32_t)packet->opcode << 24 | pad << 20 | 0xFFFF);
    store_be32(bth + 4, (packet->opcode == ROCE_CNP ? BACKWARD_CONGESTION_BIT : 0) | packet->qpn);
    store_be32(bth + 8, (uint32_t)packet->ack_request << 31 | (packet->psn & ROCE_PSN_MASK));

    uint8_t *payload = write_extensions(bth + BTH, packet);
    uint32_t crc = epic_crc32_copying(invariant_crc(ip, (size_t)(payload - ip)), payload, packet->payload, packet->length);
    store32(payload + packet->length, 0);
    store32(ip + total - ICRC, pad ? epic_crc32(crc, payload + packet->length, pad) : crc);
    return ETHERNET + (size_t)total;
}
