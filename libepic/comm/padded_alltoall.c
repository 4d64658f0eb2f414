#include "padded_alltoall.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "bytes.h"
#include "call.h"

/* What one rank tells another before the data. */
typedef struct notice {
    uint64_t count, longest;
} notice;

static epic_call alltoall_of(epic_type type, uint64_t count)
{
    return (epic_call){.kind = EPIC_ALLTOALL, .type = type, .algorithm = EPIC_AUTO, .count = count};
}

static epic_status move_parts(const epic_task *task, uint32_t ranks, uint64_t longest, call_runner *run, void *context)
{
    unsigned size_log = epic_size_log(task->call.type);
    uint64_t part = longest << size_log, *room = calloc(2 * (size_t)ranks, part + 1);
    if (!room)
        return EPIC_ERROR_SYSTEM;
    uint8_t *sent = (uint8_t *)room, *received = sent + ranks * part;
    for (uint64_t peer = 0, at = 0; peer < ranks; at += task->call.input_counts[peer++] << size_log)
        if (task->call.input_counts[peer])
            memcpy(sent + peer * part, task->input + at, task->call.input_counts[peer] << size_log);
    epic_call call = alltoall_of(task->call.type, ranks * longest);
    epic_status status = run(context, &call, sent, received);
    for (uint64_t peer = 0, at = 0; !status && peer < ranks; at += task->call.output_counts[peer++] << size_log)
        if (task->call.output_counts[peer])
            memcpy(task->output + at, received + peer * part, task->call.output_counts[peer] << size_log);
    free(room);
    return status;
}

epic_status padded_alltoall(const epic_task *task, uint32_t rank, uint32_t ranks, call_runner *run, void *context,
                            char error[NETWORK_ERROR_SIZE])
{
    snprintf(error, NETWORK_ERROR_SIZE, "out of memory");
    notice *told = calloc(2 * (size_t)ranks, sizeof *told);
    if (!told)
        return EPIC_ERROR_SYSTEM;
    notice *heard = told + ranks;
    uint64_t longest = 0;
    for (uint32_t peer = 0; peer < ranks; peer++)
        longest = larger(longest, task->call.input_counts[peer]);
    for (uint32_t peer = 0; peer < ranks; peer++)
        told[peer] = (notice){task->call.input_counts[peer], longest};
    epic_call call = alltoall_of(EPIC_UINT8, ranks * sizeof *told);
    epic_status status = run(context, &call, told, heard);
    for (uint32_t peer = 0; !status && peer < ranks; peer++) {
        longest = larger(longest, heard[peer].longest);
        if (heard[peer].count != task->call.output_counts[peer]) {
            snprintf(error, NETWORK_ERROR_SIZE, "ranks disagree: rank %" PRIu32 " sends %" PRIu64 " elements to rank %" PRIu32
                     ", which expects %" PRIu64, peer, heard[peer].count, rank, task->call.output_counts[peer]);
            status = EPIC_ERROR_MISMATCH;
        }
    }
    free(told);
    return status ? status : move_parts(task, ranks, longest, run, context);
}
