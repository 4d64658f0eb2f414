/* What a communicator needs from whatever carries its packets: the software transport, or a NIC through verbs. */
#ifndef EPIC_NETWORK_H
#define EPIC_NETWORK_H

#include "rank.h"

#define NETWORK_ERROR_SIZE 512

typedef struct epic_network epic_network;

struct epic_network {
    epic_rank *rank;
    epic_counters counters;
    uint64_t retransmit_ns; /* The longest that a resend may take to come. */
    int readable;           /* A descriptor to sleep on after `exchange` has returned false. */
    /* Lets the rank progress, without blocking. Returns whether more is waiting. */
    bool (*exchange)(epic_network *self);
    /* When `exchange` next has work even if nothing arrives. Ask just before each sleep on `readable`. */
    uint64_t (*deadline)(epic_network *self);
    /* Whether everything sent has been acknowledged. */
    bool (*is_quiet)(epic_network *self);
    void (*close)(epic_network *self);
};

/* Returns null, and says why in `error`. The options have their defaults filled in. */
typedef epic_network *network_opener(void *context, const epic_group *group, uint32_t rank, const epic_options *options,
                                     char error[NETWORK_ERROR_SIZE]);

network_opener soft_network_open;

/* epic_open(), on any network. */
epic_status comm_open(network_opener *open, void *context, const epic_group *group, uint32_t rank,
                      const epic_options *options, epic_comm **comm, const epic_sizes *sizes);

/* Those of the first release's structs. They never change. */
extern const epic_sizes first_sizes;

/* epic_start() and epic_wait() in one, for Python, to which each call into C and each pointer is costly. */
epic_status comm_run(epic_comm *comm, const epic_call *call, uintptr_t input, uintptr_t output, uint64_t nanoseconds);

/* A communicator that only says why it could not be opened. */
epic_status comm_refuse(epic_status status, const char *reason, epic_comm **comm);

/* Whoever holds the communicator's place in its group. */
typedef struct comm_keeper {
    void (*before_close)(void *context), (*after_close)(void *context); /* First and last of all in epic_close(). */
    void *context;
} comm_keeper;

void comm_set_keeper(epic_comm *comm, comm_keeper keeper);

/* What the group's rules say, whether or not the switches have failed. */
epic_algorithm comm_planned_algorithm(const epic_comm *comm, const epic_call *call);

uint32_t comm_ranks(const epic_comm *comm);

void counters_add(epic_counters *total, const epic_counters *more);

#endif
