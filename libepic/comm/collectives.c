/* The collectives in NCCL's shape. */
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

/* One that overflows is refused as too long. */
static uint64_t whole_count(size_t part_count, const epic_comm *comm)
{
    uint64_t count;
    return __builtin_mul_overflow(part_count, comm_ranks(comm), &count) ? UINT64_MAX : count;
}

epic_status epic_reduce_scatter(const void *input, void *output, size_t output_count, epic_type type, epic_op op,
                                epic_comm *comm)
{
    return run(EPIC_REDUCE_SCATTER, input, output, whole_count(output_count, comm), type, op, 0, comm);
}

epic_status epic_reduce_scatter_with_allgather(const void *input, void *output, size_t output_count, epic_type type, epic_op op,
                                               const void *gather_input, void *gather_output, size_t gather_count,
                                               epic_type gather_type, epic_comm *comm)
{
    epic_call call = {.kind = EPIC_REDUCE_SCATTER, .type = type, .op = op, .algorithm = EPIC_AUTO,
                      .count = whole_count(output_count, comm), .gather_type = gather_type, .gather_count = gather_count,
                      .gather_input = gather_input, .gather_output = gather_output};
    return epic_execute(comm, &call, input, output);
}

epic_status epic_alltoall(const void *input, void *output, size_t part_count, epic_type type, epic_comm *comm)
{
    return run(EPIC_ALLTOALL, input, output, whole_count(part_count, comm), type, EPIC_SUM, 0, comm);
}

epic_status epic_alltoallv(const void *input, const uint64_t *input_counts, void *output, const uint64_t *output_counts,
                           epic_type type, epic_comm *comm)
{
    epic_call call = {.kind = EPIC_ALLTOALL, .type = type, .algorithm = EPIC_AUTO, .input_counts = input_counts,
                      .output_counts = output_counts};
    return epic_execute(comm, &call, input, output);
}

epic_status epic_allgather(const void *input, void *output, size_t input_count, epic_type type, epic_comm *comm)
{
    return run(EPIC_ALLGATHER, input, output, input_count, type, EPIC_SUM, 0, comm);
}

epic_status epic_barrier(epic_comm *comm) { return run(EPIC_BARRIER, NULL, NULL, 0, EPIC_UINT8, EPIC_SUM, 0, comm); }
