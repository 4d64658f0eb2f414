#define _GNU_SOURCE
#include "arguments.h"

#include <limits.h>

#include "call.h"
#include "devices.h"
#include "pmpi.h"
#include "world.h"

/* Uneven parts are padded to the longest, if that makes the call no more than so many times or so many bytes. */
#define MAX_PADDING_FACTOR 2
#define ALWAYS_PADDED_BYTES 4096

#define IS_AMONG(datatype, ...) is_among(datatype, (const MPI_Datatype[]){__VA_ARGS__, MPI_DATATYPE_NULL})

static bool is_among(MPI_Datatype datatype, const MPI_Datatype *list)
{
    for (; *list != MPI_DATATYPE_NULL; list++)
        if (*list == datatype)
            return true;
    return false;
}

int64_t buffer_size(mpi_buffer buffer)
{
    MPI_Count each;
    int64_t size;
    if (buffer.count < 0 || !buffer.datatype || buffer.datatype == MPI_DATATYPE_NULL || PMPI_Type_size_x(buffer.datatype, &each))
        return -1;
    return __builtin_mul_overflow(buffer.count, each, &size) ? -1 : size;
}

bool datatype_is_predefined(MPI_Datatype datatype)
{
    int integers, addresses, datatypes, combiner;
    return !PMPI_Type_get_envelope(datatype, &integers, &addresses, &datatypes, &combiner) && combiner == MPI_COMBINER_NAMED;
}

/* An MPI that was built without Fortran may have null for its types, so those come last. */
int datatype_numbers(MPI_Datatype datatype, epic_type *type)
{
    int64_t size = buffer_size((mpi_buffer){.count = 1, .datatype = datatype});
    bool is_complex = IS_AMONG(datatype, MPI_C_FLOAT_COMPLEX, MPI_C_DOUBLE_COMPLEX, MPI_COMPLEX, MPI_DOUBLE_COMPLEX);
    size /= is_complex ? 2 : 1;
    *type = EPIC_UINT8;
    if (size <= 0 || size > 8)
        return 0;
    if (is_complex || IS_AMONG(datatype, MPI_FLOAT, MPI_DOUBLE, MPI_REAL, MPI_DOUBLE_PRECISION, MPI_REAL4, MPI_REAL8))
        *type = size == 4 ? EPIC_FLOAT32 : EPIC_FLOAT64;
    else if (IS_AMONG(datatype, MPI_INT, MPI_LONG, MPI_LONG_LONG, MPI_SHORT, MPI_SIGNED_CHAR, MPI_INT8_T, MPI_INT16_T, MPI_INT32_T,
                      MPI_INT64_T, MPI_INTEGER, MPI_INTEGER1, MPI_INTEGER2, MPI_INTEGER4, MPI_INTEGER8))
        *type = EPIC_INT8 + __builtin_ctz((unsigned)size);
    else if (IS_AMONG(datatype, MPI_UNSIGNED, MPI_UNSIGNED_LONG, MPI_UNSIGNED_LONG_LONG, MPI_UNSIGNED_SHORT, MPI_UNSIGNED_CHAR,
                      MPI_UINT8_T, MPI_UINT16_T, MPI_UINT32_T, MPI_UINT64_T, MPI_BYTE))
        *type = EPIC_UINT8 + __builtin_ctz((unsigned)size);
    else
        return 0;
    return is_complex ? 2 : 1;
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

static bool op_suits(epic_op op, MPI_Datatype datatype, epic_type type, int numbers)
{
    if (numbers == 2)
        return op == EPIC_SUM;
    return op >= EPIC_AND ? !epic_is_float(type) : datatype != MPI_BYTE;
}

static reason plan_reduction(const mpi_call *call, epic_call *plan, uint64_t *bytes)
{
    MPI_Datatype datatype = call->output.datatype;
    int64_t item = buffer_size((mpi_buffer){.count = 1, .datatype = datatype});
    if (item < 0 || call->output.count < 0 || (call->has_counts && !call->counts))
        return INVALID;
    uint64_t parts = epic_scatters(call->kind) ? (uint64_t)call->size : 1;
    uint64_t longest = (uint64_t)call->output.count, total = longest * parts;
    for (int rank = 0; call->has_counts && rank < call->size; rank++) {
        if (call->counts[rank] < 0)
            return INVALID;
        total += (uint64_t)call->counts[rank];
        if ((uint64_t)call->counts[rank] > longest)
            longest = (uint64_t)call->counts[rank];
    }
    *bytes = total * (uint64_t)item;
    int numbers = datatype_numbers(datatype, &plan->type);
    if (!numbers)
        return OTHER_TYPE;
    if (!find_op(call->op, &plan->op) || !op_suits(plan->op, datatype, plan->type, numbers))
        return OTHER_OPERATOR;
    plan->count = longest * parts * (uint64_t)numbers;
    if (longest * parts > MAX_PADDING_FACTOR * total && longest * parts * (uint64_t)item > ALWAYS_PADDED_BYTES)
        return UNEVEN_PARTS;
    return total ? NO_REASON : EMPTY;
}

/* Ranks may describe the same bytes by different datatypes, so copies go by size alone. */
static reason plan_copy(const mpi_call *call, epic_call *plan, uint64_t *bytes)
{
    int64_t part = buffer_size(call->output);
    if (part < 0 || (call->input.start != MPI_IN_PLACE && buffer_size(call->input) < 0))
        return INVALID;
    *bytes = plan->count = (uint64_t)part * (epic_transposes(call->kind) ? (uint64_t)call->size : 1);
    if (epic_transposes(call->kind) && !world.takes_alltoall)
        return ALLTOALL;
    if (part > INT_MAX / (epic_has_root(call->kind) ? 1 : call->size)) /* MPI_Pack() counts in an int. */
        return TOO_LONG;
    return part ? NO_REASON : EMPTY;
}

/* Only the root of a reduce has an output, and only its input may be MPI_IN_PLACE. */
static bool has_output(const mpi_call *call) { return !epic_ends_at_root(call->kind) || call->rank == call->root; }

reason arguments_plan(const mpi_call *call, epic_call *plan, uint64_t *bytes)
{
    *plan = (epic_call){.kind = call->kind, .type = EPIC_UINT8, .root = (uint32_t)call->root, .algorithm = EPIC_AUTO};
    *bytes = 0;
    if (call->root < 0 || call->root >= call->size || (has_output(call) ? call->output : call->input).start == MPI_IN_PLACE)
        return INVALID;
    if (!epic_has_data(call->kind))
        return NO_REASON;
    return epic_reduces(call->kind) ? plan_reduction(call, plan, bytes) : plan_copy(call, plan, bytes);
}

/* A derived datatype's first byte can be anywhere, as with MPI_BOTTOM. */
static bool is_on_device(mpi_buffer buffer)
{
    MPI_Aint lower, extent;
    return buffer.start != MPI_IN_PLACE && !PMPI_Type_get_true_extent(buffer.datatype, &lower, &extent) &&
           devices_hold((uintptr_t)buffer.start + (uintptr_t)lower);
}

bool arguments_are_on_device(const mpi_call *call)
{
    return is_on_device(call->input) || (has_output(call) && is_on_device(call->output));
}

#define PASS(blocking, nonblocking, ...) (request ? NEXT(nonblocking)(__VA_ARGS__, request) : NEXT(blocking)(__VA_ARGS__))

int arguments_pass_to_mpi(const mpi_call *call, MPI_Comm comm, MPI_Request *request)
{
    mpi_buffer in = call->input, out = call->output;
    switch (call->kind) {
    case EPIC_ALLREDUCE:
        return PASS(Allreduce, Iallreduce, in.start, out.start, out.count, out.datatype, call->op, comm);
    case EPIC_REDUCE:
        return PASS(Reduce, Ireduce, in.start, out.start, out.count, out.datatype, call->op, call->root, comm);
    case EPIC_REDUCE_SCATTER:
        if (call->has_counts)
            return PASS(Reduce_scatter, Ireduce_scatter, in.start, out.start, call->counts, out.datatype, call->op, comm);
        return PASS(Reduce_scatter_block, Ireduce_scatter_block, in.start, out.start, out.count, out.datatype, call->op, comm);
    case EPIC_BROADCAST:
        return PASS(Bcast, Ibcast, out.start, out.count, out.datatype, call->root, comm);
    case EPIC_ALLGATHER:
        return PASS(Allgather, Iallgather, in.start, in.count, in.datatype, out.start, out.count, out.datatype, comm);
    case EPIC_ALLTOALL:
        return PASS(Alltoall, Ialltoall, in.start, in.count, in.datatype, out.start, out.count, out.datatype, comm);
    default:
        return PASS(Barrier, Ibarrier, comm);
    }
}
