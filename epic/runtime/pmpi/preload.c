/* LD_PRELOAD this into an MPI program. It takes the collectives on MPI_COMM_WORLD that switches can do, and passes
 * everything else on to MPI. Every rank must come to the same decision, so that rests only on what MPI requires to
 * be the same on all of them. */
#include <limits.h>
#include <mpi.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#include "call.h"

#define PROGRESS_INTERVAL_NS 1000000

static epic_comm *world;
static bool has_tried;
static int rank, ranks;

static bool is_connected(MPI_Comm comm)
{
    if (comm != MPI_COMM_WORLD || has_tried)
        return comm == MPI_COMM_WORLD && world;
    has_tried = true;
    PMPI_Comm_rank(comm, &rank);
    PMPI_Comm_size(comm, &ranks);
    int failed = epic_connect((uint32_t)rank, (uint32_t)ranks, NULL, &world) != EPIC_OK, any_failed;
    if (failed)
        fprintf(stderr, "epic: rank %d leaves all collectives to MPI: %s\n", rank, epic_error(world));
    PMPI_Allreduce(&failed, &any_failed, 1, MPI_INT, MPI_MAX, comm);
    if (any_failed) {
        epic_close(world);
        world = NULL;
    }
    return world;
}

static bool find_type(MPI_Datatype datatype, epic_type *type)
{
    const MPI_Datatype signed_types[] = {MPI_SIGNED_CHAR, MPI_SHORT, MPI_INT, MPI_LONG, MPI_LONG_LONG,
                                         MPI_INT8_T, MPI_INT16_T, MPI_INT32_T, MPI_INT64_T};
    const MPI_Datatype unsigned_types[] = {MPI_UNSIGNED_CHAR, MPI_UNSIGNED_SHORT, MPI_UNSIGNED, MPI_UNSIGNED_LONG,
                                           MPI_UNSIGNED_LONG_LONG, MPI_UINT8_T, MPI_UINT16_T, MPI_UINT32_T, MPI_UINT64_T};
    for (size_t i = 0; i < sizeof signed_types / sizeof *signed_types; i++) {
        int size;
        if ((datatype == signed_types[i] || datatype == unsigned_types[i]) && !PMPI_Type_size(datatype, &size)) {
            *type = (datatype == signed_types[i] ? EPIC_INT8 : EPIC_UINT8) + __builtin_ctz((unsigned)size);
            return true;
        }
    }
    *type = datatype == MPI_FLOAT ? EPIC_FLOAT32 : EPIC_FLOAT64;
    return datatype == MPI_FLOAT || datatype == MPI_DOUBLE;
}

static bool find_op(MPI_Op given, epic_op *op)
{
    const MPI_Op ops[] = {[EPIC_SUM] = MPI_SUM, [EPIC_AVG] = MPI_OP_NULL, [EPIC_MIN] = MPI_MIN, [EPIC_MAX] = MPI_MAX,
                          [EPIC_PROD] = MPI_PROD, [EPIC_AND] = MPI_BAND, [EPIC_OR] = MPI_BOR, [EPIC_XOR] = MPI_BXOR};
    for (*op = EPIC_SUM; *op <= EPIC_XOR; ++*op)
        if (given == ops[*op])
            return given != MPI_OP_NULL;
    return false;
}

/* On the hosts, MPI's own algorithms are as good as ours. */
static bool is_offloaded(const epic_call *call, MPI_Comm comm)
{
    return is_connected(comm) && call->root < (uint32_t)ranks && epic_uses_switches(epic_algorithm_for(world, call));
}

static bool plan_reduction(epic_call *call, epic_kind kind, int64_t count, MPI_Datatype datatype, MPI_Op op, int root, MPI_Comm comm)
{
    *call = (epic_call){.kind = kind, .root = (uint32_t)root, .algorithm = EPIC_AUTO, .count = (uint64_t)count};
    return count >= 0 && find_type(datatype, &call->type) && find_op(op, &call->op) && is_offloaded(call, comm);
}

/* Ranks may describe the same bytes by different datatypes, so copies go by size alone. */
static bool plan_copy(epic_call *call, epic_kind kind, int count, MPI_Datatype datatype, int root, MPI_Comm comm)
{
    int size;
    if (count < 0 || datatype == MPI_DATATYPE_NULL || PMPI_Type_size(datatype, &size) || size < 0)
        return false;
    *call = (epic_call){kind, EPIC_UINT8, EPIC_SUM, (uint32_t)root, EPIC_AUTO, 0, (uint64_t)count * (uint64_t)size};
    return is_offloaded(call, comm) && call->count * (kind == EPIC_ALLGATHER ? (uint64_t)ranks : 1) <= INT_MAX;
}

static int fail(const char *reason)
{
    fprintf(stderr, "epic: rank %d: %s\n", rank, reason);
    PMPI_Comm_call_errhandler(MPI_COMM_WORLD, MPI_ERR_OTHER);
    return MPI_ERR_OTHER;
}

/* MPI is let in now and then, since a peer may be waiting for one of this rank's earlier sends. */
static int run(const epic_call *call, const void *input, void *output)
{
    epic_status status = epic_start(world, call, input, output);
    if (!status)
        for (int flag; (status = epic_wait(world, PROGRESS_INTERVAL_NS)) == EPIC_PENDING;)
            PMPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &flag, MPI_STATUS_IGNORE);
    return status ? fail(epic_error(world)) : MPI_SUCCESS;
}

/* Packs this rank's part, if it gives one, and unpacks the whole. */
static int run_copy(const epic_call *call, const void *input, int input_count, MPI_Datatype input_type, void *output,
                    int output_count, MPI_Datatype output_type)
{
    bool gathers = call->kind == EPIC_ALLGATHER, gives = gathers || call->root == (uint32_t)rank;
    int part = (int)call->count, whole = gathers ? part * ranks : part, position = 0;
    char *bytes = malloc((size_t)whole + 1), *own = bytes + (gathers ? part * rank : 0);
    if (!bytes)
        return fail("out of memory");
    int error = gives ? PMPI_Pack(input, input_count, input_type, own, part, &position, MPI_COMM_WORLD) : MPI_SUCCESS;
    error = error ? error : run(call, own, bytes);
    position = 0;
    if (!error && (gathers || !gives))
        error = PMPI_Unpack(bytes, whole, &position, output, output_count, output_type, MPI_COMM_WORLD);
    free(bytes);
    return error;
}

int MPI_Allreduce(const void *input, void *output, int count, MPI_Datatype datatype, MPI_Op op, MPI_Comm comm)
{
    epic_call call;
    if (!plan_reduction(&call, EPIC_ALLREDUCE, count, datatype, op, 0, comm))
        return PMPI_Allreduce(input, output, count, datatype, op, comm);
    return run(&call, input == MPI_IN_PLACE ? output : input, output);
}

int MPI_Reduce(const void *input, void *output, int count, MPI_Datatype datatype, MPI_Op op, int root, MPI_Comm comm)
{
    epic_call call;
    if (!plan_reduction(&call, EPIC_REDUCE, count, datatype, op, root, comm))
        return PMPI_Reduce(input, output, count, datatype, op, root, comm);
    return run(&call, input == MPI_IN_PLACE ? output : input, output);
}

int MPI_Reduce_scatter_block(const void *input, void *output, int count, MPI_Datatype datatype, MPI_Op op, MPI_Comm comm)
{
    epic_call call;
    if (!is_connected(comm) || !plan_reduction(&call, EPIC_REDUCE_SCATTER, (int64_t)count * ranks, datatype, op, 0, comm))
        return PMPI_Reduce_scatter_block(input, output, count, datatype, op, comm);
    if (input != MPI_IN_PLACE)
        return run(&call, input, output);
    /* In place, MPI puts the result at the start, and we at the rank's own part. */
    size_t size = (size_t)count << epic_size_log(call.type);
    int error = run(&call, output, (char *)output + (size_t)rank * size);
    __builtin_memmove(output, (char *)output + (size_t)rank * size, size);
    return error;
}

int MPI_Bcast(void *buffer, int count, MPI_Datatype datatype, int root, MPI_Comm comm)
{
    epic_call call;
    if (!plan_copy(&call, EPIC_BROADCAST, count, datatype, root, comm))
        return PMPI_Bcast(buffer, count, datatype, root, comm);
    return run_copy(&call, buffer, count, datatype, buffer, count, datatype);
}

int MPI_Allgather(const void *input, int input_count, MPI_Datatype input_type, void *output, int count,
                  MPI_Datatype datatype, MPI_Comm comm)
{
    epic_call call;
    MPI_Aint lower, extent;
    if (!plan_copy(&call, EPIC_ALLGATHER, count, datatype, 0, comm) || !call.count)
        return PMPI_Allgather(input, input_count, input_type, output, count, datatype, comm);
    if (input != MPI_IN_PLACE)
        return run_copy(&call, input, input_count, input_type, output, count * ranks, datatype);
    PMPI_Type_get_extent(datatype, &lower, &extent);
    return run_copy(&call, (char *)output + extent * count * rank, count, datatype, output, count * ranks, datatype);
}

int MPI_Barrier(MPI_Comm comm)
{
    epic_call call = {.kind = EPIC_BARRIER, .algorithm = EPIC_AUTO};
    return is_offloaded(&call, comm) ? run(&call, NULL, NULL) : PMPI_Barrier(comm);
}

int MPI_Finalize(void)
{
    epic_close(world);
    world = NULL;
    has_tried = true;
    return PMPI_Finalize();
}
