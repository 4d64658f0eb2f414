/* RoCE reliable connections and datagrams in software. Frames and the time go in; frames and a deadline come out. */
#ifndef EPIC_SOFTRC_H
#define EPIC_SOFTRC_H

#include "arena.h"
#include "roce.h"
#include "transport.h"

typedef struct softrc_settings {
    uint64_t mac, gateway_mac;
    uint32_t address;
    uint64_t min_retransmit_ns; /* If it is not 0, the peers are software too, and likelier late than their packets lost. */
    epic_counters *counters; /* Outside the arena, so that equal protocol states are equal memory. */
    uint32_t traffic_class;
    uint64_t link_rate; /* 0 leaves rates alone. */
    bool keeps_marks;   /* For softrc_pass_mark(), instead of answering them. */
} softrc_settings;

typedef struct softrc softrc;

/* Returns null if the arena only measures. */
softrc *softrc_create(epic_arena *arena, const softrc_settings *settings, const epic_queue_spec *queues, uint32_t count);

epic_transport *softrc_transport(softrc *rc);

/* Replaces those of the settings with what the interface and its gateway really have. */
void softrc_set_macs(softrc *rc, uint64_t mac, uint64_t gateway_mac);

void softrc_receive(softrc *rc, const uint8_t *frame, size_t length, uint64_t now);

#define SOFTRC_NO_QUEUE UINT32_MAX

/* The same, except that a Send Only with Immediate for the queue `borrower` is not copied to its buffer. Returns where
 * in the frame it is, or null if the frame was anything else. */
const uint8_t *softrc_receive_lending(softrc *rc, const uint8_t *frame, size_t length, uint64_t now, uint32_t borrower);

/* For a peer that only reflects ACKs, so that none but this end waits for them. While the queue's own timer has more
 * than the margin left, ACKs are put off for an eighth of its window. */
void softrc_defer_acks(softrc *rc, uint32_t queue, uint64_t margin_ns);

/* Writes the next frame, of up to ROCE_MAX_FRAME bytes, and returns its length; 0 if there is none. */
size_t softrc_transmit(softrc *rc, uint8_t *frame, uint64_t now);

/* When softrc_transmit() next has work even if nothing arrives. */
uint64_t softrc_deadline(const softrc *rc);

/* Makes a connection's timer due at once, if it is running. For checking and replaying runs without a clock. */
bool softrc_expire(softrc *rc, uint32_t qpn);

/* If queue `from` has kept an ECN mark, moves it to the next packet of each queue in a range. */
void softrc_pass_mark(softrc *rc, uint32_t from, uint32_t first, uint32_t end);

/* Whether everything posted has been acknowledged, and everything received answered. */
bool softrc_is_quiet(const softrc *rc);

#endif
