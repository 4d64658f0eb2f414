/* The collectives that the library has. */
#define _GNU_SOURCE
#include <time.h>

#include "requests.h"
#include "world.h"

#define PROGRESS_INTERVAL_NS 100000
#define JOINING_INTERVAL_NS 1000000

static int raise_error(MPI_Comm comm, int error)
{
    if (error)
        PMPI_Comm_call_errhandler(comm, error);
    return error;
}

/* Leaves `left` set if the call is plainly MPI's. */
static operation plan(const communicator *comm, mpi_call call)
{
    call.rank = comm->members.own;
    call.size = comm->members.size;
    operation planned = {.call = call, .plan = {.kind = call.kind, .type = EPIC_UINT8}};
    /* On an intercommunicator, the arguments that mean anything depend on the side. */
    reason own = comm->excluded == INTERCOMMUNICATOR ? NO_REASON : arguments_plan(&call, &planned.plan, &planned.bytes);
    planned.left = comm->excluded && own != INVALID ? comm->excluded : own;
    return planned;
}

static int run(mpi_call call, MPI_Comm comm)
{
    communicator *known = communicator_of(comm);
    if (!known)
        return arguments_pass_to_mpi(&call, comm, NULL);
    operation running = plan(known, call);
    while (!running.left && !route_advance(&known->blocking, &running, PROGRESS_INTERVAL_NS)) {
        world_let_mpi_progress();
        if (running.stage == OPERATION_CLAIMING)
            nanosleep(&(struct timespec){0, JOINING_INTERVAL_NS}, NULL);
    }
    if (!running.left)
        return raise_error(comm, running.error);
    operation_count(&running);
    return arguments_pass_to_mpi(&call, comm, NULL);
}

static int start(mpi_call call, MPI_Comm comm, MPI_Request *request)
{
    if (!request)
        return raise_error(comm, MPI_ERR_REQUEST);
    communicator *known = communicator_of(comm);
    if (!known)
        return arguments_pass_to_mpi(&call, comm, request);
    operation planned = plan(known, call);
    if (!planned.left && !known->has_copy)
        planned.left = world.takes_nonblocking ? NO_PRIVATE_COPY : NO_PROGRESS;
    if (!planned.left && call.has_counts && !world.takes_ireduce_scatter)
        planned.left = NEEDS_OWN_REQUEST;
    if (!planned.left)
        return raise_error(comm, requests_start(known, &planned, request));
    operation_count(&planned);
    return arguments_pass_to_mpi(&call, comm, request);
}

/* Defines a collective's blocking and nonblocking forms, from their common parameters and the fields of an mpi_call. */
#define COLLECTIVE(blocking, nonblocking, parameters, ...) \
    int MPI_##blocking(UNWRAP parameters) { return run((mpi_call){__VA_ARGS__}, comm); } \
    int MPI_##nonblocking(UNWRAP parameters, MPI_Request *request) { return start((mpi_call){__VA_ARGS__}, comm, request); } \
    ALSO_AS_PMPI(blocking); \
    ALSO_AS_PMPI(nonblocking)

COLLECTIVE(Allreduce, Iallreduce, (const void *in, void *out, int count, MPI_Datatype type, MPI_Op op, MPI_Comm comm),
           .kind = EPIC_ALLREDUCE, .input = {(void *)in, count, type}, .output = {out, count, type}, .op = op);

COLLECTIVE(Reduce, Ireduce, (const void *in, void *out, int count, MPI_Datatype type, MPI_Op op, int root, MPI_Comm comm),
           .kind = EPIC_REDUCE, .input = {(void *)in, count, type}, .output = {out, count, type}, .op = op, .root = root);

COLLECTIVE(Reduce_scatter_block, Ireduce_scatter_block, (const void *in, void *out, int count, MPI_Datatype type, MPI_Op op, MPI_Comm comm),
           .kind = EPIC_REDUCE_SCATTER, .input = {(void *)in, count, type}, .output = {out, count, type}, .op = op);

COLLECTIVE(Reduce_scatter, Ireduce_scatter, (const void *in, void *out, const int counts[], MPI_Datatype type, MPI_Op op, MPI_Comm comm),
           .kind = EPIC_REDUCE_SCATTER, .input = {(void *)in, 0, type}, .output = {out, 0, type}, .op = op, .has_counts = true,
           .counts = counts);

COLLECTIVE(Bcast, Ibcast, (void *buffer, int count, MPI_Datatype type, int root, MPI_Comm comm),
           .kind = EPIC_BROADCAST, .input = {.start = MPI_IN_PLACE}, .output = {buffer, count, type}, .root = root);

COLLECTIVE(Allgather, Iallgather, (const void *in, int in_count, MPI_Datatype in_type, void *out, int count, MPI_Datatype type, MPI_Comm comm),
           .kind = EPIC_ALLGATHER, .input = {(void *)in, in_count, in_type}, .output = {out, count, type});

COLLECTIVE(Alltoall, Ialltoall, (const void *in, int in_count, MPI_Datatype in_type, void *out, int count, MPI_Datatype type, MPI_Comm comm),
           .kind = EPIC_ALLTOALL, .input = {(void *)in, in_count, in_type}, .output = {out, count, type});

COLLECTIVE(Barrier, Ibarrier, (MPI_Comm comm), .kind = EPIC_BARRIER);
