/* What MPI allows and a preload could get wrong. Runs on three ranks; each argument names a case. */
#define _GNU_SOURCE
#include <assert.h>
#include <dlfcn.h>
#include <malloc.h>
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "epic.h"

#define WORLD MPI_COMM_WORLD
#define LONG 200000
#define DEVICE_ADDRESS 0x200000000000

static int rank, has_heard_of_a_failure;

/* Stands in for a failed switch, which the ranks hear of at different times. */
epic_algorithm epic_algorithm_for_sized(epic_comm *comm, const epic_call *call, size_t size)
{
    static __typeof__(epic_algorithm_for_sized) *real;
    real = real ? real : dlsym(RTLD_NEXT, "epic_algorithm_for_sized");
    return has_heard_of_a_failure ? EPIC_RING : real(comm, call, size);
}

/* Stands in for another release of Open MPI. */
int PMPI_Get_library_version(char *version, int *length)
{
    __typeof__(PMPI_Get_library_version) *real = dlsym(RTLD_NEXT, "PMPI_Get_library_version");
    if (!getenv("MPI_RELEASE"))
        return real(version, length);
    *length = sprintf(version, "Open MPI v%s, package: a test", getenv("MPI_RELEASE"));
    return MPI_SUCCESS;
}

static int sum_on(MPI_Comm comm, int own)
{
    int sum = -1;
    return MPI_Allreduce(&own, &sum, 1, MPI_INT, MPI_SUM, comm) ? -1 : sum;
}

static int sum_of_ranks(void) { return sum_on(WORLD, rank); }

static MPI_Request start_sum(MPI_Comm comm, int *in_place)
{
    MPI_Request request;
    assert(!MPI_Iallreduce(MPI_IN_PLACE, in_place, 1, MPI_INT, MPI_SUM, comm, &request));
    return request;
}

static int later_sum_on(MPI_Comm comm, int own)
{
    MPI_Request request = start_sum(comm, &own);
    return MPI_Wait(&request, MPI_STATUS_IGNORE) ? -1 : own;
}

static MPI_Comm copy_of_world(void)
{
    MPI_Comm copy;
    assert(!MPI_Comm_dup(WORLD, &copy));
    return copy;
}

static void tell(int peer) { MPI_Send(NULL, 0, MPI_INT, peer, 1, WORLD); }
static void hear(int peer) { MPI_Recv(NULL, 0, MPI_INT, peer, 1, WORLD, MPI_STATUS_IGNORE); }

/* A barrier that the preload has no part in. */
static void meet(void)
{
    for (int step = 1; step < 3; step++)
        MPI_Sendrecv(NULL, 0, MPI_INT, (rank + step) % 3, 2, NULL, 0, MPI_INT, (rank + 3 - step) % 3, 2, WORLD, MPI_STATUS_IGNORE);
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

    static const int read_only[2] = {4, 5};
    MPI_Bcast(rank ? pair : (int *)read_only, 2, MPI_INT, 0, WORLD);
    assert(!rank || (pair[0] == 4 && pair[1] == 5));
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
    meet();
}

static void absence(void)
{
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Barrier(WORLD); /* The ranks join. */
    assert(rank == 2 || sum_of_ranks() == -1);
    meet();
}

/* Each rank starts only when the one before has, and the first is in MPI_Recv() while its calls run. */
static void relay(void)
{
    int first = rank, second = 10 * rank;
    if (rank)
        hear(rank - 1);
    MPI_Request requests[] = {start_sum(WORLD, &first), start_sum(WORLD, &second)};
    if (rank < 2)
        tell(rank + 1);
    if (rank == 0)
        hear(2);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    if (rank == 2)
        tell(0);
    assert(first == 3 && second == 30);
}

/* Completes some of three requests, in one of the ways that MPI has. */
static int complete(int form, MPI_Request requests[3])
{
    int flag, index, indices[3];
    MPI_Status statuses[3];
    for (index = 0; requests[index] == MPI_REQUEST_NULL; index++) {}
    switch (form) {
    case 0: return MPI_Wait(&requests[index], statuses);
    case 1: return MPI_Waitall(3, requests, statuses);
    case 2: return MPI_Waitany(3, requests, &index, statuses);
    case 3: return MPI_Waitsome(3, requests, &index, indices, statuses);
    case 4: return MPI_Test(&requests[index], &flag, statuses);
    case 5: return MPI_Testall(3, requests, &flag, statuses);
    case 6: return MPI_Testany(3, requests, &index, &flag, statuses);
    case 7: return MPI_Testsome(3, requests, &index, indices, statuses);
    default:
        MPI_Request_get_status(requests[index], &flag, statuses);
        return flag ? MPI_Wait(&requests[index], statuses) : MPI_SUCCESS;
    }
}

#define FORMS 9

/* Returns whether any form reported an error. */
static int sum_among_messages(int form, int *sum)
{
    int heard = -1, has_failed = 0;
    MPI_Request requests[3];
    MPI_Irecv(&heard, 1, MPI_INT, (rank + 2) % 3, 3, WORLD, &requests[0]);
    requests[1] = start_sum(WORLD, sum);
    MPI_Isend(&rank, 1, MPI_INT, (rank + 1) % 3, 3, WORLD, &requests[2]);
    while (requests[0] != MPI_REQUEST_NULL || requests[1] != MPI_REQUEST_NULL || requests[2] != MPI_REQUEST_NULL)
        has_failed |= complete(form, requests) != MPI_SUCCESS;
    assert(heard == (rank + 2) % 3);
    return has_failed;
}

static void forms(void)
{
    for (int form = 0; form < FORMS; form++) {
        int sum = rank + form;
        assert(!sum_among_messages(form, &sum) && sum == 3 + 3 * form);
    }
}

static void later_errors(void)
{
    MPI_Request request;
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    int all[2] = {0};
    assert(MPI_Ibcast(all, 1, MPI_INT, 3, WORLD, &request) == MPI_ERR_ROOT);
    MPI_Iallreduce(MPI_IN_PLACE, all, rank ? 1 : 2, MPI_INT, MPI_SUM, WORLD, &request);
    assert(MPI_Wait(&request, MPI_STATUS_IGNORE) == MPI_ERR_OTHER);
    for (int form = 0; form < FORMS; form++)
        assert(sum_among_messages(form, all));
    meet();
}

/* Nonblocking calls on different communicators have no common order, nor one with blocking calls. */
static void orders(void)
{
    MPI_Comm copy = copy_of_world();
    int on_world = rank, on_copy = 10 * rank;
    if (rank == 0) {
        MPI_Request request = start_sum(WORLD, &on_world);
        assert(later_sum_on(copy, on_copy) == 30 && sum_on(copy, 1) == 3);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    } else {
        MPI_Request request = start_sum(copy, &on_copy);
        assert(sum_on(copy, 1) == 3);
        on_world = later_sum_on(WORLD, rank);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    assert(on_world == 3);
    MPI_Comm_free(&copy);
}

static void freed_early(void)
{
    MPI_Comm copy = copy_of_world();
    MPI_Datatype strided;
    MPI_Request request;
    int data[3] = {rank + 1, rank + 2, rank + 3};
    MPI_Type_vector(2, 1, 2, MPI_INT, &strided);
    MPI_Type_commit(&strided);
    if (rank)
        hear(0);
    MPI_Ibcast(data, 1, strided, 2, copy, &request);
    MPI_Type_free(&strided);
    MPI_Comm_free(&copy);
    for (int peer = 1; peer < 3 && !rank; peer++)
        tell(peer);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    assert(data[0] == 3 && data[1] == rank + 2 && data[2] == 5);
    meet();
}

/* MPI forbids this, and yet it often works. It must not give one call's data to the other. */
static void crossed(void)
{
    MPI_Comm copies[] = {copy_of_world(), copy_of_world()};
    for (int i = 0; i < 2; i++) {
        MPI_Comm_set_errhandler(copies[i], MPI_ERRORS_RETURN);
        assert(sum_on(copies[i], 1) == 3);
    }
    assert(sum_on(copies[rank == 0], 1) == -1);
    meet();
}

#define MANY 2000

static void many_at_once(void)
{
    static MPI_Comm copies[MANY];
    for (int i = 0; i < MANY; i++)
        copies[i] = copy_of_world();
    for (int i = 0; i < MANY; i++)
        assert(sum_on(copies[i], i) == 3 * i);
    assert(later_sum_on(copies[MANY - 1], rank) == 3);
    for (int i = 0; i < MANY; i++)
        MPI_Comm_free(&copies[i]);
}

static void many_in_turn(void)
{
    size_t before = 0;
    for (int i = 0; i < MANY; i++) {
        before = i == MANY / 4 ? mallinfo2().uordblks : before;
        MPI_Comm copy = copy_of_world();
        assert((i % 2 ? later_sum_on : sum_on)(copy, i) == 3 * i);
        MPI_Comm_free(&copy);
    }
    assert(mallinfo2().uordblks <= before + 8 * MANY);
}

/* With room for one group, the second order of ranks gets none until it has made enough calls. */
static void eviction(void)
{
    for (int sign = 1; sign >= -1; sign -= 2) {
        MPI_Comm ordered;
        MPI_Comm_split(WORLD, 0, sign * rank, &ordered);
        for (int i = 0; i < 300; i++)
            assert(sum_on(ordered, i) == 3 * i);
        MPI_Comm_free(&ordered);
    }
}

#define THREADS 3

static MPI_Comm of_thread[THREADS];

static void *sum_in_thread(void *comm)
{
    int thread = (int)((MPI_Comm *)comm - of_thread);
    for (int i = 0; i < 100; i++)
        assert((thread ? later_sum_on : sum_on)(of_thread[thread], thread + i) == 3 * (thread + i));
    return NULL;
}

static void threads(void)
{
    pthread_t each[THREADS];
    for (int i = 0; i < THREADS; i++)
        of_thread[i] = copy_of_world();
    for (int i = 0; i < THREADS; i++)
        assert(!pthread_create(&each[(i + rank) % THREADS], NULL, sum_in_thread, &of_thread[(i + rank) % THREADS]));
    for (int i = 0; i < THREADS; i++) {
        pthread_join(each[i], NULL);
        MPI_Comm_free(&of_thread[i]);
    }
}

/* Only rank 1 has a GPU, whose memory is at the address that mpi_cuda.c knows. A scan of MPI's overtakes a call. */
static void devices(void)
{
    int on_host, *buffer = &on_host;
    if (rank == 1)
        buffer = mmap((void *)DEVICE_ADDRESS, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
    for (int round = 0; round < 2; round++) {
        assert(!MPI_Allreduce(&rank, buffer, 1, MPI_INT, MPI_SUM, WORLD) && *buffer == 3);
        int scanned;
        MPI_Request requests[2] = {start_sum(WORLD, buffer)};
        MPI_Iscan(&rank, &scanned, 1, MPI_INT, MPI_SUM, WORLD, &requests[1]);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        assert(*buffer == 9 && scanned == rank * (rank + 1) / 2);
        assert(sum_of_ranks() == 3 && later_sum_on(WORLD, rank) == 3);
    }
    MPI_Datatype absolute;
    MPI_Type_create_hindexed_block(1, 1, &(MPI_Aint){(MPI_Aint)buffer}, MPI_INT, &absolute);
    MPI_Type_commit(&absolute);
    *buffer = rank;
    assert(!MPI_Bcast(MPI_BOTTOM, 1, absolute, 2, WORLD) && *buffer == 2);
}

/* The job's rank 0 is not in the pair. */
static void left_to_mpi(void)
{
    int data[3] = {0}, all[9];
    MPI_Comm pair;
    MPI_Comm_split(WORLD, rank > 0, 0, &pair);
    MPI_Allreduce(MPI_IN_PLACE, data, 3, MPI_INT, MPI_LAND, pair);
    MPI_Alltoall(data, 1, MPI_INT, all, 1, MPI_INT, WORLD);
    MPI_Gather(data, 3, MPI_INT, all, 3, MPI_INT, 1, WORLD);
}

static void scattered_sums(void)
{
    int own[3] = {rank, 10 * rank, 100 * rank}, sums[2], counts[3] = {1, 1, 1};
    MPI_Request requests[2];
    MPI_Ireduce_scatter(own, &sums[0], counts, MPI_INT, MPI_SUM, WORLD, &requests[0]);
    MPI_Ireduce_scatter_block(own, &sums[1], 1, MPI_INT, MPI_SUM, WORLD, &requests[1]);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    assert(sums[0] == sums[1] && sums[0] == (rank == 0 ? 3 : rank == 1 ? 30 : 300));
}

#define CASE(name) {#name, name}

static const struct {
    const char *name;
    void (*run)(void);
} cases[] = {CASE(fallback), CASE(progress), CASE(datatypes), CASE(errors), CASE(absence), CASE(relay), CASE(forms),
             CASE(later_errors), CASE(orders), CASE(freed_early), CASE(crossed), CASE(many_at_once), CASE(many_in_turn),
             CASE(eviction), CASE(threads), CASE(devices), CASE(left_to_mpi), CASE(scattered_sums)};

int main(int argc, char **argv)
{
    int level = !strcmp(argv[1], "threads") ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE;
    alarm(400);
    MPI_Init_thread(&argc, &argv, level, &level);
    MPI_Comm_rank(WORLD, &rank);
    for (int i = 1; i < argc; i++) {
        size_t found = 0;
        while (strcmp(cases[found].name, argv[i]))
            assert(++found < sizeof cases / sizeof *cases);
        cases[found].run();
    }
    puts("done");
    return MPI_Finalize();
}
