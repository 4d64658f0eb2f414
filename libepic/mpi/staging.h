/* A call's buffers as the library takes them: the program's own where they will do, and else a copy. */
#ifndef EPIC_STAGING_H
#define EPIC_STAGING_H

#include "arguments.h"

#pragma GCC visibility push(hidden)

typedef struct staging {
    const void *input;
    void *output;
    char *copy;        /* To be freed. */
    bool is_in_copy;   /* The output is. */
    const char *fault; /* Why staging_begin() or staging_finish() failed. */
} staging;

/* These return an MPI error code. The first takes a zeroed staging. */
int staging_begin(staging *self, const mpi_call *call, const epic_call *plan, MPI_Comm comm);
int staging_finish(staging *self, const mpi_call *call, MPI_Comm comm);

#pragma GCC visibility pop

#endif
