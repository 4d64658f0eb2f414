/* Calls that all ranks make in one order, and the group that runs them. A communicator has a route for its blocking calls
 * and another for its nonblocking ones. A route has one call at a time. */
#ifndef EPIC_ROUTE_H
#define EPIC_ROUTE_H

#include "claim.h"
#include "staging.h"

#pragma GCC visibility push(hidden)

typedef struct route {
    const members *members;
    bool shares;   /* With all other routes of these members that do. */
    ballot ballot; /* Its communicator also has the calls that the route leaves to MPI. */
    claim claim;
    group *group;
    uint32_t tag;    /* Tells its calls from those of the others that share the group. */
    reason denial;   /* Why it has no group. */
    uint64_t denied; /* The calls that have found none. */
} route;

typedef struct operation {
    mpi_call call;
    epic_call plan;
    uint64_t bytes;
    enum { OPERATION_NEW, OPERATION_LOCATING, OPERATION_CLAIMING, OPERATION_RUNNING, OPERATION_OVER } stage;
    uint64_t is_on_device;
    staging staging;
    reason left; /* If this is set in the end, on any rank, then on all; and the caller passes the call to MPI. */
    int error;   /* MPI's code. The reason has been printed. */
} operation;

/* Waits for a running call for up to so long. Returns whether the operation is over. */
bool route_advance(route *self, operation *operation, uint64_t nanoseconds);

/* Counts a call that is left to MPI. */
void operation_count(const operation *self);

#pragma GCC visibility pop

#endif
