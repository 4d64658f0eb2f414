/* A rank on the software transport, in one block of memory. This is what every driver drives. */
#ifndef EPIC_SOFT_HOST_H
#define EPIC_SOFT_HOST_H

#include "rank.h"
#include "softrc.h"

typedef struct soft_host {
    softrc *rc;
    epic_rank *rank;
    size_t size; /* Of the whole block, which starts with this struct. */
} soft_host;

/* Allocates the block; release it with free(). Takes the options as they are, without defaults. */
soft_host *soft_host_create(const epic_group *group, uint32_t rank, const epic_options *options, epic_counters *counters);

void soft_host_receive(soft_host *host, const uint8_t *frame, size_t length, uint64_t now);

/* Runs the timers, then writes the next frame and returns its length; 0 if there is none. */
size_t soft_host_transmit(soft_host *host, uint8_t *frame, uint64_t now);

uint64_t soft_host_deadline(const soft_host *host);

#endif
