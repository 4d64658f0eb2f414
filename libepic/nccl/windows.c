#include "windows.h"

#include <stdlib.h>

#include "bytes.h"
#include "call.h"

window_share window_share_of(const nccl_request *request, uint32_t rank)
{
    size_t first = larger(rank * request->bytes_per_rank, request->window_offset);
    size_t end = smaller((rank + 1) * request->bytes_per_rank, request->window_offset + request->size);
    return first < end ? (window_share){first - request->window_offset, end - first} : (window_share){0, 0};
}

/* Ranks that name different windows then disagree on the call, even if the lengths happen to match. */
static uint32_t tag_of(const nccl_request *request)
{
    return (uint32_t)((request->window_offset * 0x9E3779B97F4A7C15u + request->bytes_per_rank * 0xC2B2AE3D27D4EB4Fu) >> 44);
}

/* A window over all shares is one call. Any other is a broadcast from each rank that has a share in it, or a reduce to it. */
static bool run_window(collnet_comm *self, const nccl_request *request, uint8_t *window)
{
    epic_call call = request->call;
    bool gathers = call.kind == EPIC_ALLGATHER;
    unsigned size_log = epic_size_log(call.type);
    uint8_t *own = request->own.start;
    call.tag = tag_of(request);
    if (request->size == self->ranks * request->bytes_per_rank) {
        call.count = (gathers ? request->bytes_per_rank : request->size) >> size_log;
        return gathers ? queue_call(&self->queue, &call, own, window) : queue_call(&self->queue, &call, window, own);
    }
    call.kind = gathers ? EPIC_BROADCAST : EPIC_REDUCE;
    for (call.root = 0; call.root < self->ranks; call.root++) {
        window_share share = window_share_of(request, call.root);
        uint8_t *roots = call.root == self->rank ? own : NULL, *everyones = window + share.offset;
        call.count = share.size >> size_log;
        if (call.count && !queue_call(&self->queue, &call, gathers ? roots : everyones, gathers ? everyones : roots))
            return false;
    }
    return true;
}

static void copy_parts(const nccl_request *request, uint8_t *window, bool to_window)
{
    for (const nccl_buffer *part = request->parts; part < request->parts + request->part_count; window += part++->size)
        if (part->size)
            memcpy(to_window ? window : part->start, to_window ? part->start : window, part->size);
}

/* Ranks may cut a window into parts differently, so the calls cannot follow the parts. */
static bool run_window_in_copy(collnet_comm *self, const nccl_request *request)
{
    bool gathers = request->call.kind == EPIC_ALLGATHER;
    uint8_t *window = malloc(request->size);
    if (!window)
        return fault_set(&self->queue.fault, NCCL_SYSTEM_ERROR, "out of memory");
    if (!gathers)
        copy_parts(request, window, true);
    bool is_done = run_window(self, request, window);
    if (!is_done)
        epic_abort(self->queue.comm); /* Or the call would go on in memory that is freed. */
    else if (gathers)
        copy_parts(request, window, false);
    free(window);
    return is_done;
}

static bool run(collnet_comm *self, const nccl_request *request)
{
    if (request->call.kind == EPIC_ALLREDUCE)
        return queue_call(&self->queue, &request->call, request->own.start, request->parts[0].start);
    if (!request->size)
        return true;
    return request->part_count == 1 ? run_window(self, request, request->parts[0].start) : run_window_in_copy(self, request);
}

bool window_run(nccl_queue *queue, nccl_request *request)
{
    if (!run((collnet_comm *)queue, request))
        return false;
    if (request->spent.size)
        memset(request->spent.start, 0, request->spent.size);
    return true;
}
