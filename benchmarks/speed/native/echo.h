/* One rank whose frames come back to it. On a tree that is what a translated switch does if the other ranks give zeros.
 * On a ring, what it sends to the next rank arrives as if from the one before. */
#ifndef BENCHMARK_ECHO_H
#define BENCHMARK_ECHO_H

#include "epic.h"

/* The rank's own, without the echoing. Messages and their payloads count in both directions, and ACKs not at all. */
typedef struct echo_work {
    uint64_t cpu_ns, messages, bytes;
} echo_work;

/* Makes the call in place. Returns all zeros if it failed. */
echo_work echo_call(const epic_group *group, const epic_call *call, void *data);

#endif
