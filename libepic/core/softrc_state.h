/* State shared by the parts of the software transport. */
#ifndef EPIC_SOFTRC_STATE_H
#define EPIC_SOFTRC_STATE_H

#include "dcqcn.h"
#include "round_trips.h"
#include "softrc.h"

#define SOFTRC_MAX_REGIONS 8

typedef struct softrc_request {
    epic_send send;
    uint32_t first_psn, packets;
} softrc_request;

/* Requests are numbered as posted, and PSNs are kept unmasked: both only grow. */
typedef struct softrc_requester {
    softrc_request *requests;
    uint64_t oldest, sending, posted;
    uint32_t unacked_psn; /* <= next_psn <= unsent_psn <= free_psn */
    uint32_t next_psn;
    uint32_t unsent_psn;
    uint32_t free_psn;
    uint32_t backoff;
    bool paused; /* By a not-ready NAK, until the deadline. */
    uint64_t deadline;
    /* The rest stays zero without a `min_retransmit_ns`. */
    bool is_probing;    /* After a timeout, with the oldest packet alone. */
    bool is_in_doubt;   /* Whether the packets after the last probe are lost. */
    uint64_t probed_at;
    uint64_t stretch;   /* What the round trips have added to the deadline. */
    round_trips trips;
} softrc_requester;

typedef struct softrc_buffer {
    uint8_t *data;
    uint32_t capacity;
} softrc_buffer;

typedef struct softrc_responder {
    softrc_buffer *buffers;
    uint64_t filled, posted;
    uint32_t expected_psn, msn;
    bool in_message, is_write;
    softrc_buffer target;
    uint32_t offset;
    bool gap_reported, holding_back;
    uint32_t deferred; /* Packets taken since an ACK was asked for and put off. */
    uint8_t reply; /* The syndrome that is owed, or 0. */
} softrc_responder;

typedef struct softrc_congestion {
    dcqcn pace;
    uint64_t next_notification;
    bool owes_notification, holds_mark, sends_mark;
} softrc_congestion;

/* For a path that works. All of it stays zero until seek_path() is called. */
typedef struct softrc_search {
    bool for_data, for_acks, has_duplicate;
    uint32_t timeouts;  /* Without an answer, since `for_data` was set. */
    uint32_t first_psn; /* That was expected when `for_acks` was set. */
    uint32_t duplicate_psn;
    uint64_t duplicate_at;
} softrc_search;

typedef struct softrc_queue {
    epic_queue_spec spec;
    uint32_t index;
    bool broken;
    uint64_t ack_margin_ns; /* See softrc_defer_acks(). */
    softrc_requester requester;
    softrc_responder responder;
    softrc_congestion congestion;
    softrc_search search;
} softrc_queue;

typedef struct softrc_region {
    uint8_t *memory;
    size_t length;
} softrc_region;

struct softrc {
    epic_transport transport;
    softrc_settings settings;
    softrc_queue *queues;
    uint32_t queue_count, turn;
    epic_completion *completions;
    uint32_t completion_capacity, first_completion, completion_count;
    softrc_region regions[SOFTRC_MAX_REGIONS]; /* A key is an index plus one. */
    uint32_t region_count;
};

void softrc_complete(softrc *rc, softrc_queue *queue, epic_event event, uint32_t length, uint32_t immediate);
void softrc_break(softrc *rc, softrc_queue *queue, uint8_t syndrome);

bool softrc_next_request(softrc *rc, softrc_queue *queue, roce_packet *packet, uint64_t now);
void softrc_on_acknowledgement(softrc *rc, softrc_queue *queue, const roce_packet *packet, uint64_t now);

uint64_t softrc_request_deadline(const softrc_queue *queue);
uint64_t softrc_base_timeout(const softrc *rc, const softrc_queue *queue); /* Before any backing off. */

void softrc_seek_path(epic_transport *transport, uint32_t queue);
bool softrc_is_trying_paths(const softrc_queue *queue);
void softrc_search_on_timeout(softrc_queue *queue);
void softrc_search_on_answer(softrc_queue *queue);
void softrc_search_on_duplicate(const softrc *rc, softrc_queue *queue, uint32_t psn, uint64_t now); /* Already acknowledged. */

void softrc_on_mark(softrc *rc, softrc_queue *queue, uint64_t now);
void softrc_on_notification(softrc *rc, softrc_queue *queue, uint64_t now);
bool softrc_next_notification(softrc_queue *queue, roce_packet *packet);
uint8_t softrc_traffic_class(const softrc *rc, softrc_queue *queue, uint8_t opcode);

uint64_t softrc_reply_deadline(const softrc_queue *queue);
bool softrc_next_reply(softrc_queue *queue, roce_packet *packet, uint64_t now);

/* Returns whether it has lent the payload. */
bool softrc_on_request(softrc *rc, softrc_queue *queue, const roce_packet *packet, bool may_lend, uint64_t now);
void softrc_on_datagram(softrc *rc, softrc_queue *queue, const roce_packet *packet);

#endif
