/* The counts wait here until MPI_Finalize(), since most calls that are left to MPI have no group to count them. */
#define _GNU_SOURCE
#include "reasons.h"

#include <string.h>

#include "pmpi.h"
#include "tables.h"
#include "world.h"

static const char *const phrases[REASON_COUNT] = {
    [EMPTY] = "it has no data",
    [TOO_LONG] = "it copies 2 GiB or more",
    [OTHER_TYPE] = "switches cannot reduce its MPI datatype",
    [OTHER_OPERATOR] = "switches lack its MPI operator",
    [UNEVEN_PARTS] = "its parts may be too uneven",
    [ALLTOALL] = "switches do not run alltoall",
    [GATHER] = "switches do not run MPI_Gather",
    [SCATTER] = "switches do not run MPI_Scatter",
    [SCAN] = "switches do not run MPI_Scan",
    [ON_DEVICE] = "a rank's buffer is on a device",
    [ONE_RANK] = "its communicator has one rank",
    [INTERCOMMUNICATOR] = "it is on an intercommunicator",
    [OTHER_JOB] = "its communicator reaches outside MPI_COMM_WORLD",
    [NO_PROGRESS] = "nonblocking calls need Open MPI",
    [NO_PRIVATE_COPY] = "it is nonblocking, and its communicator has no private copy",
    [NEEDS_OWN_REQUEST] = "MPI_Ireduce_scatter is taken only before Open MPI 5",
    [TOO_MANY_GROUPS] = "a rank is in EPIC_MPI_GROUPS groups already",
    [JOIN_FAILED] = "a rank could not join its group",
    [NO_SWITCHES] = "the group has no place in the switches",
    [NOT_IN_SWITCHES] = "the switches cannot run it, or would be slower",
    [FASTER_ON_HOSTS] = "the hosts are faster at this size",
};

static struct count {
    uint64_t calls, bytes;
} counts[KIND_COUNT][TYPE_COUNT][REASON_COUNT];

void reasons_count(epic_kind kind, epic_type type, uint64_t bytes, reason why)
{
    if (why == INVALID)
        return;
    __atomic_fetch_add(&counts[kind][type][why].calls, 1, __ATOMIC_RELAXED);
    __atomic_fetch_add(&counts[kind][type][why].bytes, bytes, __ATOMIC_RELAXED);
}

bool reasons_gather(void)
{
    static const struct count none[KIND_COUNT][TYPE_COUNT][REASON_COUNT];
    int words = sizeof counts / (sizeof(uint64_t));
    return !NEXT(Allreduce)(MPI_IN_PLACE, counts, words, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD) && !world.rank &&
           memcmp(counts, none, sizeof counts);
}

void reasons_report(epic_comm *comm)
{
    for (epic_kind kind = 0; kind < KIND_COUNT; kind++)
        for (epic_type type = 0; type < TYPE_COUNT; type++)
            for (reason why = 0; why < REASON_COUNT; why++)
                for (uint64_t call = 0; call < counts[kind][type][why].calls; call++)
                    epic_count_call(comm, kind, type, call ? 0 : counts[kind][type][why].bytes, phrases[why]);
}
