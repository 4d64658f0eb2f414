/* What all ranks of the job have agreed on in MPI_Init(). */
#ifndef EPIC_WORLD_H
#define EPIC_WORLD_H

#include <mpi.h>
#include <stdbool.h>

#include "epic.h"

#pragma GCC visibility push(hidden)

typedef struct world_settings {
    bool is_active; /* If not, everything goes straight to MPI. */
    int rank, size;
    bool has_threads;       /* Some rank has MPI_THREAD_MULTIPLE. */
    bool has_devices;       /* Some rank could pass a device pointer. */
    bool takes_nonblocking; /* MPI lets us run inside its progress engine. */
    bool takes_alltoall, takes_ireduce_scatter;
    int max_groups; /* This and the options may differ between ranks. */
    epic_options options;
} world_settings;

extern world_settings world;

/* Collective. Returns whether the preload is active. */
bool world_open(bool can_make_progress);
void world_close(void);

/* For a rank that waits in one of our calls: a peer may be waiting for one of its earlier sends. */
void world_let_mpi_progress(void);

#pragma GCC visibility pop

#endif
