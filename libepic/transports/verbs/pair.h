/* One queue pair of a NIC, made to outlast its retries.
 *
 * A NIC gives up after seven timeouts, but a translated switch acknowledges nothing until the last rank arrives. So
 * every request is remembered until it completes. When the NIC gives up, the pair is reset, connected again at the
 * PSNs that it had reached, and given the same requests. To the peer that is one more retransmission. That is also
 * the only way to give a stuck connection another source port. */
#ifndef EPIC_PAIR_H
#define EPIC_PAIR_H

#include "nic.h"

#define PAIR_GRH_BYTES 40
#define PAIR_NUMBER_SHIFT 16 /* A work request's id has its number, then the pair's index, and last 1 for a receive. */

typedef struct pair_request {
    const uint8_t *data;
    uint32_t length, immediate;
    bool has_immediate;
    uint32_t remote_qpn;
    struct ibv_ah *peer; /* For a datagram. */
    struct ibv_qp *sender; /* For a datagram that does not leave by the pair itself. */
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

typedef struct pair_search {
    uint32_t path;
    bool is_on;         /* From seek_path() until a send completes. */
    bool is_peers_turn; /* To change its port. */
    uint8_t turn, turn_obeyed;
    uint64_t progress, quiet_since; /* For a peer on the software transport. */
} pair_search;

typedef struct verbs_pair {
    epic_queue_spec spec;
    const epic_verbs *nic;
    struct ibv_qp *qp;
    uint32_t index, memory_key;
    uint8_t *header; /* Where a datagram's routing header goes, unread. */
    epic_counters *counters;
    pair_ring sends, receives;
    pair_state state;
    bool gave_up, has_failed_send;
    bool must_reconnect;   /* Even though the NIC has not given up. */
    bool peer_is_on_verbs; /* False for a switch. */
    uint32_t unreported;   /* Sends that have completed. */
    pair_search search;
    const char *fault; /* Why it closed, unless it was asked to. */
} verbs_pair;

/* The smallest path MTU that holds the connection's packets, in bytes. */
uint32_t pair_path_mtu(const verbs_pair *pair);

/* Takes it from reset to ready. Returns 0 or an errno. */
int pair_connect(verbs_pair *pair);

/* Tries an unrouted pair once more. The kernel may spend a second on that. */
void pair_reroute(verbs_pair *pair);

/* Starts what a NIC that gives up would start. */
void pair_reconnect(verbs_pair *pair);

/* The longest that the NIC may take to resend. */
uint64_t pair_resend_ns(const verbs_pair *pair);

bool pair_post(pair_ring *ring, pair_request request);

/* Gives the NIC what has been posted, in chains. A few sends wait for more, while enough others are under way. */
void pair_feed(verbs_pair *pair);

static inline uint32_t pair_index_of(const struct ibv_wc *done) { return done->wr_id % (1u << PAIR_NUMBER_SHIFT) >> 1; }

/* Returns whether a receive has succeeded, and then describes it. */
bool pair_on_completion(verbs_pair *pair, const struct ibv_wc *done, epic_completion *completion);

/* The same for sends, of which one completion stands for many. Take them all before the NIC's next. */
bool pair_take_sent(verbs_pair *pair, epic_completion *completion);

/* Afterwards the NIC touches none of its buffers. */
void pair_close(verbs_pair *pair);

/* The transport's seek_path(). `progress` changes whenever any of the rank's connections completes a request. */
void pair_seek_path(verbs_pair *pair, uint64_t progress, uint64_t now);
void pair_search_on_giving_up(verbs_pair *pair);

/* An immediate that asks the peer to change its source port, or 0. Repeating one does no harm. */
uint32_t pair_plea(const verbs_pair *pair);

/* It ignores a plea that is meant for another pair. */
void pair_on_plea(verbs_pair *pair, uint32_t plea);

#endif
