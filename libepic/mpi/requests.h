/* Nonblocking calls. The program gets a generalized request, so MPI's own functions wait for it and test it. Open MPI's
 * progress engine advances the calls, whichever MPI function the rank is in. */
#ifndef EPIC_REQUESTS_H
#define EPIC_REQUESTS_H

#include "communicator.h"

#pragma GCC visibility push(hidden)

bool requests_can_make_progress(void);

/* For when they can. */
void requests_open(void);
void requests_close(void);

/* Queues a planned call on the communicator's nonblocking route. Returns an MPI error code, which no handler has had. */
int requests_start(communicator *comm, const operation *planned, MPI_Request *handle);

#pragma GCC visibility pop

#endif
