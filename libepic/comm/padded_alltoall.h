/* An alltoall of uneven parts, where only equal ones can be sent: each is padded to the longest in the group. */
#ifndef EPIC_PADDED_ALLTOALL_H
#define EPIC_PADDED_ALLTOALL_H

#include "network.h"

typedef epic_status call_runner(void *context, const epic_call *call, const void *input, void *output);

/* `error` says why it failed, unless one of the runner's calls did. */
epic_status padded_alltoall(const epic_task *task, uint32_t rank, uint32_t ranks, call_runner *run, void *context,
                            char error[NETWORK_ERROR_SIZE]);

#endif
