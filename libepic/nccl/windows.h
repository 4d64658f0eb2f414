/* Carries out a CollNet request as calls of the library. */
#ifndef EPIC_NCCL_WINDOWS_H
#define EPIC_NCCL_WINDOWS_H

#include "requests.h"

typedef struct collnet_comm {
    nccl_queue queue;
    uint32_t rank, ranks;
} collnet_comm;

/* Bytes of a window, counted from its start. */
typedef struct window_share {
    size_t offset, size;
} window_share;

window_share window_share_of(const nccl_request *request, uint32_t rank);

/* The duty of its queue. */
bool window_run(nccl_queue *queue, nccl_request *request);

#endif
