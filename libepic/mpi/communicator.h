/* What is kept about an MPI communicator, as an attribute of it. */
#ifndef EPIC_COMMUNICATOR_H
#define EPIC_COMMUNICATOR_H

#include "route.h"

#pragma GCC visibility push(hidden)

typedef struct communicator {
    members members;
    reason excluded; /* Why all its calls are left to MPI. */
    route blocking;
    /* A nonblocking call returns before the ranks know who will run it. If that is MPI, it is too late to start it on the
     * program's communicator, whose other collectives have gone ahead. So this route is on a private copy. */
    route nonblocking;
    bool has_copy;
    _Atomic int references; /* The attribute's, and one for each nonblocking call that is not over. */
    struct request *first, *last; /* Those calls. They and the link belong to requests.c. */
    struct communicator *_Atomic next_busy;
} communicator;

void communicators_open(void);
void communicators_close(void);

/* Does not communicate. Null if the preload is not active, or MPI has the error for this handle. */
communicator *communicator_of(MPI_Comm comm);

/* Makes the private copy of a new communicator, if there is room. It is collective, and blocks. */
void communicator_copy(communicator *self);

void communicator_release(communicator *self);

#pragma GCC visibility pop

#endif
