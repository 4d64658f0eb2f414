/* Every collective that the preload takes, blocking and not, in place and not, on three ranks. Each rank prints a digest
 * of all of its buffers after each call, for comparison with a run without the preload. */
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>

#define WORLD MPI_COMM_WORLD
#define LENGTH 12000

static int in[LENGTH], out[LENGTH], world_rank, calls;
static MPI_Request request;

static void fill(void)
{
    for (int i = 0; i < LENGTH; i++) {
        in[i] = (i * 7 + world_rank * 13 + calls) % 101 - 50;
        out[i] = (i * 11 + world_rank * 17 + calls) % 103 - 50;
    }
}

static void show(const char *name, const char *arguments)
{
    uint64_t digest = 0;
    for (int i = 0; i < LENGTH; i++)
        digest = (digest * 1000003 + (unsigned)in[i]) * 1000003 + (unsigned)out[i];
    printf("%d %d %s(%.60s) %llx\n", world_rank, calls++, name, arguments, (unsigned long long)digest);
    fflush(stdout);
}

#define BOTH(blocking, nonblocking, ...) \
    fill(), MPI_##blocking(__VA_ARGS__), show(#blocking, #__VA_ARGS__), \
    fill(), MPI_##nonblocking(__VA_ARGS__, &request), MPI_Wait(&request, MPI_STATUS_IGNORE), show(#nonblocking, #__VA_ARGS__)

static void sweep(MPI_Comm comm, int count, int is_in_place)
{
    int rank;
    MPI_Comm_rank(comm, &rank);
    void *input = is_in_place ? MPI_IN_PLACE : in;
    MPI_Datatype strided;
    MPI_Type_vector(count, 1, 2, MPI_INT, &strided);
    MPI_Type_commit(&strided);
    MPI_Datatype own = rank == 1 ? strided : MPI_INT; /* Ranks may describe the same data differently. */
    int items = rank == 1 ? 1 : count, even[] = {count, count, count}, uneven[] = {count + 1, count, 0};

    BOTH(Allreduce, Iallreduce, input, out, count, MPI_INT, MPI_SUM, comm);
    BOTH(Allreduce, Iallreduce, input, out, count, MPI_BYTE, MPI_BXOR, comm);
    BOTH(Reduce, Ireduce, rank == 1 ? input : in, out, count, MPI_INT, MPI_MAX, 1, comm);
    BOTH(Reduce_scatter_block, Ireduce_scatter_block, input, out, count, MPI_INT, MPI_SUM, comm);
    BOTH(Reduce_scatter, Ireduce_scatter, input, out, even, MPI_INT, MPI_MIN, comm);
    BOTH(Reduce_scatter, Ireduce_scatter, input, out, uneven, MPI_INT, MPI_SUM, comm);
    BOTH(Bcast, Ibcast, out, items, own, is_in_place, comm);
    BOTH(Allgather, Iallgather, input, count, MPI_INT, out, items, own, comm);
    BOTH(Alltoall, Ialltoall, input, count, MPI_INT, out, count, MPI_INT, comm);
    BOTH(Alltoall, Ialltoall, in, items, own, out, 1, strided, comm);
    BOTH(Barrier, Ibarrier, comm);
    MPI_Type_free(&strided);
}

static void sweep_and_free(MPI_Comm comm)
{
    if (comm == MPI_COMM_NULL)
        return;
    for (int is_in_place = 0; is_in_place < 2; is_in_place++) {
        sweep(comm, 1, is_in_place);
        sweep(comm, 1500, is_in_place);
    }
    MPI_Comm_free(&comm);
}

int main(int argc, char **argv)
{
    MPI_Comm comm, grid;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &world_rank);
    MPI_Comm_dup(WORLD, &comm);
    sweep_and_free(comm);
    MPI_Cart_create(WORLD, 2, (int[]){3, 1}, (int[]){1, 0}, 0, &grid);
    MPI_Cart_sub(grid, (int[]){1, 0}, &comm);
    sweep_and_free(comm);
    MPI_Comm_split(WORLD, world_rank ? 0 : MPI_UNDEFINED, -world_rank, &comm);
    sweep_and_free(comm);
    return MPI_Finalize();
}
