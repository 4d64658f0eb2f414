/* Tolerance, alltoall and two calls in flight, on 4 ranks. It prints whether the communicator's own sums are as a ring's. */
#include <epic.h>
#include <stdio.h>
#include <stdlib.h>

#define RANKS 4
#define LENGTH (1 << 17)
#define CHECK(condition) ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, epic_error(comm)), exit(1)))

enum { ONE = 0x3F80, FOUR = 0x4080, SMALL = 0x3881, FOUR_SMALL = 0x3981 }; /* In bfloat16. */

static epic_comm *comm;
static uint16_t halves[LENGTH];
static int32_t whole[RANKS * LENGTH], part[LENGTH], own[LENGTH], gathered[RANKS * LENGTH];

/* Only a scale for each few elements loses a lone value this far below the rest. */
static int is_as_ring(epic_tolerance tolerance)
{
    for (int i = 0; i < LENGTH; i++)
        halves[i] = i == 5 ? SMALL : ONE;
    epic_call call = {.kind = EPIC_ALLREDUCE, .type = EPIC_BFLOAT16, .algorithm = EPIC_AUTO, .count = LENGTH, .tolerance = tolerance};
    CHECK(!epic_execute(comm, &call, halves, halves) && halves[6] == FOUR);
    return halves[5] != FOUR_SMALL;
}

int main(int count, char **arguments)
{
    int rank = atoi(getenv("RANK"));
    epic_options options = {.tolerance = count > 1 ? (epic_tolerance)atoi(arguments[1]) : EPIC_TOLERANCE_INHERITED};
    CHECK(!epic_connect((uint32_t)rank, RANKS, &options, &comm));
    CHECK(is_as_ring(EPIC_TOLERANCE_RING) && !is_as_ring(EPIC_TOLERANCE_DEFAULT));
    printf("%s\n", is_as_ring(EPIC_TOLERANCE_INHERITED) ? "ring" : "default");

    for (int i = 0; i < RANKS * LENGTH; i++)
        whole[i] = own[i % LENGTH] = i % LENGTH + rank;
    CHECK(epic_reduce_scatter_with_allgather(whole, part, LENGTH, EPIC_INT32, EPIC_SUM, own, whole, LENGTH, EPIC_INT32, comm) == EPIC_ERROR_ARGUMENT);
    CHECK(!epic_reduce_scatter_with_allgather(whole, part, LENGTH, EPIC_INT32, EPIC_SUM, own, gathered, LENGTH, EPIC_INT32, comm));
    for (int i = 0; i < RANKS * LENGTH; i++)
        CHECK(part[i % LENGTH] == RANKS * (i % LENGTH) + 6 && gathered[i] == i % LENGTH + i / LENGTH);

    CHECK(epic_alltoall(whole, whole, 2, EPIC_INT32, comm) == EPIC_ERROR_ARGUMENT);
    CHECK(!epic_alltoall(whole, part, 2, EPIC_INT32, comm) && part[7] == 2 * rank + 1 + 3);
    uint64_t sent[RANKS] = {0, 1, 2, 3}, received[RANKS] = {(uint64_t)rank, (uint64_t)rank, (uint64_t)rank, (uint64_t)rank};
    CHECK(!epic_alltoallv(whole, sent, part, received, EPIC_INT32, comm) && (!rank || part[3 * rank] == rank * (rank - 1) / 2 + 3));
    epic_close(comm);
    return 0;
}
