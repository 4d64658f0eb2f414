/* MPI_COMM_WORLD as a communicator of ours. MPI forbids two collectives on it at once, so nothing here is locked. */
#ifndef EPIC_WORLD_H
#define EPIC_WORLD_H

#include <stdbool.h>

#include "epic.h"

#pragma GCC visibility push(hidden)

/* Set by world_connect(). */
extern int world_rank, world_size;

/* Every rank calls it at the same point, and gets the same answer. Only the first call communicates. */
bool world_connect(void);

/* Whether a call is ours and not MPI's. Every rank gets the same answer. */
bool world_takes(const epic_call *call);

/* These return an MPI error code, after MPI_COMM_WORLD's error handler has had it. */
int world_run(const epic_call *call, const void *input, void *output);
int world_fail(int code, const char *reason);

void world_close(void);

#pragma GCC visibility pop

#endif
