#include "gso_batch.h"

#include "checksum.h"
#include "roce.h"

#define GSO_UDP_L4 5 /* Headers before Linux 6.2 lack it. */
#define MAX_SEGMENTS 64
#define DONT_FRAGMENT 0x4000
#define PROTOCOL_UDP 17

enum { ETHER_TYPE = 12, IP = 14, IP_LENGTH = 16, IP_ID = 18, IP_FLAGS = 20, IP_PROTOCOL = 23, IP_CHECKSUM = 24 };
enum { IP_SOURCE = 26, IP_DESTINATION = 30, UDP = 34, UDP_LENGTH = 38, UDP_CHECKSUM = 40 };

static bool is_plain_udp(const uint8_t *frame, size_t length)
{
    return length > GSO_HEADERS && load_be16(frame + ETHER_TYPE) == 0x0800 && frame[IP] == 0x45 &&
           frame[IP_PROTOCOL] == PROTOCOL_UDP && !(load_be16(frame + IP_FLAGS) & ~DONT_FRAGMENT);
}

/* Cutting writes the lengths and checksums anew, so it must not get to mend any. */
static bool can_batch(const uint8_t *frame, size_t length)
{
    return length >= ROCE_QPN_OFFSET + 4 && is_plain_udp(frame, length) && load_be16(frame + IP_LENGTH) == length - IP &&
           load_be16(frame + UDP_LENGTH) == length - UDP && !load16(frame + UDP_CHECKSUM) &&
           !internet_checksum(frame + IP, UDP - IP);
}

/* A receiver's filter sees only the first frame, so all must be for one queue pair. */
static bool follows(const uint8_t *first, const uint8_t *frame, uint32_t place)
{
    return load_be16(frame + IP_ID) == (uint16_t)(load_be16(first + IP_ID) + place) && !memcmp(frame, first, IP_LENGTH) &&
           !memcmp(frame + IP_FLAGS, first + IP_FLAGS, IP_CHECKSUM - IP_FLAGS) &&
           !memcmp(frame + IP_SOURCE, first + IP_SOURCE, UDP_LENGTH - IP_SOURCE) &&
           !memcmp(frame + ROCE_QPN_OFFSET, first + ROCE_QPN_OFFSET, 4);
}

uint32_t gso_length(uint8_t *const *frames, const uint32_t *lengths, uint32_t count)
{
    if (count < 2 || !can_batch(frames[0], lengths[0]))
        return 1;
    uint32_t segments = 1, bytes = lengths[0];
    /* Only the last may be shorter. */
    for (; segments < smaller(count, MAX_SEGMENTS) && lengths[segments - 1] == lengths[0] && lengths[segments] <= lengths[0]; segments++) {
        bytes += lengths[segments] - GSO_HEADERS;
        if (!can_batch(frames[segments], lengths[segments]) || !follows(frames[0], frames[segments], segments) || bytes > GSO_MAX_BYTES)
            break;
    }
    return segments;
}

static void set_lengths(uint8_t *headers, size_t length)
{
    store_be16(headers + IP_LENGTH, (uint16_t)(length - IP));
    store_be16(headers + UDP_LENGTH, (uint16_t)(length - UDP));
    store16(headers + IP_CHECKSUM, 0);
    store_be16(headers + IP_CHECKSUM, internet_checksum(headers + IP, UDP - IP));
}

struct virtio_net_hdr gso_join(const uint8_t *first, const uint32_t *lengths, uint32_t count, uint8_t headers[GSO_HEADERS])
{
    size_t length = GSO_HEADERS;
    for (uint32_t i = 0; i < count; i++)
        length += lengths[i] - GSO_HEADERS;
    memcpy(headers, first, GSO_HEADERS);
    set_lengths(headers, length);
    /* Linux continues from the sum of the pseudo-header. */
    uint64_t addresses = (uint64_t)load_be32(first + IP_SOURCE) + load_be32(first + IP_DESTINATION);
    store_be16(headers + UDP_CHECKSUM, fold_checksum(addresses + PROTOCOL_UDP + length - UDP));
    return (struct virtio_net_hdr){.flags = VIRTIO_NET_HDR_F_NEEDS_CSUM, .gso_type = GSO_UDP_L4, .hdr_len = GSO_HEADERS,
                                   .gso_size = (uint16_t)(lengths[0] - GSO_HEADERS), .csum_start = UDP,
                                   .csum_offset = UDP_CHECKSUM - UDP};
}

static bool finish_checksum(const struct virtio_net_hdr *offload, uint8_t *packet, size_t length)
{
    size_t start = offload->csum_start, place = start + offload->csum_offset;
    if (place + 2 > length)
        return false;
    uint16_t checksum = internet_checksum(packet + start, length - start);
    store_be16(packet + place, checksum ? checksum : 0xFFFF); /* To UDP, zero means none. */
    return true;
}

void gso_start(gso_cutter *cutter, const struct virtio_net_hdr *offload, uint8_t *packet, size_t length)
{
    *cutter = (gso_cutter){.frame = packet, .length = length};
    if (offload->gso_type == GSO_UDP_L4 && offload->gso_size && is_plain_udp(packet, length)) {
        cutter->length = smaller(length, GSO_HEADERS + offload->gso_size);
        cutter->rest = length - cutter->length;
        store16(packet + UDP_CHECKSUM, 0);
        set_lengths(packet, cutter->length);
        memcpy(cutter->headers, packet, GSO_HEADERS);
    } else if (offload->gso_type || (offload->flags & VIRTIO_NET_HDR_F_NEEDS_CSUM && !finish_checksum(offload, packet, length))) {
        cutter->frame = NULL;
    }
}

void gso_advance(gso_cutter *cutter)
{
    if (!cutter->rest) {
        cutter->frame = NULL;
        return;
    }
    size_t segment = cutter->length - GSO_HEADERS, payload = smaller(segment, cutter->rest);
    cutter->frame += segment;
    cutter->length = GSO_HEADERS + payload;
    cutter->rest -= payload;
    store_be16(cutter->headers + IP_ID, load_be16(cutter->headers + IP_ID) + 1);
    set_lengths(cutter->headers, cutter->length);
    memcpy(cutter->frame, cutter->headers, GSO_HEADERS);
}
