/* How a datagram reaches a rank by each of TRANSPORT_PATHS paths.
 *
 * mlx5 takes the UDP source port from the address handle, but Soft-RoCE takes it from the queue pair's number. So each
 * path has both of its own. Those of path 0 are made at the start, and the others when they are first used. */
#ifndef EPIC_DATAGRAM_ROUTES_H
#define EPIC_DATAGRAM_ROUTES_H

#include "pair.h"

typedef struct datagram_peer {
    uint32_t address;
    bool is_on_verbs;
    struct ibv_ah *handles[TRANSPORT_PATHS];
} datagram_peer;

typedef struct datagram_routes {
    const verbs_pair *side;
    datagram_peer *peers; /* Sorted. The owner provides room for every rank. */
    uint32_t peer_count;
    struct ibv_qp *senders[TRANSPORT_PATHS]; /* Path 0 has none, since it takes the side channel's own. */
} datagram_routes;

/* Returns false with errno set. Close them either way. */
bool routes_open(datagram_routes *routes, const verbs_pair *side, const epic_group *group, uint32_t rank);
void routes_close(datagram_routes *routes);

/* Null for an address outside the group. */
datagram_peer *routes_find_peer(const datagram_routes *routes, uint32_t address);

/* Sets the request's handle and sender. */
void routes_direct(datagram_routes *routes, datagram_peer *peer, uint32_t path, pair_request *request);

#endif
