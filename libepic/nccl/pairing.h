/* Makes a group of two ranks for a net connection. NCCL wants too many for the manager to form each, so the two ends
 * describe themselves to each other over TCP, as NCCL's own RDMA plugin does. Rank 0 sends, and rank 1 receives. */
#ifndef EPIC_NCCL_PAIRING_H
#define EPIC_NCCL_PAIRING_H

#include "requests.h"
#include "tables.h"

enum { SENDER, RECEIVER };

typedef struct pair_end {
    epic_member member;
    uint64_t retransmit_ns, link_rate;
    uint32_t mtu, window;
    uint32_t qpns[WIRE_GROUP_QPNS];
} pair_end;

typedef struct pairing {
    nccl_queue queue; /* Its `peer_socket` is the TCP connection. It has no `comm` if both ends have one address. */
    uint32_t rank;
    uint64_t key; /* That of the listener. */
    int claim; /* Holds this end's queue-pair numbers, unless it is negative. */
    _Atomic bool is_stranger; /* Whoever connected did not know the key. */
    pair_end ends[2];
    epic_member members[2];
    epic_seat seats[2];
} pairing;

/* The duties of its queue. */
bool pairing_open(nccl_queue *queue);
void pairing_close(nccl_queue *queue);

/* For the queue's thread: move bytes over TCP, or set the queue's fault. */
bool pairing_tell(pairing *self, const void *data, size_t size);
bool pairing_hear(pairing *self, void *data, size_t size);

#endif
