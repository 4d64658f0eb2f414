/* What MPI allows and a preload could get wrong. Runs on three ranks; each argument names a case. */
#define _GNU_SOURCE
#include <assert.h>
#include <dlfcn.h>
#include <mpi.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "epic.h"

#define WORLD MPI_COMM_WORLD
#define LONG 200000

static int rank, has_heard_of_a_failure;

/* Stands in for a failed switch, which the ranks hear of at different times. */
epic_algorithm epic_algorithm_for_sized(epic_comm *comm, const epic_call *call, size_t size)
{
    static __typeof__(epic_algorithm_for_sized) *real;
    real = real ? real : dlsym(RTLD_NEXT, "epic_algorithm_for_sized");
    return has_heard_of_a_failure ? EPIC_RING : real(comm, call, size);
}

static int sum_of_ranks(void)
{
    int sum = -1;
    return MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, WORLD) ? -1 : sum;
}

static void fallback(void)
{
    assert(sum_of_ranks() == 3);
    has_heard_of_a_failure = rank == 0;
    assert(sum_of_ranks() == 3);
    has_heard_of_a_failure = 0;
}

/* A long strided message moves only while its sender is in MPI. Meanwhile another waits there to be received. */
static void progress(void)
{
    static int data[2 * LONG];
    MPI_Datatype strided;
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Type_vector(LONG, 1, 2, MPI_INT, &strided);
    MPI_Type_commit(&strided);
    data[2 * LONG - 2] = rank == 0;
    if (rank == 0) {
        MPI_Probe(1, 0, WORLD, MPI_STATUS_IGNORE);
        MPI_Isend(data, 1, strided, 1, 0, WORLD, &request);
    } else if (rank == 1) {
        MPI_Send(NULL, 0, MPI_INT, 0, 0, WORLD);
        MPI_Recv(data, 1, strided, 0, 0, WORLD, MPI_STATUS_IGNORE);
        assert(data[2 * LONG - 2] == 1);
    }
    assert(sum_of_ranks() == 3);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (rank == 0)
        MPI_Recv(NULL, 0, MPI_INT, 1, 0, WORLD, MPI_STATUS_IGNORE);
}

static void datatypes(void)
{
    MPI_Datatype huge, swapped;
    MPI_Type_contiguous(1 << 30, MPI_INT, &huge);
    MPI_Type_commit(&huge);
    int pair[2] = {rank, 10 + rank}, all[6], sum = rank;
    MPI_Bcast(pair, 0, rank ? MPI_INT : huge, 0, WORLD);

    MPI_Type_indexed(2, (int[]){1, 1}, (int[]){1, 0}, MPI_INT, &swapped);
    MPI_Type_commit(&swapped);
    MPI_Allgather(pair, rank ? 2 : 1, rank ? MPI_INT : swapped, all, 2, MPI_INT, WORLD);
    assert(!memcmp(all, (int[]){10, 0, 1, 11, 2, 12}, sizeof all));

    struct { double value; int index; } gapped[3] = {{0}};
    gapped[rank].index = 7 + rank;
    MPI_Allgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, gapped, 1, MPI_DOUBLE_INT, WORLD);
    assert(gapped[0].index == 7 && gapped[1].index == 8 && gapped[2].index == 9);

    MPI_Reduce(rank == 1 ? MPI_IN_PLACE : &sum, rank == 1 ? &sum : MPI_IN_PLACE, 1, MPI_INT, MPI_SUM, 1, WORLD);
    assert(sum == (rank == 1 ? 3 : rank));
}

static void errors(void)
{
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    int all[6];
    float real = 1;
    assert(MPI_Allreduce(&rank, MPI_IN_PLACE, 1, MPI_INT, MPI_SUM, WORLD) == MPI_ERR_BUFFER);
    assert(MPI_Allreduce(MPI_IN_PLACE, &real, 1, MPI_FLOAT, MPI_BAND, WORLD) == MPI_ERR_OP);
    assert(MPI_Bcast(all, 1, MPI_INT, 3, WORLD) == MPI_ERR_ROOT);
    assert(sum_of_ranks() == 3);
    assert(MPI_Allgather(all + 2 * rank, rank ? 2 : 1, MPI_INT, all, 2, MPI_INT, WORLD) == (rank ? MPI_ERR_OTHER : MPI_ERR_TRUNCATE));
    assert(sum_of_ranks() == -1);
    PMPI_Barrier(WORLD);
}

static void absence(void)
{
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Bcast(&rank, 0, MPI_INT, 0, WORLD); /* The ranks join. */
    assert(rank == 2 || sum_of_ranks() == -1);
    PMPI_Barrier(WORLD);
}

int main(int argc, char **argv)
{
    int level;
    alarm(200);
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &level);
    MPI_Comm_rank(WORLD, &rank);
    for (int i = 1; i < argc; i++) {
        void (*run)(void) = !strcmp(argv[i], "fallback") ? fallback : !strcmp(argv[i], "progress") ? progress
            : !strcmp(argv[i], "datatypes") ? datatypes : !strcmp(argv[i], "errors") ? errors : absence;
        run();
    }
    puts("done");
    return MPI_Finalize();
}
