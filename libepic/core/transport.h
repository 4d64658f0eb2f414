/* The queue-pair interface: all that the collectives know of the network. It follows libibverbs. */
#ifndef EPIC_TRANSPORT_H
#define EPIC_TRANSPORT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "epic.h"
#include "tables.h"

#define TRANSPORT_PATHS 16

/* Queue pairs are named by their index in the list that the transport was made from. */
typedef struct epic_queue_spec {
    epic_connection connection; /* A datagram queue pair has only a `qpn` and a `source_port`. */
    bool datagram;
    uint32_t first_psn;
    uint32_t send_depth, receive_depth;
    /* For one-packet messages: holds ACKs back while fewer buffers than this are posted. Set to the peer's
     * window, it slows the peer down without not-ready NAKs. A transport may ignore it. */
    uint32_t reserve;
    bool is_tree_edge; /* The peer's nth message answers the nth send, at the same PSN. */
} epic_queue_spec;

/* The number that a rank's queue pair really has. */
static inline uint32_t actual_qpn(const epic_group *group, uint32_t rank, uint32_t planned)
{
    const epic_member *member = &group->members[rank];
    return planned - group->side_qpn < member->qpn_count ? member->qpns[planned - group->side_qpn] : planned;
}

/* The source port of another path. Path 0 is the port itself. */
static inline uint32_t transport_source_port(uint32_t port, uint32_t path)
{
    return path ? WIRE_FIRST_SOURCE_PORT | ((port + path * WIRE_SOURCE_PORT_STRIDE) & 0xFFFF) : port;
}

/* The data must stay as it is until the request completes. Requests complete in order. */
typedef struct epic_send {
    const uint8_t *data;
    uint32_t length;
    uint32_t immediate;
    bool has_immediate;
    bool is_write;
    uint32_t remote_key;     /* For a write. */
    uint64_t remote_address; /* For a write; for a datagram, the peer's IPv4 address. */
    uint32_t remote_qpn;     /* For a datagram. */
    uint32_t path;           /* For a datagram: which of TRANSPORT_PATHS source ports it takes. 0 is the queue's own. */
} epic_send;

typedef enum { EPIC_SENT, EPIC_RECEIVED, EPIC_BROKEN } epic_event;

typedef struct epic_completion {
    epic_event event;
    uint32_t queue;
    uint32_t length;
    uint32_t immediate; /* For EPIC_BROKEN, the NAK syndrome that describes the fault. */
} epic_completion;

typedef struct epic_transport epic_transport;

/* The posting functions return false if the queue is full. A caller that counts its requests against the depth that it
 * asked for need not look, and nor need the side channel, whose questions are repeated. */
struct epic_transport {
    /* Lets peers write to this memory. Returns the key that they need, or 0. */
    uint32_t (*register_memory)(epic_transport *self, void *memory, size_t length);
    bool (*post_send)(epic_transport *self, uint32_t queue, const epic_send *request);
    bool (*post_receive)(epic_transport *self, uint32_t queue, uint8_t *buffer, uint32_t capacity);
    bool (*poll)(epic_transport *self, epic_completion *completion);
    /* Abandons a connection. Its buffers are not touched again, and its requests need not complete. */
    void (*shut_down)(epic_transport *self, uint32_t queue);
    /* The peer is alive, but a link may be dead. If the connection is stuck, in either direction, it tries other source
     * ports until one works, and keeps that. It may be null. */
    void (*seek_path)(epic_transport *self, uint32_t queue);
};

#endif
