/* The memory that the ranks of a group share on one server, and how they keep in step on it. */
#ifndef EPIC_SERVER_H
#define EPIC_SERVER_H

#include "network.h"
#include "striping.h"

typedef struct server_memory server_memory;

/* One rank's view. Only the thread that has called server_enter() may use it, unless a function says otherwise. */
typedef struct server_view {
    const epic_group *group;
    uint32_t rank, place;
    rank_list neighbours;
    const _Atomic uint64_t *timeout_ns;
    const _Atomic bool *is_ending; /* Ends any wait. */
    server_memory *memory;         /* Null until the ranks have met. */
    char error[NETWORK_ERROR_SIZE];
} server_view;

/* Each of these waits for the server's other ranks, and on failure says why in `error`. */

/* Finds them. They must be processes of one user, in one network namespace. */
epic_status server_enter(server_view *self);
/* Returns once all have come to the same call. */
epic_status server_agree(server_view *self, const epic_call *call);
epic_status server_barrier(server_view *self);

/* STRIPING_ROUND_BYTES each. A page takes memory only once it is used. */
uint8_t *server_input(const server_view *self, uint32_t place);
uint8_t *server_results(const server_view *self);

/* Tells the others that this rank is at work, so that they go on waiting. Any thread may call it. */
void server_beat(server_view *self);
/* Makes the others fail for this reason. */
void server_fail(server_view *self, epic_status failure, const char *reason);
void server_leave(server_view *self);

#endif
