/* Alltoall on a ring's links. For each distance in turn, every rank's part takes the same few hops. */
#ifndef EPIC_ALLTOALL_H
#define EPIC_ALLTOALL_H

#include "ring.h"

#define ALLTOALL_MAX_HOPS 8 /* No two are on neighbouring levels. */

typedef struct alltoall_job {
    ring_rank *ring;
    epic_task task;
    uint32_t distance, hops;
    uint8_t links[ALLTOALL_MAX_HOPS];
    uint32_t ended; /* A bit for each hop's sending, and one more for the receiving. */
    uint32_t source;
    const uint8_t *giving;
    uint8_t *getting;
    uint64_t to_give, to_get, got; /* In bytes. */
    /* The first part whose size was not what this rank expected. The call goes on, since others depend on it. */
    bool has_misfit;
    uint32_t misfit_source;
    uint64_t misfit_expected, misfit_got;
} alltoall_job;

void alltoall_start(alltoall_job *job, ring_rank *ring, const epic_task *task);
task_state alltoall_advance(alltoall_job *job);

#endif
