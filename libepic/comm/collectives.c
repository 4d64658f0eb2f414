/* The six collectives in NCCL's shape. */
#include "network.h"

int epic_version(void) { return EPIC_API_VERSION; }

const char *epic_status_name(epic_status status)
{
    static const char *const names[] = {"ok", "bad argument", "system error", "timeout", "ranks disagree",
                                        "transport error", "aborted", "pending"};
    return (unsigned)status <= EPIC_PENDING ? names[status] : "unknown status";
}

static epic_status run(epic_kind kind, const void *input, void *output, uint64_t count, epic_type type, epic_op op,
                       uint32_t root, epic_comm *comm)
{
    epic_call call = {.kind = kind, .type = type, .op = op, .root = root, .algorithm = EPIC_AUTO, .count = count};
    return epic_execute(comm, &call, input, output);
}

epic_status epic_allreduce(const void *input, void *output, size_t count, epic_type type, epic_op op, epic_comm *comm)
{
    return run(EPIC_ALLREDUCE, input, output, count, type, op, 0, comm);
}

epic_status epic_reduce(const void *input, void *output, size_t count, epic_type type, epic_op op, uint32_t root,
                        epic_comm *comm)
{
    return run(EPIC_REDUCE, input, output, count, type, op, root, comm);
}

epic_status epic_broadcast(const void *input, void *output, size_t count, epic_type type, uint32_t root, epic_comm *comm)
{
    return run(EPIC_BROADCAST, input, output, count, type, EPIC_SUM, root, comm);
}

epic_status epic_reduce_scatter(const void *input, void *output, size_t output_count, epic_type type, epic_op op,
                                epic_comm *comm)
{
    uint64_t count;
    if (__builtin_mul_overflow(output_count, comm_ranks(comm), &count))
        count = UINT64_MAX;
    return run(EPIC_REDUCE_SCATTER, input, output, count, type, op, 0, comm);
}

epic_status epic_allgather(const void *input, void *output, size_t input_count, epic_type type, epic_comm *comm)
{
    return run(EPIC_ALLGATHER, input, output, input_count, type, EPIC_SUM, 0, comm);
}

epic_status epic_barrier(epic_comm *comm) { return run(EPIC_BARRIER, NULL, NULL, 0, EPIC_UINT8, EPIC_SUM, 0, comm); }
