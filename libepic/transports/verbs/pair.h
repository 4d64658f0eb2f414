/* One queue pair of a NIC, made to outlast its retries.
 *
 * A NIC gives up after seven timeouts, but a translated switch acknowledges nothing until the last rank arrives. So
 * every request is remembered until it completes. When the NIC gives up, the pair is reset, connected again at the
 * PSNs that it had reached, and given the same requests. To the peer that is one more retransmission. */
#ifndef EPIC_PAIR_H
#define EPIC_PAIR_H

#include "nic.h"

#define PAIR_GRH_BYTES 40

typedef struct pair_request {
    const uint8_t *data;
    uint32_t length, immediate;
    bool has_immediate;
    uint32_t remote_qpn;
    struct ibv_ah *peer; /* For a datagram. */
} pair_request;

/* One direction. Requests from `completed` to `given` are with the NIC, and those up to `posted` wait for room. */
typedef struct pair_ring {
    pair_request *requests;
    uint32_t depth;
    uint64_t completed, given, posted;
    uint32_t psn; /* Of the first packet of the oldest request. */
} pair_ring;

/* A pair is unrouted if the kernel could not find its next hop when it was to be connected again. */
typedef enum { PAIR_RUNNING, PAIR_FLUSHING, PAIR_UNROUTED, PAIR_CLOSED } pair_state;

typedef struct verbs_pair {
    epic_queue_spec spec;
    const epic_verbs *nic;
    struct ibv_qp *qp;
    uint32_t index, memory_key;
    uint8_t *header; /* Where a datagram's routing header goes, unread. */
    epic_counters *counters;
    pair_ring sends, receives;
    pair_state state;
    bool gave_up;
    const char *fault; /* Why it closed, unless it was asked to. */
} verbs_pair;

/* The smallest path MTU that holds the connection's packets, in bytes. */
uint32_t pair_path_mtu(const verbs_pair *pair);

/* Takes it from reset to ready. Returns 0 or an errno. */
int pair_connect(verbs_pair *pair);

/* Tries an unrouted pair once more. The kernel may spend a second on that. */
void pair_reroute(verbs_pair *pair);

/* The longest that the NIC may take to resend. */
uint64_t pair_resend_ns(const verbs_pair *pair);

bool pair_post(verbs_pair *pair, pair_ring *ring, pair_request request);

static inline uint32_t pair_index_of(const struct ibv_wc *done) { return (uint32_t)(done->wr_id >> 1); }

/* Returns whether a request has succeeded, and then describes it. */
bool pair_on_completion(verbs_pair *pair, const struct ibv_wc *done, epic_completion *completion);

/* Afterwards the NIC touches none of its buffers. */
void pair_close(verbs_pair *pair);

#endif
