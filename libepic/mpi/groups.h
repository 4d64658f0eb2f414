/* The groups that this process is in. Joining one is slow and takes memory in the switches, so there are few, and each
 * outlives the communicators that use it. Any thread may call these. */
#ifndef EPIC_GROUPS_H
#define EPIC_GROUPS_H

#include <pthread.h>
#include <stdbool.h>

#include "reasons.h"
#include "tables.h"

#pragma GCC visibility push(hidden)

#define MAX_GROUPS 256

/* Ranks of MPI_COMM_WORLD, in a communicator's order. */
typedef struct members {
    int *ranks;
    int size, own;
} members;

/* What the ranks have found on joining. They combine it with a bitwise or, and never change it: epic_algorithm_for()
 * changes its answer when a switch fails, and not on all ranks between the same two calls. */
typedef struct group_findings {
    uint64_t has_failed;
    uint64_t sizes[KIND_COUNT][TYPE_COUNT][OP_COUNT]; /* Bit n is set if the group takes counts of n bits. */
} group_findings;

typedef struct group {
    uint64_t id; /* The same on all its ranks, and 0 in an empty slot. */
    members members;
    epic_comm *comm;
    group_findings findings;
    reason useless; /* Why it is closed. It keeps its slot, so that its members do not join again and again. */
    int users;      /* Nobody else changes a group while it has one. */
    bool is_shared; /* Its users make their calls in one order, so there may be more. */
    bool is_stale;  /* Some rank has left it, or a call has failed. */
    uint64_t last_use;
    pthread_t thread;
    bool has_thread;
    _Atomic bool is_working;
} group;

/* An id that the job has not had. */
uint64_t groups_new_id(void);

/* These three give a group one more user, or return null. */
group *groups_take_any(const members *wanted, bool shares);
group *groups_take(uint64_t id, bool shares);
group *groups_take_slot(bool may_evict); /* To join in. What it holds stays as it is until then. */
void group_release(group *self);         /* Takes null too. */

bool groups_have(uint64_t id);
void groups_mark_stale(uint64_t id);

/* Why joining would be in vain, as far as is known. */
reason groups_known_useless(const members *wanted);

/* These two run on a thread, until group_is_working() is false. */
void group_begin_joining(group *self, uint64_t id, const members *wanted, bool shares);
void group_begin_leaving(group *self, reason why);
bool group_is_working(group *self);

/* Once the ranks have combined their findings. Returns why the group is of no use. */
reason group_judge(const group *self);

/* Why the group leaves this call to MPI. */
reason group_refusal(const group *self, const epic_call *plan);

/* Calls `report` with a group whose tallies reach the manager, if there can be one. */
void groups_report(void (*report)(epic_comm *comm));

void groups_close(void);

#pragma GCC visibility pop

#endif
