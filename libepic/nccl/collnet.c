#include "collnet.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "call.h"
#include "device.h"
#include "windows.h"

#define HANDLE_MAGIC 0x316c6f6363697065u /* "epiccol1" */
#define TYPICAL_COUNT 65536

typedef struct collnet_handle {
    uint64_t magic, number; /* The first handle's number names the group. */
} collnet_handle;

_Static_assert(sizeof(collnet_handle) <= NCCL_HANDLE_SIZE, "NCCL carries no more of a handle");

/* Without the 8-bit floats, whose sums NCCL saturates. NCCL itself turns an average into a sum. */
static const epic_type types[] = {
    [NCCL_INT8] = EPIC_INT8,       [NCCL_UINT8] = EPIC_UINT8,     [NCCL_INT32] = EPIC_INT32,     [NCCL_UINT32] = EPIC_UINT32,
    [NCCL_INT64] = EPIC_INT64,     [NCCL_UINT64] = EPIC_UINT64,   [NCCL_FLOAT16] = EPIC_FLOAT16, [NCCL_FLOAT32] = EPIC_FLOAT32,
    [NCCL_FLOAT64] = EPIC_FLOAT64, [NCCL_BFLOAT16] = EPIC_BFLOAT16,
};
static const epic_op ops[] = {[NCCL_SUM] = EPIC_SUM, [NCCL_PROD] = EPIC_PROD, [NCCL_MAX] = EPIC_MAX, [NCCL_MIN] = EPIC_MIN};

static const nccl_duties duties = {.name = "CollNet", .run = window_run};

/* The listener holds nothing, since NCCL does not close it if connecting fails. */
nccl_result collnet_listen(int device, void *handle, void **listener)
{
    nccl_result result = device_check(device);
    if (result)
        return result;
    collnet_handle own = {HANDLE_MAGIC, unique_number()};
    if (!own.number)
        return REFUSE(NCCL_SYSTEM_ERROR, "cannot get a random number: %s", strerror(errno));
    memcpy(handle, &own, sizeof own);
    *listener = &the_device;
    return NCCL_SUCCESS;
}

static collnet_handle handle_at(const void *bytes)
{
    collnet_handle handle;
    memcpy(&handle, bytes, sizeof handle);
    return handle;
}

/* NCCL does not tell other nodes that one has failed to connect. The barrier makes them fail too. */
static bool join(collnet_comm *self, uint64_t number)
{
    nccl_queue *queue = &self->queue;
    return device_join(number, self->rank, self->ranks, &queue->comm, &queue->fault) &&
           fault_check(&queue->fault, epic_barrier(queue->comm), queue->comm);
}

nccl_result collnet_connect(void *handles[], int ranks, int rank, void *listener, void **comm)
{
    (void)listener;
    *comm = NULL;
    if (rank < 0 || rank >= ranks)
        return REFUSE(NCCL_INVALID_ARGUMENT, "a CollNet of %d ranks has no rank %d", ranks, rank);
    for (int each = 0; each < ranks; each++)
        if (handle_at(handles[each]).magic != HANDLE_MAGIC)
            return REFUSE(NCCL_INVALID_USAGE, "rank %d of the CollNet does not use this plugin, or uses another release of it", each);
    collnet_comm *self = calloc(1, sizeof *self);
    if (!self)
        return REFUSE(NCCL_SYSTEM_ERROR, "out of memory");
    self->rank = (uint32_t)rank;
    self->ranks = (uint32_t)ranks;
    self->queue.peer_socket = -1;
    uint64_t number = handle_at(handles[0]).number;
    if (!join(self, number)) {
        nccl_result result = REFUSE(self->queue.fault.result, "rank %d of %d cannot join the CollNet: %s", rank, ranks, self->queue.fault.reason);
        epic_close(self->queue.comm);
        free(self);
        return result;
    }
    LOG_INFO("rank %d of %d has joined the group nccl.%016" PRIx64, rank, ranks, number);
    epic_call typical = {.kind = EPIC_ALLREDUCE, .type = EPIC_FLOAT32, .algorithm = EPIC_AUTO, .count = TYPICAL_COUNT};
    if (!rank) /* Another may share a NIC, and then does not know. */
        LOG_INFO("in the group nccl.%016" PRIx64 ", sums of float32[%d] run %s", number, TYPICAL_COUNT,
                 epic_uses_switches(epic_algorithm_for(self->queue.comm, &typical)) ? "in the switches" : "on the hosts");
    nccl_result result = queue_start(&self->queue, &duties);
    *comm = result ? NULL : self;
    return result;
}

static bool can_reduce(nccl_type type, nccl_op op) { return type < sizeof types / sizeof *types && op < sizeof ops / sizeof *ops; }

nccl_result collnet_reduce_support(nccl_type type, nccl_op op, int *is_supported)
{
    *is_supported = can_reduce(type, op);
    return NCCL_SUCCESS;
}

static nccl_result describe_call(epic_kind kind, nccl_type type, nccl_op op, epic_call *call)
{
    if (!can_reduce(type, op))
        return REFUSE(NCCL_INVALID_ARGUMENT, "NCCL's operator %d on its type %d is not supported", op, type);
    *call = (epic_call){.kind = kind, .type = types[type], .op = ops[op], .algorithm = EPIC_AUTO};
    return NCCL_SUCCESS;
}

/* NCCL pads an allreduce to whole chunks with whatever earlier calls left in its staging buffer. In fixed point that would
 * share a scale with the last real elements, and could take most of their bits. So inputs in that buffer are set to zero
 * once they are spent. It is known by being registered once for each direction, with the inputs in its first half. */
static nccl_buffer if_staged(nccl_buffer input, const void *output, const nccl_buffer *input_region, const nccl_buffer *output_region)
{
    bool is_shared = input_region && output_region && input_region != output_region &&
                     input_region->start == output_region->start && input_region->size == output_region->size;
    if (!is_shared)
        return (nccl_buffer){0};
    uintptr_t start = (uintptr_t)input_region->start, middle = start + input_region->size / 2;
    bool is_staged = (uintptr_t)input.start >= start && (uintptr_t)input.start + input.size <= middle && (uintptr_t)output >= middle;
    return is_staged ? input : (nccl_buffer){0};
}

nccl_result collnet_iallreduce(void *comm, void *input, void *output, size_t count, nccl_type type, nccl_op op,
                               void *input_region, void *output_region, void **posted)
{
    *posted = NULL;
    nccl_request request = {.part_count = 1};
    nccl_result result = describe_call(EPIC_ALLREDUCE, type, op, &request.call);
    if (result)
        return result;
    if (count > MAX_REQUEST_BYTES >> epic_size_log(request.call.type))
        return REFUSE(NCCL_INVALID_ARGUMENT, "an allreduce of %zu elements is longer than %zu bytes", count, MAX_REQUEST_BYTES);
    request.call.count = count;
    request.size = count << epic_size_log(request.call.type);
    request.own = (nccl_buffer){input, request.size};
    request.parts[0] = (nccl_buffer){output, request.size};
    request.spent = if_staged(request.own, output, input_region, output_region);
    return queue_post(comm, &request, posted);
}

/* Null if the window makes sense. */
static const char *window_fault(const collnet_comm *self, const nccl_request *request, const nccl_part *parts)
{
    size_t all, in_parts = 0;
    if (request->size > MAX_REQUEST_BYTES)
        return "is too long";
    if (__builtin_mul_overflow(request->bytes_per_rank, self->ranks, &all) || request->window_offset > all ||
        request->size > all - request->window_offset)
        return "ends beyond the last rank's share";
    if ((request->bytes_per_rank | request->window_offset | request->size) % (1u << epic_size_log(request->call.type)))
        return "cuts through an element";
    if (request->part_count < 1 || request->part_count > MAX_PARTS)
        return "has too few parts or too many";
    for (int part = 0; part < request->part_count; part++) {
        if (parts[part].size > request->size || (parts[part].size && !parts[part].address))
            return "has a part that is null or too long";
        in_parts += parts[part].size;
    }
    return in_parts == request->size ? NULL : "is not as long as its parts";
}

static nccl_result post_window(collnet_comm *self, nccl_request *request, const nccl_part *parts, void *own_region, void **posted)
{
    const char *fault = window_fault(self, request, parts);
    if (fault)
        return REFUSE(NCCL_INVALID_ARGUMENT, "the window of %zu bytes at %zu, over %" PRIu32 " shares of %zu, %s", request->size,
                      request->window_offset, self->ranks, request->bytes_per_rank, fault);
    for (int part = 0; part < request->part_count; part++)
        request->parts[part] = (nccl_buffer){parts[part].address, parts[part].size};
    request->own.size = window_share_of(request, self->rank).size;
    if (request->call.kind == EPIC_ALLGATHER)
        request->spent = if_staged(request->own, parts[0].address, own_region, parts[0].mhandle);
    else
        request->spent = if_staged(request->parts[0], request->own.start, parts[0].mhandle, own_region);
    return queue_post(&self->queue, request, posted);
}

nccl_result collnet_iallgather(void *comm, void *input, int part_count, nccl_part *parts, size_t bytes_per_rank,
                               size_t window_offset, size_t window_bytes, void *input_region, void **posted)
{
    *posted = NULL;
    nccl_request request = {.own.start = input, .part_count = part_count, .bytes_per_rank = bytes_per_rank,
                            .window_offset = window_offset, .size = window_bytes,
                            .call = {.kind = EPIC_ALLGATHER, .type = EPIC_UINT8, .algorithm = EPIC_AUTO}};
    return post_window(comm, &request, parts, input_region, posted);
}

nccl_result collnet_ireducescatter(void *comm, int part_count, nccl_part *parts, void *output, size_t bytes_per_rank,
                                   size_t window_offset, size_t window_bytes, nccl_type type, nccl_op op, void *output_region,
                                   void **posted)
{
    *posted = NULL;
    nccl_request request = {.own.start = output, .part_count = part_count, .bytes_per_rank = bytes_per_rank,
                            .window_offset = window_offset, .size = window_bytes};
    nccl_result result = describe_call(EPIC_REDUCE_SCATTER, type, op, &request.call);
    return result ? result : post_window(comm, &request, parts, output_region, posted);
}

/* Host memory needs no flush, and NCCL takes a null request as finished. */
nccl_result collnet_iflush(void *comm, void *data, int size, void *region, void **posted)
{
    (void)comm, (void)data, (void)size, (void)region;
    *posted = NULL;
    return NCCL_SUCCESS;
}
