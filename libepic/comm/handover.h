/* Changing to a successor, which is a communicator of the same ranks on a new tree, at the same call on every rank.
 *
 * A thread makes two calls on the successor, while the program's calls go on. The first tries the tree, and shows that
 * every rank has a successor. The second finds the most calls that any rank has begun, and no new one begins meanwhile. */
#ifndef EPIC_HANDOVER_H
#define EPIC_HANDOVER_H

#include <pthread.h>

#include "network.h"

typedef enum { HANDOVER_NONE, HANDOVER_TRYING, HANDOVER_COUNTING, HANDOVER_AGREED, HANDOVER_OVER } handover_stage;

typedef struct handover {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    pthread_t thread;
    bool has_thread, is_ending;
    _Atomic handover_stage stage;
    bool is_counted;           /* The program's next call is. Only the program's thread uses this. */
    uint64_t calls, last_call; /* The second is the last that runs without the successor. */
    uint64_t timeout_ns;
    epic_algorithm trial;
    epic_comm *other; /* The successor, and once that is over what it has replaced. The thread closes it. */
} handover;

#define HANDOVER_INITIALIZER {.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER}

/* `trial` is an algorithm that uses the new tree, unless only a turn may. Returns 0 and takes the successor, or returns an errno. */
int handover_start(handover *self, epic_comm *successor, epic_algorithm trial, uint64_t timeout_ns);

/* Settles on which side of the change the program's next call is. It stays settled until handover_call_began(). */
void handover_count_call(handover *self);
static inline void handover_call_began(handover *self) { self->is_counted = false; }

/* If the call that has been counted belongs to the successor, lets `exchange` trade the two communicators' networks. */
void handover_complete(handover *self, epic_comm *comm, void (*exchange)(epic_comm *comm, epic_comm *successor));

/* From any thread. */
void handover_abort(handover *self);
void handover_close(handover *self);

#endif
