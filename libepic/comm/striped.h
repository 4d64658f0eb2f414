/* The communicator of a group whose ranks share servers, or that has several stripes. It has an ordinary communicator
 * for each stripe that its rank drives. The functions are those of epic.h. */
#ifndef EPIC_STRIPED_H
#define EPIC_STRIPED_H

#include "network.h"

typedef struct striped_comm striped_comm;

/* The group, in this library's layout, must outlive it. The options have their defaults filled in. On failure `error`
 * says why. */
epic_status striped_open(const epic_group *group, uint32_t rank, const epic_options *options, striped_comm **opened,
                         char error[NETWORK_ERROR_SIZE]);
void striped_close(striped_comm *self);

/* That of the index-th stripe that this rank drives, or null. */
epic_comm *striped_part(striped_comm *self, uint32_t index);

epic_status striped_start(striped_comm *self, const epic_call *call, const void *input, void *output);
epic_status striped_wait(striped_comm *self, uint64_t nanoseconds);
void striped_abort(striped_comm *self);

/* The first stripe that this rank drives, or null, and the call with which that would begin. */
epic_comm *striped_first_call(striped_comm *self, const epic_call *requested, epic_call *first);

/* That of the first stripe that this rank drives, or else EPIC_RING. */
epic_algorithm striped_algorithm_for(striped_comm *self, const epic_call *call);
void striped_set_timeout(striped_comm *self, uint64_t nanoseconds);
const char *striped_error(const striped_comm *self);
void striped_read_counters(striped_comm *self, epic_counters *counters);

#endif
