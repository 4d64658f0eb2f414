/* The CollNet plugin: collectives among one process of each node, as a group of the manager's. */
#ifndef EPIC_NCCL_COLLNET_H
#define EPIC_NCCL_COLLNET_H

#include "nccl_abi.h"

nccl_listen_v8 collnet_listen;

/* The one call that waits for other ranks. NCCL makes it once, and takes a null comm for a failure. */
nccl_result collnet_connect(void *handles[], int ranks, int rank, void *listener, void **comm);

nccl_result collnet_reduce_support(nccl_type type, nccl_op op, int *is_supported);
nccl_result collnet_iallreduce(void *comm, void *input, void *output, size_t count, nccl_type type, nccl_op op,
                               void *input_region, void *output_region, void **request);

/* The ranks' shares, of `bytes_per_rank` each, lie end to end, and a request covers a window of that. The parts together
 * hold the window. The other buffer holds only as much of this rank's share as lies in the window, which may be nothing. */
nccl_result collnet_iallgather(void *comm, void *input, int part_count, nccl_part *parts, size_t bytes_per_rank,
                               size_t window_offset, size_t window_bytes, void *input_region, void **request);
nccl_result collnet_ireducescatter(void *comm, int part_count, nccl_part *parts, void *output, size_t bytes_per_rank,
                                   size_t window_offset, size_t window_bytes, nccl_type type, nccl_op op, void *output_region,
                                   void **request);

nccl_result collnet_iflush(void *comm, void *data, int size, void *region, void **request);

#endif
