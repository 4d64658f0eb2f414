/* LD_PRELOAD this into an MPI program. It takes the collectives on MPI_COMM_WORLD that switches can do, and passes
 * everything else on to MPI. Every rank must come to the same decision, so that rests only on what MPI requires to
 * be the same on all of them. */
#include <limits.h>
#include <mpi.h>
#include <stdlib.h>
#include <string.h>

#include "call.h"
#include "world.h"

/* `count` items of a datatype. */
typedef struct mpi_buffer {
    void *start;
    int count;
    MPI_Datatype datatype;
} mpi_buffer;

static bool is_connected(MPI_Comm comm) { return comm == MPI_COMM_WORLD && world_connect(); }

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

static bool plan_reduction(epic_call *call, epic_kind kind, int count, MPI_Datatype datatype, MPI_Op op, int root)
{
    uint64_t parts = kind == EPIC_REDUCE_SCATTER ? (uint64_t)world_size : 1;
    *call = (epic_call){.kind = kind, .root = (uint32_t)root, .algorithm = EPIC_AUTO, .count = (uint64_t)count * parts};
    return count >= 0 && find_type(datatype, &call->type) && find_op(op, &call->op) && world_takes(call);
}

/* In bytes. It is negative if the buffer is invalid, or too long to pack. */
static int size_of(mpi_buffer buffer)
{
    MPI_Count each;
    int size;
    if (buffer.count < 0 || buffer.datatype == MPI_DATATYPE_NULL || PMPI_Type_size_x(buffer.datatype, &each))
        return -1;
    return __builtin_mul_overflow(buffer.count, each, &size) ? -1 : size;
}

/* Ranks may describe the same bytes by different datatypes, so copies go by size alone. */
static bool plan_copy(epic_call *call, epic_kind kind, mpi_buffer part, int root)
{
    int size = size_of(part);
    *call = (epic_call){.kind = kind, .type = EPIC_UINT8, .root = (uint32_t)root, .algorithm = EPIC_AUTO, .count = (uint64_t)size};
    return size > 0 && size <= INT_MAX / (kind == EPIC_ALLGATHER ? world_size : 1) && world_takes(call);
}

/* Whether packing would change nothing. A derived type can reorder its bytes, and a predefined pair can have a gap. */
static bool is_packed(mpi_buffer buffer)
{
    int integers, addresses, datatypes, combiner, size;
    MPI_Aint lower, extent;
    return !PMPI_Type_get_envelope(buffer.datatype, &integers, &addresses, &datatypes, &combiner) &&
           combiner == MPI_COMBINER_NAMED && !PMPI_Type_size(buffer.datatype, &size) &&
           !PMPI_Type_get_extent(buffer.datatype, &lower, &extent) && extent == size;
}

/* Packs this rank's part, if it gives one, and unpacks the whole. */
static int run_copy(const epic_call *call, mpi_buffer input, mpi_buffer output)
{
    if (is_packed(input) && is_packed(output))
        return world_run(call, input.start, output.start);
    bool gathers = call->kind == EPIC_ALLGATHER, gives = gathers || call->root == (uint32_t)world_rank;
    int part = (int)call->count, whole = size_of(output), position = 0, error;
    char *bytes = malloc((size_t)whole);
    if (!bytes)
        return world_fail(MPI_ERR_NO_MEM, "out of memory");
    char *own = bytes + (gathers ? part * world_rank : 0);
    if (gives && (error = PMPI_Pack(input.start, input.count, input.datatype, own, part, &position, MPI_COMM_WORLD)))
        error = world_fail(error, "MPI cannot pack the buffer");
    else if (!(error = world_run(call, own, bytes)) && (gathers || !gives))
        error = PMPI_Unpack(bytes, whole, &(int){0}, output.start, output.count, output.datatype, MPI_COMM_WORLD);
    free(bytes);
    return error;
}

/* An output may not be MPI_IN_PLACE. Such a call goes to MPI, which has the error for it. */

int MPI_Allreduce(const void *input, void *output, int count, MPI_Datatype datatype, MPI_Op op, MPI_Comm comm)
{
    epic_call call;
    if (!is_connected(comm) || output == MPI_IN_PLACE || !plan_reduction(&call, EPIC_ALLREDUCE, count, datatype, op, 0))
        return PMPI_Allreduce(input, output, count, datatype, op, comm);
    return world_run(&call, input == MPI_IN_PLACE ? output : input, output);
}

/* Only the root's output means anything, and only its input may be MPI_IN_PLACE. */
int MPI_Reduce(const void *input, void *output, int count, MPI_Datatype datatype, MPI_Op op, int root, MPI_Comm comm)
{
    epic_call call;
    if (!is_connected(comm) || (world_rank == root ? output : input) == MPI_IN_PLACE ||
        !plan_reduction(&call, EPIC_REDUCE, count, datatype, op, root))
        return PMPI_Reduce(input, output, count, datatype, op, root, comm);
    return world_run(&call, input == MPI_IN_PLACE ? output : input, world_rank == root ? output : NULL);
}

int MPI_Reduce_scatter_block(const void *input, void *output, int count, MPI_Datatype datatype, MPI_Op op, MPI_Comm comm)
{
    epic_call call;
    if (!is_connected(comm) || output == MPI_IN_PLACE || !plan_reduction(&call, EPIC_REDUCE_SCATTER, count, datatype, op, 0))
        return PMPI_Reduce_scatter_block(input, output, count, datatype, op, comm);
    if (input != MPI_IN_PLACE || !count)
        return world_run(&call, input, output);
    /* In place, MPI puts the result at the start, and we at the rank's own part. */
    size_t size = (size_t)count << epic_size_log(call.type);
    char *own = (char *)output + (size_t)world_rank * size;
    int error = world_run(&call, output, own);
    if (!error)
        memmove(output, own, size);
    return error;
}

int MPI_Bcast(void *start, int count, MPI_Datatype datatype, int root, MPI_Comm comm)
{
    epic_call call;
    mpi_buffer buffer = {start, count, datatype};
    if (!is_connected(comm) || start == MPI_IN_PLACE || !plan_copy(&call, EPIC_BROADCAST, buffer, root))
        return PMPI_Bcast(start, count, datatype, root, comm);
    return run_copy(&call, buffer, buffer);
}

int MPI_Allgather(const void *input, int input_count, MPI_Datatype input_type, void *output, int count,
                  MPI_Datatype datatype, MPI_Comm comm)
{
    epic_call call;
    mpi_buffer part = {output, count, datatype};
    if (!is_connected(comm) || output == MPI_IN_PLACE || !plan_copy(&call, EPIC_ALLGATHER, part, 0))
        return PMPI_Allgather(input, input_count, input_type, output, count, datatype, comm);
    if (input == MPI_IN_PLACE) {
        MPI_Aint lower, extent;
        PMPI_Type_get_extent(datatype, &lower, &extent);
        part.start = (void *)((uintptr_t)output + (uintptr_t)(extent * count * world_rank)); /* From MPI_BOTTOM too. */
    } else {
        part = (mpi_buffer){(void *)input, input_count, input_type};
    }
    if (size_of(part) != (int)call.count)
        return world_fail(MPI_ERR_TRUNCATE, "MPI_Allgather sends another number of bytes than it receives from each rank");
    return run_copy(&call, part, (mpi_buffer){output, count * world_size, datatype});
}

int MPI_Barrier(MPI_Comm comm)
{
    epic_call call = {.kind = EPIC_BARRIER, .algorithm = EPIC_AUTO};
    return is_connected(comm) && world_takes(&call) ? world_run(&call, NULL, NULL) : PMPI_Barrier(comm);
}

int MPI_Finalize(void)
{
    world_close();
    return PMPI_Finalize();
}
