/* What translated P4 uses to read, write and hash a packet. */
#ifndef P4_PACKET_H
#define P4_PACKET_H

#include "checksum.h"
#include "crc32.h"
#include "p4_switch.h"

#define P4_MAX_STATES 4096
#define P4_DROP_PORT 511
#define P4_INLINE static inline __attribute__((always_inline))

enum { P4_NO_ERROR, P4_PACKET_TOO_SHORT, P4_NO_MATCH, P4_PARSER_TIMEOUT, P4_STACK_OUT_OF_BOUNDS };

typedef struct p4_packet {
    p4_switch *sw;
    const uint8_t *input; /* What the parser has not consumed. */
    size_t input_length, frame_length;
    uint8_t *output;
    size_t output_length, output_limit, truncate_to;
    uint64_t time_ps; /* When this pass happens, or 0 if it is not timed. */
    bool is_recirculated;
    uint32_t pipe;
    uint8_t error;
    bool checksum_error, too_long, has_exited;
} p4_packet;

/* A frame's later passes run ahead of their time. So a pass that uses what they wrote must wait for that time. */
P4_INLINE void p4_note_access(p4_packet *pkt, const void *element, bool has_changed)
{
    if (!pkt->time_ps)
        return;
    size_t offset = (size_t)((const char *)element - (const char *)pkt->sw->registers);
    uint64_t *written_ps = &pkt->sw->written_ps[offset / P4_STAMPED_BYTES];
    if (*written_ps > pkt->time_ps)
        pkt->time_ps = *written_ps;
    else if (has_changed && pkt->is_recirculated)
        *written_ps = pkt->time_ps;
}

P4_INLINE const uint8_t *p4_consume(p4_packet *pkt, size_t bytes)
{
    if (bytes > pkt->input_length) {
        pkt->error = P4_PACKET_TOO_SHORT;
        return NULL;
    }
    pkt->input += bytes;
    pkt->input_length -= bytes;
    return pkt->input - bytes;
}

P4_INLINE bool p4_has_room(p4_packet *pkt, size_t bytes)
{
    pkt->too_long |= bytes > pkt->output_limit - pkt->output_length;
    return !pkt->too_long;
}

/* Follows the deparsed headers with what the parser left. */
P4_INLINE bool p4_append_rest(p4_packet *pkt)
{
    if (!p4_has_room(pkt, pkt->input_length))
        return false;
    memcpy(pkt->output + pkt->output_length, pkt->input, pkt->input_length);
    pkt->output_length += pkt->input_length;
    return true;
}

P4_INLINE uint64_t p4_read_bits(const uint8_t *from, unsigned offset, unsigned width)
{
    unsigned end = offset + width, spare = -end & 7;
    uint64_t value = from[(end - 1) / 8] >> spare;
    for (unsigned byte = (end - 1) / 8, shift = 8 - spare; shift < width; shift += 8)
        value |= (uint64_t)from[--byte] << shift;
    return width < 64 ? value & (((uint64_t)1 << width) - 1) : value;
}

typedef struct p4_writer {
    uint8_t *at;
    uint64_t pending;
    unsigned pending_bits; /* Fewer than 8 between calls. */
} p4_writer;

P4_INLINE void p4_put_half(p4_writer *w, uint32_t value, unsigned width)
{
    w->pending = w->pending << width | value;
    w->pending_bits += width;
    for (unsigned i = 0; i < width / 8; i++)
        *w->at++ = (uint8_t)(w->pending >> (w->pending_bits -= 8));
    if (w->pending_bits >= 8)
        *w->at++ = (uint8_t)(w->pending >> (w->pending_bits -= 8));
}

P4_INLINE void p4_put_bits(p4_writer *w, uint64_t value, unsigned width)
{
    if (width > 32)
        p4_put_half(w, (uint32_t)(value >> 32), width - 32);
    p4_put_half(w, (uint32_t)value, width > 32 ? 32 : width);
}

static __attribute__((noinline, cold)) p4_writer p4_put_unaligned(p4_writer w, const uint8_t *bytes, size_t length)
{
    for (size_t i = 0; i < length; i++)
        p4_put_half(&w, bytes[i], 8);
    return w;
}

/* A compiler would call memcpy() for a wide field, which costs more than the copy. */
P4_INLINE void p4_copy(void *to, const void *from, size_t length)
{
    typedef uint8_t piece __attribute__((vector_size(32), aligned(1), may_alias));
    _Pragma("GCC unroll 8") for (size_t i = 0; i < length / sizeof(piece); i++) {
        piece each = ((const piece *)from)[i];
        __asm__("" ::: "memory"); /* Or it makes the loop a memcpy() again. */
        ((piece *)to)[i] = each;
    }
    size_t done = length - length % sizeof(piece);
    memcpy((uint8_t *)to + done, (const uint8_t *)from + done, length - done);
}

P4_INLINE void p4_put_bytes(p4_writer *w, const void *bytes, size_t length)
{
    if (w->pending_bits) {
        *w = p4_put_unaligned(*w, bytes, length);
    } else {
        p4_copy(w->at, bytes, length);
        w->at += length;
    }
}

/* Pads the last byte with zeros, and returns the length. */
P4_INLINE size_t p4_finish(p4_writer *w, const uint8_t *start)
{
    if (w->pending_bits)
        p4_put_half(w, 0, 8 - w->pending_bits);
    return (size_t)(w->at - start);
}

P4_INLINE uint64_t p4_left(uint64_t value, uint64_t by) { return by < 64 ? value << by : 0; }
P4_INLINE uint64_t p4_right(uint64_t value, uint64_t by) { return by < 64 ? value >> by : 0; }
P4_INLINE uint64_t p4_below(uint64_t value, uint64_t limit) { return limit ? value % limit : 0; }

static inline uint64_t p4_crc32(const uint8_t *bytes, size_t length) { return epic_crc32(0, bytes, length); }

/* CRC-16/ARC. */
static inline uint64_t p4_crc16(const uint8_t *bytes, size_t length)
{
    uint16_t crc = 0;
    for (size_t i = 0; i < length; i++) {
        crc ^= bytes[i];
        for (int bit = 0; bit < 8; bit++)
            crc = crc & 1 ? crc >> 1 ^ 0xA001 : crc >> 1;
    }
    return crc;
}

/* Without the initial and final inversions. */
static inline uint64_t p4_crc32_linear(const uint8_t *bytes, size_t length) { return ~epic_crc32(~0u, bytes, length); }

static inline uint64_t p4_identity(const uint8_t *bytes, size_t length)
{
    uint64_t value = 0;
    for (size_t i = 0; i < length; i++)
        value = value << 8 | bytes[i];
    return value;
}

static inline uint64_t p4_csum16(const uint8_t *bytes, size_t length) { return internet_checksum(bytes, length); }

#endif
