/* How a communicator's ranks come by a group. Their rank 0 proposes one that they have had before, and if any rank
 * cannot take that, they join a new one. They all end with the same group, or with the same reason for having none. */
#ifndef EPIC_CLAIM_H
#define EPIC_CLAIM_H

#include "ballot.h"
#include "groups.h"

#pragma GCC visibility push(hidden)

typedef struct claim {
    const members *members;
    bool shares, may_evict;
    enum { CLAIM_NEW, CLAIM_PROPOSING, CLAIM_ANSWERING, CLAIM_JOINING, CLAIM_JUDGING, CLAIM_LEAVING, CLAIM_OVER } stage;
    struct {
        uint64_t old_id, new_id;
    } proposal;
    uint64_t objections;
    group *slot;  /* For a new group. */
    group *group; /* In the end, the caller is its user. */
    reason denial;
} claim;

/* Goes as far as it can without waiting for anything but a ballot that blocks. Returns whether it is over. */
bool claim_advance(claim *self, ballot *ballot);

#pragma GCC visibility pop

#endif
