/* Why calls are left to MPI, and how many were. */
#ifndef EPIC_REASONS_H
#define EPIC_REASONS_H

#include <stdbool.h>

#include "epic.h"

#pragma GCC visibility push(hidden)

typedef enum reason {
    NO_REASON,
    INVALID, /* MPI has the error for it, and it is not counted. */
    EMPTY, TOO_LONG, OTHER_TYPE, OTHER_OPERATOR, UNEVEN_PARTS, ALLTOALL, GATHER, SCATTER, SCAN, ON_DEVICE,
    ONE_RANK, INTERCOMMUNICATOR, OTHER_JOB, NO_PROGRESS, NO_PRIVATE_COPY, NEEDS_OWN_REQUEST,
    TOO_MANY_GROUPS, JOIN_FAILED, NO_SWITCHES, NOT_IN_SWITCHES, FASTER_ON_HOSTS,
    REASON_COUNT
} reason;

/* For rank 0 of the call's communicator, so that the job counts each call once. Any thread may call it. */
void reasons_count(epic_kind kind, epic_type type, uint64_t bytes, reason why);

/* Collective on MPI_COMM_WORLD. Returns true on rank 0 if any rank has counted a call, and that then has all the counts. */
bool reasons_gather(void);

/* Adds the counts to the tallies of a group, which takes them to the manager and the log. */
void reasons_report(epic_comm *comm);

#pragma GCC visibility pop

#endif
