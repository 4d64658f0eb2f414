/* What a manager's client does to a communicator, from a thread of its own, until the communicator is closed. */
#ifndef EPIC_MANAGED_H
#define EPIC_MANAGED_H

#include "network.h"

typedef struct comm_report {
    uint64_t generation; /* How often it has changed to a successor. */
    uint64_t failed;     /* One more than the latest generation that gave up its switches, or 0. */
    uint64_t retransmissions;
} comm_report;

/* It changes while it is read, field by field, and lives as long as the communicator. */
const comm_report *comm_report_of(const epic_comm *comm);

/* The communicators that carry its calls: itself, or the stripes that its rank drives. Null past the last. */
epic_comm *comm_part(epic_comm *comm, uint32_t index);

/* Opens a successor of a part, as handover.h describes. Returns false, and says why in `error`. */
bool comm_offer(epic_comm *part, const epic_group *group, bool takes_turns, char error[NETWORK_ERROR_SIZE]);

/* As in reserved_pairs.h, but also in a library without verbs. */
bool comm_reserve_pairs(uint32_t address, uint32_t ranks, uint32_t paths, uint32_t qpns[WIRE_GROUP_QPNS],
                        char error[NETWORK_ERROR_SIZE]);
void comm_release_pairs(uint32_t address, uint32_t first_qpn);

/* For the program's own thread: the generation that its next call will run in. */
uint64_t comm_next_generation(epic_comm *comm);

#endif
