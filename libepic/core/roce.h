/* RoCEv2 frames over IPv4: reading and writing. */
#ifndef EPIC_ROCE_H
#define EPIC_ROCE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "tables.h"

#define ROCE_PSN_MASK (WIRE_PSN_MODULUS - 1u)
#define ROCE_MAX_FRAME (WIRE_MAX_PAYLOAD + 78)
#define ROCE_DATAGRAM_KEY 0x45504943u /* "EPIC" */
#define ROCE_QPN_OFFSET 46 /* Of the 32 bits of a frame that end in the destination queue pair. */

/* A Send or Write opcode is its family plus its place in the message. */
enum { ROCE_SEND = 0x00, ROCE_WRITE = 0x06, ROCE_ACKNOWLEDGE = 0x11, ROCE_DATAGRAM = 0x64, ROCE_CNP = 0x81 };
enum { ROCE_FIRST, ROCE_MIDDLE, ROCE_LAST, ROCE_LAST_IMMEDIATE, ROCE_ONLY, ROCE_ONLY_IMMEDIATE, ROCE_PLACES };

enum {
    ROCE_ACK = 0x1F,
    ROCE_NAK_NOT_READY = 0x20, /* Plus a timer code. */
    ROCE_NAK_SEQUENCE = 0x60,
    ROCE_NAK_INVALID = 0x61,
    ROCE_NAK_ACCESS = 0x62,
};

/* The ECN field, which is the low two bits of a traffic class. */
enum { ROCE_ECN_CAPABLE = 2, ROCE_ECN_MARKED = 3 };

typedef struct roce_packet {
    uint32_t source, destination;
    uint8_t traffic_class;
    uint16_t source_port;
    uint8_t opcode;
    bool ack_request;
    uint32_t qpn, psn;
    uint32_t immediate;
    uint8_t syndrome;
    uint32_t msn;
    uint64_t remote_address;
    uint32_t remote_key, total_length;
    uint32_t source_qpn;
    const uint8_t *payload;
    uint32_t length;
} roce_packet;

typedef enum { ROCE_GOOD, ROCE_FOREIGN, ROCE_BAD_ICRC } roce_verdict;

static inline bool roce_starts(unsigned place) { return place == ROCE_FIRST || place >= ROCE_ONLY; }
static inline bool roce_ends(unsigned place) { return place >= ROCE_LAST; }
static inline bool roce_has_immediate(unsigned place) { return place == ROCE_LAST_IMMEDIATE || place == ROCE_ONLY_IMMEDIATE; }

/* How far PSN `a` is ahead of `b` in serial order; negative if it is behind. */
static inline int32_t roce_psn_distance(uint32_t a, uint32_t b)
{
    return (int32_t)((a - b + 0x800000) & ROCE_PSN_MASK) - 0x800000;
}

/* How long a Send with an immediate occupies a link of so many bits a second. */
static inline double roce_wire_ns(uint32_t payload, uint64_t link_rate) { return (payload + 86.0) * 8e9 / (double)link_rate; }

/* The packet's payload points into the frame. */
roce_verdict roce_read(const uint8_t *frame, size_t length, roce_packet *packet);

/* Marks an IPv4 frame as a congested switch would, if its sender allows that. */
bool roce_mark(uint8_t *frame, size_t length);

/* Returns the length of the frame, at most ROCE_MAX_FRAME. */
size_t roce_write(uint8_t *frame, uint64_t source_mac, uint64_t destination_mac, const roce_packet *packet);

#endif
