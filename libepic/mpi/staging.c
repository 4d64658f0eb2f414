#include "staging.h"

#include <stdlib.h>
#include <string.h>

#include "call.h"

static int fail(staging *self, int code, const char *fault)
{
    self->fault = fault;
    return code;
}

static int make_copy(staging *self, size_t size)
{
    return (self->copy = malloc(size)) ? MPI_SUCCESS : fail(self, MPI_ERR_NO_MEM, "out of memory");
}

/* In bytes, without padding. */
static size_t part_of(const mpi_call *call, int rank)
{
    return (size_t)buffer_size((mpi_buffer){.count = call->has_counts ? call->counts[rank] : call->output.count,
                                            .datatype = call->output.datatype});
}

/* In place, MPI puts the result at the start and leaves the rest alone, whereas the library would write the rank's part. */
static int begin_reduce_scatter(staging *self, const mpi_call *call, const epic_call *plan)
{
    size_t longest = plan->count / (size_t)call->size << epic_size_log(plan->type);
    bool is_even = true;
    for (int rank = 0; call->has_counts && rank < call->size; rank++)
        is_even &= call->counts[rank] == call->counts[0];
    if (is_even && self->input != self->output)
        return MPI_SUCCESS;
    if (!self->input || (!self->output && part_of(call, call->rank)))
        return fail(self, MPI_ERR_BUFFER, "a buffer is null");
    int error = make_copy(self, is_even ? longest : longest * (size_t)call->size);
    if (error)
        return error;
    self->is_in_copy = true;
    self->output = self->copy;
    if (is_even)
        return MPI_SUCCESS;
    const char *part = self->input;
    for (int rank = 0; rank < call->size; rank++) {
        size_t size = part_of(call, rank);
        memcpy(self->copy + (size_t)rank * longest, part, size);
        memset(self->copy + (size_t)rank * longest + size, 0, longest - size);
        part += size;
    }
    self->input = self->copy;
    self->output = self->copy + (size_t)call->rank * longest;
    return MPI_SUCCESS;
}

/* Whether packing would change nothing. A derived type can reorder its bytes, and a predefined pair can have a gap. */
static bool is_packed(mpi_buffer buffer)
{
    MPI_Aint lower, extent;
    return datatype_is_predefined(buffer.datatype) && !PMPI_Type_get_extent(buffer.datatype, &lower, &extent) &&
           extent * buffer.count == buffer_size(buffer);
}

static mpi_buffer times(mpi_buffer buffer, int parts) { return (mpi_buffer){buffer.start, buffer.count * parts, buffer.datatype}; }

static mpi_buffer whole_output(const mpi_call *call) { return times(call->output, epic_has_root(call->kind) ? 1 : call->size); }

/* One part of it, for an alltoall. */
static mpi_buffer input_of(const mpi_call *call)
{
    if (call->input.start != MPI_IN_PLACE)
        return call->input;
    mpi_buffer own = call->output;
    MPI_Aint lower, extent;
    if (epic_gathers(call->kind) && !PMPI_Type_get_extent(own.datatype, &lower, &extent))
        own.start = (void *)((uintptr_t)own.start + (uintptr_t)(extent * own.count * call->rank)); /* From MPI_BOTTOM too. */
    return own;
}

static int pack(staging *self, mpi_buffer buffer, char *to, MPI_Comm comm)
{
    self->input = to;
    int error = PMPI_Pack(buffer.start, buffer.count, buffer.datatype, to, (int)buffer_size(buffer), &(int){0}, comm);
    return error ? fail(self, error, "MPI cannot pack the buffer") : MPI_SUCCESS;
}

/* The library writes the root's output too, and MPI lets the root's buffer be read-only. */
static int begin_broadcast(staging *self, const mpi_call *call, MPI_Comm comm)
{
    bool is_root = call->rank == call->root;
    if (!is_root && is_packed(call->output))
        return MPI_SUCCESS;
    int error = make_copy(self, (size_t)buffer_size(call->output));
    if (error)
        return error;
    self->output = self->copy;
    self->is_in_copy = !is_root;
    return is_root && !is_packed(call->output) ? pack(self, call->output, self->copy, comm) : MPI_SUCCESS;
}

static int begin_allgather_or_alltoall(staging *self, const mpi_call *call, MPI_Comm comm)
{
    mpi_buffer input = input_of(call), output = whole_output(call);
    bool transposes = epic_transposes(call->kind);
    if (buffer_size(input) != buffer_size(call->output))
        return fail(self, MPI_ERR_TRUNCATE, transposes ? "MPI_Alltoall sends another number of bytes than it receives from each rank"
                                                       : "MPI_Allgather sends another number of bytes than it receives from each rank");
    input = times(input, transposes ? call->size : 1);
    self->input = input.start;
    if (is_packed(input) && is_packed(output) && !(transposes && input.start == output.start))
        return MPI_SUCCESS;

    /* An alltoall's input comes after its output, since it cannot run in place. */
    size_t whole = (size_t)buffer_size(output);
    int error = make_copy(self, transposes ? 2 * whole : whole);
    if (error)
        return error;
    self->output = self->copy;
    self->is_in_copy = true;
    return pack(self, input, self->copy + (transposes ? whole : (size_t)buffer_size(input) * (size_t)call->rank), comm);
}

int staging_begin(staging *self, const mpi_call *call, const epic_call *plan, MPI_Comm comm)
{
    self->input = call->input.start == MPI_IN_PLACE ? call->output.start : call->input.start;
    self->output = epic_ends_at_root(call->kind) && call->rank != call->root ? NULL : call->output.start;
    if (epic_scatters(call->kind))
        return begin_reduce_scatter(self, call, plan);
    if (epic_starts_at_root(call->kind))
        return begin_broadcast(self, call, comm);
    if (epic_gathers(call->kind) || epic_transposes(call->kind))
        return begin_allgather_or_alltoall(self, call, comm);
    return MPI_SUCCESS;
}

int staging_finish(staging *self, const mpi_call *call, MPI_Comm comm)
{
    if (!self->is_in_copy)
        return MPI_SUCCESS;
    if (epic_scatters(call->kind)) {
        if (part_of(call, call->rank))
            memcpy(call->output.start, self->output, part_of(call, call->rank));
        return MPI_SUCCESS;
    }
    mpi_buffer output = whole_output(call);
    int error = PMPI_Unpack(self->copy, (int)buffer_size(output), &(int){0}, output.start, output.count, output.datatype, comm);
    return error ? fail(self, error, "MPI cannot unpack the result") : MPI_SUCCESS;
}
